"""/metrics: its values, and its format as Prometheus's own tool judges it."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.server import ENDLESS, TEXT, wait_until

PROMTOOL = Path(sys.executable).with_name("promtool")
HOSTILE_NAME = 'a"} 1\nmet_fake{b="\\é\udcff'  # the last is a byte that is no UTF-8


@pytest.fixture(scope="module")
def used(serve, build, tmp_path_factory):
    """Prompts of 41, 41 and 2 tokens have given 7, 7 and twice 5 tokens; one request was bad."""
    model = tmp_path_factory.mktemp("named") / HOSTILE_NAME
    model.symlink_to(build / "tests/tiny/scripted")
    with serve(model) as server:
        server.json(TEXT, {"prompt": "Y" * 40})
        server.stream(TEXT, {"prompt": "Y" * 40})
        server.json(TEXT, {**ENDLESS, "n": 2, "max_tokens": 5})
        server.call(TEXT, {})
        yield server


@pytest.mark.parametrize(
    ("name", "label", "value"),
    [
        ("num_requests_running", "", 0),
        ("num_requests_waiting", "", 0),
        ("kv_cache_usage_perc", "", 0),
        ("prompt_tokens_total", "", 84),
        ("generation_tokens_total", "", 24),
        ("prefix_cache_queries_total", "", 84),
        ("prefix_cache_hits_total", "", 32),
        ("num_preemptions_total", "", 0),
        ("request_success_total", "", 4),
        ("request_success_total", 'finished_reason="stop"', 2),
        ("request_success_total", 'finished_reason="length"', 2),
        ("request_queue_time_seconds_count", "", 3),
        ("time_to_first_token_seconds_count", "", 3),
        ("inter_token_latency_seconds_count", "", 20),
        ("e2e_request_latency_seconds_bucket", 'le="+Inf"', 4),
        ("request_prompt_tokens_sum", "", 84),
        ("request_prompt_tokens_bucket", 'le="1"', 0),
        ("request_prompt_tokens_bucket", 'le="2"', 1),
        ("request_generation_tokens_sum", "", 24),
        ("http_responses_total", 'status="400"', 1),
    ],
)
def test_values(used, name, label, value):
    assert used.metric(name, label) == value


def test_latencies_are_in_order(used):
    stages = ["request_queue_time", "time_to_first_token", "e2e_request_latency"]
    queue, first, whole = [used.metric(f"{stage}_seconds_sum") for stage in stages]
    assert 0 < queue < first < whole


def test_the_models_name_is_escaped(used):
    text = used.call("/metrics").data.decode()
    assert '/a\\"} 1\\nmet_fake{b=\\"\\\\é?"} 84\n' in text


@pytest.mark.skipif(not PROMTOOL.exists(), reason="promtool could not be taken from its package")
def test_promtool_accepts_it(used):
    command = [PROMTOOL, "check", "metrics"]
    run = subprocess.run(command, input=used.call("/metrics").data, capture_output=True)
    assert (run.returncode, run.stdout + run.stderr) == (0, b"")


def test_gauges_follow_the_load(scripted):
    with scripted.occupied():
        assert 0 < scripted.metric("kv_cache_usage_perc") < 1
        wait_until(lambda: scripted.metric("http_connections") == 2)
    wait_until(lambda: scripted.metric("http_connections") == 1)


def test_preemptions_are_counted(serve):
    with serve("llama", "--kv-cache-mb", 1) as server:  # 2,048 tokens
        server.json(TEXT, {"prompt": "a", "n": 12, "max_tokens": 200, "ignore_eos": True})
        assert server.metric("num_preemptions_total") > 0
        assert server.metric("generation_tokens_total") == 2400
