"""The FP8 KV cache: where its scales come from, against a NumPy forward pass."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import numpy_llama as llama
from support.gen import Gen, numbered_requests
from support.logits import met_logits, rms_gap
from support.server import TEXT
from tiny import checkpoint
from tiny.cases import POSITIONS

STORED = Path(__file__).parent.parent / "fixtures/kv-scales.json"
IDS = checkpoint.tokens()[:100]
W = llama.weights()
ONLINE = "--fp8-kv-calibration-tokens"
# An FP8 cache moves these logits by 0.03. A value that lies on a rounding boundary may flip.
SAME = 2e-3


def scales_of(path):
    return [
        [layer["k_scale"], layer["v_scale"]] for layer in json.loads(path.read_text())["layers"]
    ]


def declare(folder, tensors, scales, **scheme):
    named = {
        f"model.layers.{i}.self_attn.{side}_scale": np.array(scale, "f4", ndmin=1)
        for i, pair in enumerate(scales)
        for side, scale in zip("kv", pair, strict=True)
    }
    block = dict(quant_method="compressed-tensors", format="dense", config_groups={})
    block["kv_cache_scheme"] = llama.KV_SCHEME | scheme
    return llama.write(folder, tensors | named, quantization_config=block)


@pytest.fixture
def gen(build, tmp_path):
    return Gen(build, tmp_path, llama.NAME)


def test_the_numpy_model_gives_transformers_logits():
    expected = np.load(checkpoint.RECORDED / f"{llama.NAME}.npy")
    assert np.abs(llama.forward(W, checkpoint.tokens())[0][POSITIONS] - expected).max() < 2e-4


def test_a_stored_scales_file_still_reads(build, gen):
    logits = met_logits(build, gen.model, IDS, "--kv-scales", STORED)
    assert rms_gap(logits, llama.fp8_logits(W, IDS, scales_of(STORED))) < SAME
    assert rms_gap(logits, llama.forward(W, IDS)[0]) > 10 * SAME
    log = gen("--kv-scales", STORED, "-n", 1, "hi").stderr
    assert "fp8 cache" in log and "come from --kv-scales" in log and "warning" not in log


def test_without_scales_they_are_one_and_the_log_warns(build, gen):
    logits = met_logits(build, gen.model, IDS, "--kv-cache-dtype", "fp8")
    assert rms_gap(logits, llama.fp8_logits(W, IDS, np.ones((2, 2)))) < SAME
    assert re.search("warning: .* no scales", gen("--kv-cache-dtype=fp8", "-n", 1, "hi").stderr)


def test_the_checkpoints_scale_of_4_keeps_a_key_of_896(build, gen, tmp_path):
    gain = 896 / llama.peaks(llama.forward(W, IDS)[1])[0, 0]
    q, k = (f"model.layers.0.self_attn.{name}_proj.weight" for name in "qk")
    large, scales = W | {q: W[q] / gain, k: W[k] * gain}, [[4, 0.02], [0.03, 0.04]]
    gen.model = declare(tmp_path / "model", large, scales)
    logits = met_logits(build, gen.model, IDS)
    assert rms_gap(logits, llama.fp8_logits(large, IDS, scales)) < SAME
    assert rms_gap(logits, llama.fp8_logits(large, IDS, [[1, 0.02], scales[1]])) > 10 * SAME
    assert "come from the checkpoint" in gen("-n", 1, "hi").stderr
    plan = json.loads(gen("--dry-run", "hi").stdout)
    assert plan["settings"]["kv_cache_dtype"] == dict(value="fp8", source="checkpoint")
    for flags, words in [
        (["--kv-cache-dtype", "f16"], "not used"),
        (["--kv-scales", STORED], "overridden"),
        ([ONLINE, 8], "overridden"),
    ]:
        assert re.search(f"warning: the checkpoint's .* {words}", gen(*flags, "-n1", "hi").stderr)
    overridden = met_logits(build, gen.model, IDS, "--kv-scales", STORED)
    assert rms_gap(overridden, llama.fp8_logits(large, IDS, scales_of(STORED))) < SAME


def test_a_scale_for_each_head(build, tmp_path):
    scales = np.arange(1, 9).reshape(2, 2, 2, 1) / 1000
    model = declare(tmp_path / "model", W, scales[..., None], strategy="attn_head")
    assert rms_gap(met_logits(build, model, IDS), llama.fp8_logits(W, IDS, scales)) < SAME


@pytest.mark.parametrize("tier", ["ref", "avx2", "avx512", "neon"])
def test_fixed_scales_give_the_same_bits(build, gen, tier):
    whole = met_logits(build, gen.model, IDS, "--kv-scales", STORED, "--threads", 1).tobytes()
    for chunk, threads in [(1, 2), (33, 3)]:
        flags = ["--cpu-tier", tier, "--max-prefill-tokens", chunk, "--threads", threads]
        assert met_logits(build, gen.model, IDS, "--kv-scales", STORED, *flags).tobytes() == whole


def frozen_scales(log):
    return np.array(re.findall(r"k_scale (\S+), v_scale (\S+)", log), float)


def test_online_scales_freeze_with_the_step_that_reaches_the_count(build, gen):
    flags = [ONLINE, 35, "--fp8-kv-headroom", 1.5, "--max-prefill-tokens", 10]
    text = "The quick brown fox jumps over the lazy dog, ZERO to 9: {}!"
    ids = [256, *text.encode()]
    exact, seen = llama.forward(W, ids)
    log = gen(*flags, "-v", "--raw", "-n", 1, text).stderr
    assert "gives up the same-answer promise" in log and "frozen after 40 tokens" in log
    scales = frozen_scales(log)
    np.testing.assert_allclose(scales, llama.peaks(seen[:, :, :40]) * 1.5 / 448, rtol=1e-3)

    def cached(x, layer, side):
        early = seen[layer, side, :40].astype("f2").astype("f8")
        return llama.to_fp8(np.concatenate([early, x[40:]]), scales[layer, side])

    logits = met_logits(build, gen.model, ids, *flags)
    assert logits[:40].tobytes() == met_logits(build, gen.model, ids[:40]).tobytes()
    # The 16-bit cache's own error flips a few of the second layer's roundings.
    gap = rms_gap(logits[40:], llama.forward(W, ids, cached)[0][40:])
    assert gap < rms_gap(logits[40:], exact[40:]) / 4


def test_online_scales_of_a_layer_of_zeros(gen):
    gen.model = gen.model.with_name("scripted")
    done = gen(ONLINE, 2, "-v", "hello")
    assert done.stdout.decode() == "Yes€!\n" and frozen_scales(done.stderr).tolist() == [[1, 1]]


@pytest.mark.parametrize("tokens", [100, 4096])
def test_online_scales_with_the_prefix_cache_and_preemption(serve, tokens):
    """A bias fixes the text, and the logprobs, which are the model's own, tell what was read."""
    noise = np.abs(checkpoint.noise("prompts", 3000) * 249).astype(int).tolist()
    prompts = [noise[:64] + noise[100 * i : 100 * i + 90] for i in range(1, 28)]
    body = dict(max_tokens=70, logprobs=0, logit_bias={"65": 100}, temperature=0)

    def logprobs(server):
        answers = [server.json(TEXT, body | {"prompt": p}) for p in (prompts[:1], prompts) * 2]
        return np.array([c["logprobs"]["token_logprobs"] for a in answers for c in a["choices"]])

    with serve("llama") as server:
        expected = logprobs(server)
    with serve("llama", ONLINE, tokens, "--kv-cache-mb", 1) as server:
        gaps = np.abs(logprobs(server) - expected)
        assert server.metric("num_preemptions_total") and server.metric("prefix_cache_hits_total")
        assert server.log().count("frozen after") == 1
    assert (gaps[0].max() == 0) == (tokens == 4096) and 0 < gaps.max() < 0.15


