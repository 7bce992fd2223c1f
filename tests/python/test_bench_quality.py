"""met-bench quality: its figures against NumPy, its reference, and its gates."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from support.quality import TEXT, Quality, perplexity, windows_of
from support.server import SANITIZED
from tiny import checkpoint
from tiny.cases import CASES, VOCAB

F32 = ["--kv-cache-dtype", "f32"]


@pytest.fixture
def quality(build, tmp_path):
    return Quality(build, tmp_path)


def altered(quality, change=lambda tensors: None, **config):
    """The tiny Llama, with other tensors or config keys."""
    tensors = checkpoint.case_tensors("llama", CASES["llama"])
    change(tensors)
    checkpoint.write(quality.folder / "altered", CASES["llama"].config | config, tensors)
    return quality.folder / "altered"


@pytest.mark.parametrize(
    ("reference", "flags"),
    [
        ("qwen3", []),
        ("llama", ["--kv-cache-dtype", "f16"]),  # a divergence of about 1e-7
        ("llama", ["--rope-freq-base", "500"]),
        ("llama", ["--dense-quantization", "int8", "--kv-cache-dtype", "fp8"]),
    ],
)
def test_figures_match_numpy(quality, reference, flags):
    windows = windows_of(TEXT, 100)
    ours = quality.log_probabilities(windows, *flags)
    theirs = quality.log_probabilities(windows, *F32, model=reference)
    divergences = (np.exp(theirs) * (theirs - ours)).sum(1)
    expected = dict(
        windows=len(windows),
        tokens=len(ours),
        perplexity=perplexity(ours, windows),
        reference_perplexity=perplexity(theirs, windows),
        kl_mean=divergences.mean(),
        kl_p99=np.percentile(divergences, 99),
        top1_agreement=(ours.argmax(1) == theirs.argmax(1)).mean(),
    )
    found = quality(TEXT, "--window", 100, "--reference", quality.tiny / reference, *flags)
    assert expected["kl_mean"] > 0
    # Results have four digits.
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=6e-4, abs=0)


def test_peaked_logits_lose_nothing(quality):
    text = "\nhm..?AB1" * 3
    windows = windows_of(text.strip(), 512)
    expected = perplexity(quality.log_probabilities(windows, model="scripted"), windows)
    assert quality(text, model="scripted")["perplexity"] == pytest.approx(expected, rel=1e-6)


def test_a_model_equals_itself_and_has_no_divergence_alone(quality):
    same = quality(TEXT, *F32, "--reference", quality.tiny / "llama")
    assert [same[key] for key in ["kl_mean", "kl_p99", "top1_agreement"]] == [0, 0, 1]
    alone = quality(TEXT, *F32)
    assert alone["perplexity"] == same["perplexity"] == same["reference_perplexity"]
    assert {alone[key] for key in ["reference", "kl_mean", "kl_p99", "top1_agreement"]} == {None}
    assert (
        f"perplexity            {alone['perplexity']}\n" in quality.run(TEXT, *F32).stdout.decode()
    )


def test_steps_and_threads_change_nothing(quality):
    flags = ["--reference", quality.tiny / "qwen3"]
    expected = quality(TEXT, *flags)
    for way in [["--max-prefill-tokens", 7, "--threads", 3], ["--max-batch-size", 1]]:
        assert quality(TEXT, *flags, *way) == expected


def test_records_name_lowered_precision_which_spares_the_reference(quality):
    model = altered(quality)
    (model / "MODEL.toml").write_text('[behavior]\nkv_cache_dtype = "bf16"\n')
    flags = ["--reference", model, "--lm-head-dtype", "declared", "--json", "--plot", "out.svg"]
    record = json.loads(quality.run(TEXT, *flags, model=model).stdout)
    assert record["precision_overrides"] == {"kv_cache_dtype": "bf16"}
    assert record["results"][0]["precision"].endswith(", bf16 cache")
    assert record["results"][0]["reference_precision"].endswith(", f32 cache")
    plot = (quality.folder / "out.svg").read_text()
    assert "kv_cache_dtype bf16" in plot and "KL divergence, mean" in plot


def test_a_reference_keeps_the_cache_that_it_declares(quality):
    (quality.folder / "data.txt").write_text(TEXT)
    scaled = quality.folder / "scaled"
    flags = [quality.tiny / "llama", "--data", "data.txt", "-o", scaled]
    subprocess.run([quality.build / "bin/met-calibrate", *flags], cwd=quality.folder, check=True)
    found = quality(TEXT, "--reference", scaled, model=scaled)
    assert found["reference_precision"].endswith(", fp8 cache") and found["kl_mean"] == 0


def test_gates(quality):
    flags = ["--reference", quality.tiny / "llama"]
    (quality.folder / "old.json").write_bytes(quality.run(TEXT, *flags, "--json").stdout)
    gated = [*flags, "--baseline", "old.json"]
    quality.run(TEXT + "\r\n", *gated, "--tolerance", 0, "--require", "kl_mean<1e-5")
    worse = quality.run(TEXT, *gated, "--kv-cache-dtype", "bf16", status=3)
    assert b"kl_mean regressed" in worse.stderr and b"perplexity holds" in worse.stderr
    assert b"not measured" in quality.run(TEXT, "--require", "kl_mean<1", status=3).stderr
    for text, others in [
        (TEXT.replace("fox", "cat"), gated),
        (TEXT, [*gated, "--window", 100]),
        (TEXT, [*gated, "--reference", quality.tiny / "qwen3"]),
        (TEXT, gated[2:]),
    ]:
        assert "no such result" in quality.refusal(2, text, *others)


def test_a_reference_must_share_the_token_ids(quality):
    def widen(tensors):
        for name, (array, dtype) in tensors.items():
            if len(array) == VOCAB:
                tensors[name] = (np.concatenate([array, array[:3]]), dtype)

    wider = altered(quality, widen, vocab_size=VOCAB + 3)
    assert "vocabulary of 264" in quality.refusal(2, TEXT, "--reference", wider)
    tokenizer = altered(quality) / "tokenizer.json"
    parts = json.loads(tokenizer.read_text())
    swapped = {**parts["model"], "vocab": parts["model"]["vocab"] | {"a": 98, "b": 97}}
    for change in [{"model": swapped}, {"post_processor": None}]:
        tokenizer.write_text(json.dumps(parts | change))
        assert "another tokenizer" in quality.refusal(2, TEXT, "--reference", tokenizer.parent)
    tokenizer.write_text(json.dumps(parts, indent=2, sort_keys=True))
    assert quality(TEXT, "--reference", tokenizer.parent)["top1_agreement"] > 0.9


def test_logits_that_are_not_finite_are_an_error(quality):
    def spoil(tensors):
        tensors["model.norm.weight"][0][3] = np.nan

    model = altered(quality, spoil)
    assert "model's logits are not finite" in quality.refusal(1, TEXT, model=model)
    assert "reference's logits are not finite" in quality.refusal(1, TEXT, "--reference", model)


def test_a_dry_run_plans_both_within_the_shorter_context(quality):
    flags = ["--reference", altered(quality, max_position_embeddings=64), "--dry-run"]
    plan = json.loads(quality.run(TEXT, *flags).stdout)
    assert plan["settings"]["window"] == {"value": 64, "source": "default"}
    assert plan["memory"]["reference"]["weight_bytes"] == plan["memory"]["weight_bytes"] > 0
    assert "beyond the context of 64" in quality.refusal(2, TEXT, *flags, "--window", 65)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs more address space")
def test_both_models_must_fit_in_memory(quality):
    def plan(limit, *flags):
        large = quality.command("--max-prefill-tokens", 65536, "--dry-run", *flags)
        command = ["prlimit", f"--data={limit}", *large]
        return subprocess.run(command, input=TEXT.encode(), capture_output=True)

    ample = 1 << 30
    memory = json.loads(plan(ample).stdout)["memory"]
    tight = ample - memory["available_bytes"] + memory["activation_bytes"] * 3 // 2
    assert plan(tight).returncode == 0
    both = plan(tight, "--reference", quality.tiny / "llama")
    assert both.returncode == 1 and b"of memory together" in both.stderr


def test_a_model_can_come_through_a_pipe_but_not_with_the_data(quality):
    archive = shutil.make_archive(quality.folder / "llama", "tar", quality.tiny / "llama")
    (quality.folder / "data.txt").write_text(TEXT)
    with open(archive, "rb") as file:
        found = quality(file.read(), *F32, "--reference", "-", data="data.txt")
    assert found["kl_mean"] == 0
    assert "stdin can carry only one" in quality.refusal(2, TEXT, "--reference", "-")
    command = [quality.build / "bin/met-bench", "quality", "-", "--data", "-"]
    done = subprocess.run(command, input=b"", capture_output=True)
    assert done.returncode == 2 and b"stdin can carry only one" in done.stderr


def test_wrong_usage(quality):
    assert "--repeat has no effect in met-bench quality" in quality.refusal(2, TEXT, "--repeat", 2)
    assert "--reference: " in quality.refusal(1, TEXT, "--reference", "./absent")
    command = [quality.build / "bin/met-bench", "quality", quality.tiny / "llama"]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 2 and b"--data" in done.stderr
