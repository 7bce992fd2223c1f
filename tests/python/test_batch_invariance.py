"""Same request, same answer: tokens and log-probability bits, whatever else the engine does."""

import os
import random

import pytest
from support.gen import EPOCH, Gen, jsonl, parse
from support.server import Server

COUNT = 40 if "MET_TEST_SANITIZED" in os.environ else 200  # sanitized kernels are slow
PAGE = 32
BATCH = ["--max-batch-size", 32]
# It outgrows a pool of 1 MiB by itself, so preemption does not depend on when requests arrive.
HOG = {"n": 14, "max_tokens": 140, "temperature": 0.8, "ignore_eos": True, "stop": None}


def words(rng, length):
    return "".join(rng.choices("abcdefg hij", k=length))


def prompt_fields(rng, prefixes):
    """One byte is one token. A text gains a BOS, and a chat's one message 20 tokens."""
    kind, added = rng.choice([("chat", 20), ("text", 1), ("ids", 0), ("scored", 1)])
    length = rng.randint(1, 4) * PAGE + rng.choice([-2, -1, 0, 1]) - added
    text = (rng.choice(prefixes) + words(rng, length))[:length]
    if kind == "chat":
        messages = [{"role": "user", "content": text}]
        return {"messages": messages, "logprobs": True, "top_logprobs": rng.randint(0, 2)}
    prompt = list(text.encode()) if kind == "ids" else text
    return {"prompt": prompt, "logprobs": rng.randint(0, 2), "echo": kind == "scored"}


def sampling_fields(rng):
    optional = {
        "seed": rng.getrandbits(60),
        "top_k": 20,
        "top_p": 0.9,
        "min_p": 0.05,
        "repetition_penalty": 1.3,
        "presence_penalty": 0.7,
        "frequency_penalty": 0.4,
        "logit_bias": {"97": 4, "258": 2.5, "32": -100},
        "stop": ["a", "bc"],
        "n": rng.randint(2, 3),
    }
    chosen = {name: value for name, value in optional.items() if rng.random() < 0.25}
    return chosen | {"temperature": rng.choice([0, 0.8]), "max_tokens": rng.choice([1, 3, 8, 36])}


@pytest.fixture(scope="module")
def requests():
    rng = random.Random(1)
    prefixes = ["", *(words(rng, length) for length in (31, 64, 70, 200))]
    mixed = [
        {"custom_id": f"r{i}", "return_token_ids": True}
        | prompt_fields(rng, prefixes)
        | sampling_fields(rng)
        for i in range(COUNT)
    ]
    mixed[COUNT // 2] |= HOG
    return mixed


@pytest.fixture(scope="module")
def gen(build, tmp_path_factory):
    return Gen(build, tmp_path_factory.mktemp("invariance"), "qwen3")


@pytest.fixture(scope="module")
def answer(gen, requests):
    return lambda *flags, order=requests: gen(
        "--batch", "-", *flags, input=jsonl(order)
    ).stdout.splitlines()


@pytest.fixture(scope="module")
def alone(answer):
    return answer("--max-batch-size", 1, "--concurrency", 1, "--no-prefix-caching", "--threads", 1)


def test_the_requests_are_a_true_mix(alone):
    bodies = [result["response"]["body"] for result in parse(b"\n".join(alone))]
    choices = [choice for body in bodies for choice in body["choices"]]
    assert len(bodies) == COUNT < len(choices)
    assert {body["object"] for body in bodies} == {"chat.completion", "text_completion"}
    assert {body["usage"]["prompt_tokens"] % PAGE for body in bodies} == {PAGE - 2, PAGE - 1, 0, 1}
    assert {choice["finish_reason"] for choice in choices} == {"stop", "length"}
    assert all(choice["logprobs"] for choice in choices)
    assert len({tuple(choice["token_ids"]) for choice in choices}) > COUNT / 2


def test_at_batch_32(answer, alone):
    assert answer(*BATCH) == alone


def test_shuffled_and_in_small_chunks(answer, alone, requests):
    order = random.Random(2).sample(range(COUNT), COUNT)
    shuffled = answer(*BATCH, "--max-prefill-tokens", 23, order=[requests[i] for i in order])
    assert shuffled == [alone[i] for i in order]


def test_through_a_server_cold_and_warm(gen, answer, alone):
    with Server(gen.build, gen.model, *BATCH, "--kv-cache-mb", 64, env=EPOCH) as server:
        assert answer("--server", server.url) == alone
        cold_hits = server.metric("prefix_cache_hits_total")
        assert answer("--server", server.url) == alone
        assert server.metric("prefix_cache_hits_total") - cold_hits > cold_hits > 0


def test_under_preemption(gen, answer, alone):
    with Server(gen.build, gen.model, *BATCH, "--kv-cache-mb", 1, env=EPOCH) as server:
        assert answer("--server", server.url, "--concurrency", COUNT) == alone
        assert server.metric("num_preemptions_total") > 0