def test_model_toml_yields_to_flags(gen, tmp_path):
    gen.model = shutil.copytree(gen.model, tmp_path / "model")
    toml = gen.model / "MODEL.toml"

    def log(*flags, status=0):
        return gen(*flags, "-n", 1, "hi", status=status).stderr

    toml.write_text("[behavior]\nfp8_kv_calibration_tokens = 5000\nfp8_kv_headroom = 3\n")
    assert re.search("capped at 4096.*first 4096 tokens, with headroom 3;", log(), re.DOTALL)
    assert "first 9 tokens, with headroom 1;" in log(ONLINE, 9, "--fp8-kv-headroom", 1)
    for flags, words in [
        ([ONLINE, 0], "f16 cache"),
        ([ONLINE, 0, "--kv-cache-dtype", "fp8"], "no scales"),
        (["--kv-cache-dtype", "bf16"], "bf16 cache"),
        (["--kv-scales", STORED], "come from --kv-scales"),
    ]:
        assert words in (text := log(*flags)) and "learnt" not in text
    toml.write_text('[behavior]\nkv_cache_dtype = "bf16"\n')
    assert "fp8 cache" in log(ONLINE, 9) and "fp8 cache" in log("--kv-scales", STORED)
    toml.write_text('[behavior]\nkv_cache_dtype = "bf16"\nfp8_kv_calibration_tokens = 9\n')
    assert "MODEL.toml: fp8_kv_calibration_tokens has no effect" in log(status=1)


