"""SmolLM2-135M-Instruct against the greedy answers that transformers gave in FP32."""

import json
import subprocess
from pathlib import Path

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECORDS = [json.loads(x) for x in Path(__file__).with_name("greedy.jsonl").read_text().splitlines()]


def met_gen(build, prompt, *flags):
    command = [build / "bin/met-gen", "-m", MODEL, *flags]
    return subprocess.run(command, input=prompt.encode(), stdout=subprocess.PIPE, check=True).stdout


def assert_greedy(tokens, record):
    for step, (ours, theirs) in enumerate(zip(tokens, record["answer"], strict=True)):
        if ours != theirs:
            assert ours in record["ties"].get(str(step), []), f"token {step} differs, and is no tie"
            break


@pytest.mark.parametrize("cache", ["f32", "auto"])
@pytest.mark.parametrize("record", RECORDS, ids=range(len(RECORDS)))
def test_greedy_tokens(build, record, cache):
    assert (
        json.loads(met_gen(build, record["prompt"], "--dry-run"))["tokens"] == record["prompt_ids"]
    )
    flags = ["-t", "0", "-n", "64", "--json", "--kv-cache-dtype", cache]
    tokens = json.loads(met_gen(build, record["prompt"], *flags))["choices"][0]["token_ids"]
    assert_greedy(tokens, record)


def test_the_first_example_answers(build):
    assert b"scatter" in met_gen(build, "Why is the sky blue?\n")


def test_a_seeded_answer_is_the_same_however_it_is_computed(build):
    ways = [["--threads", "1"], ["--threads", "3", "--max-prefill-tokens", "5"], ["--no-fast-load"]]
    answers = {met_gen(build, "Tell a story.", "-t1", "-n48", "--seed=7", *way) for way in ways}
    assert len(answers) == 1
    assert met_gen(build, "Tell a story.", "-t1", "-n48", "--seed=8") not in answers