def test_flags_that_contradict_or_do_nothing(gen):
    for flags, words in [
        (["--kv-scales", STORED, "--kv-cache-dtype", "f16"], "--kv-scales has no effect"),
        ([ONLINE, 8, "--kv-cache-dtype", "f32"], f"{ONLINE} has no effect"),
        ([ONLINE, 8, "--kv-scales", STORED], "exclude each other"),
        (["--kv-cache-dtype", "fp8", "--fp8-kv-headroom", 3], "headroom has no effect"),
        ([ONLINE, 8, "--fp8-kv-headroom", 0.9], "--fp8-kv-headroom"),
        ([ONLINE, -1], ONLINE),
    ]:
        assert words in gen(*flags, "--dry-run", "hi", status=2).stderr


def test_scales_files_that_are_refused(gen, tmp_path):
    good = json.loads(STORED.read_text())
    first = good["layers"][0]
    for change, words in [
        ({"kind": None}, "'kind'"),
        ({"version": 2}, "'version'"),
        ({"model_type": "qwen3"}, "for qwen3"),
        ({"head_dim": 64}, "2 KV heads of 64"),
        ({"layers": [first]}, "has 1 layers, and the model 2"),
        ({"layers": {}}, "'layers'"),
        *(
            ({"layers": [first, first | {"v_scale": scale}]}, "layer 1: 'v_scale'")
            for scale in (0, -1, 1e39, 1e-46, "1", None)
        ),
    ]:
        (tmp_path / "bad.json").write_text(json.dumps(good | change))
        log = gen("--kv-scales", "bad.json", "--dry-run", "hi", status=1).stderr
        assert "bad.json: " in log and words in log
    assert "none.json" in gen("--kv-scales", "none.json", "hi", status=1).stderr


def test_resuming_goes_by_the_scales_and_not_their_path(gen, tmp_path):
    def resume(name, document):
        (tmp_path / name).write_text(json.dumps(document))
        return gen("--batch", "in", "-o", "out", "--resume", "--kv-scales", name).stderr

    (tmp_path / "in").write_bytes(numbered_requests(3))
    document = json.loads(STORED.read_text())
    resume("a.json", document)
    assert "3 of them by an earlier" in resume("b.json", document)
    document["layers"][1]["v_scale"] *= 2
    assert ", 0 of them by an earlier" in resume("b.json", document)
