"""A server from start to end: loading, its cache, its queue, cancellation and the drain."""

import itertools
import json
import signal
import subprocess
import tarfile
from contextlib import closing, suppress

import pytest
from support.server import CHAT, ENDLESS, HELLO, TEXT, Server, events, refusal, wait_until

YES = {"prompt": "Y"}
LONG = "".join(f"rule {i}. " for i in range(14))  # 116 tokens, so three whole pages in any form


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def read_json(connection):
    with closing(connection):
        return json.loads(connection.getresponse().read())


def test_it_answers_503_until_the_model_is_loaded(build, socket_path):
    def listens():
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return server.call("/health/live").status == 200

    server = Server(build, "-", unix=socket_path, stdin=subprocess.PIPE)
    with server.process.stdin as pipe:
        wait_until(listens)
        for route, body in [("/health", None), ("/v1/models", None), (TEXT, YES)]:
            assert "loading" in refusal(server.call(route, body), 503)["message"]
        assert server.metric("http_responses_total", '"503"') == 3
        with tarfile.open(fileobj=pipe, mode="w|") as archive:
            archive.add(build / "tests/tiny/scripted", "model")
    with server:
        assert server.json("/health") == {"status": "ok"}
        assert server.json(TEXT, YES)["choices"][0]["text"] == "es€!"


def test_a_unix_socket_is_removed_and_only_a_stale_one_is_replaced(serve, socket_path):
    killed = serve("scripted", unix=socket_path).__enter__()
    killed.process.kill()
    killed.process.wait()
    assert socket_path.is_socket()
    with serve("scripted", unix=socket_path) as server:
        rival = serve("scripted", unix=socket_path)
        assert rival.process.wait() == 1 and "cannot listen" in rival.log()
        assert server.json(TEXT, YES)["choices"][0]["text"] == "es€!"
    assert not socket_path.exists()


def test_a_port_in_use_is_an_error(serve, scripted):
    rival = serve("scripted", "--port", scripted.port)
    assert rival.process.wait() == 1 and f"port {scripted.port}" in rival.log()


def test_a_warm_up_text_is_cached_in_three_forms(serve, tmp_path):
    (tmp_path / "text").write_text(LONG)
    with serve("scripted", "--warmup-prompt", tmp_path / "text") as server:
        assert server.metric("prompt_tokens_total") == server.metric("request_success_total") == 0
        assert cached(server.json(TEXT, {"prompt": LONG + "Y"})) == 96
        for role in ["system", "user"]:
            messages = [{"role": role, "content": LONG + "more"}, *HELLO]
            assert cached(server.json(CHAT, {"messages": messages})) == 96


def test_a_warm_up_request(serve, tmp_path):
    body = {"messages": [{"role": "system", "content": LONG}, *HELLO], "cache_salt": "a"}
    (tmp_path / "body.json").write_text(json.dumps({**body, "stream": True}))
    with serve("scripted", "--warmup-prompt", tmp_path / "body.json") as server:
        assert cached(server.json(CHAT, body)) == 128


def test_only_requests_with_the_same_salt_share_a_prompt(scripted):
    salts = [None, "a", "b", ""]
    for expected in [0, 96]:
        answers = [scripted.json(TEXT, {"prompt": LONG + "Y", "cache_salt": s}) for s in salts]
        assert [cached(answer) for answer in answers] == len(salts) * [expected]


def test_an_answer_is_cached_for_the_next_turn(scripted):
    scripted.json(TEXT, {"prompt": "turn.", "max_tokens": 70})
    assert cached(scripted.json(TEXT, {"prompt": "turn." + 70 * "." + "Y"})) == 64


@pytest.mark.parametrize(("flags", "shared"), [([], 96), (["--no-prefix-caching"], 0)])
def test_requests_that_arrive_together_compute_a_prefix_once(serve, flags, shared):
    with serve("scripted", "--max-batch-size", 4, *flags) as server:
        with server.occupied(4, {**ENDLESS, "n": 4}):
            connections = [server.send(TEXT, {"prompt": f"{LONG}{i}Y"}) for i in range(4)]
            server.wait_for_queue(4, 4)
        assert sorted(cached(read_json(c)) for c in connections) == [0, shared, shared, shared]


def test_a_full_queue_is_429_until_there_is_room(serve):
    with serve("scripted", "--max-batch-size", 1, "--max-num-seqs", 3) as server:
        with server.occupied():
            queued = server.send(TEXT, YES)
            server.wait_for_queue(1, 1)
            for stream in [False, True]:
                error = refusal(server.call(TEXT, {**YES, "n": 2, "stream": stream}), 429)
                assert "--max-num-seqs" in error["message"]
            assert refusal(server.call(TEXT, {**YES, "n": 4}), 400)["param"] == "n"
        assert read_json(queued)["choices"][0]["text"] == "es€!"
        assert len(server.json(TEXT, {**YES, "n": 3})["choices"]) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_closed_connection_frees_its_slot_and_leaves_nothing_behind(serve, stream):
    with serve("scripted", "--max-batch-size", 1) as server:
        with closing(server.send(TEXT, {**ENDLESS, "stream": stream})) as connection:
            server.wait_for_queue(1)
            if stream:
                assert len(list(itertools.islice(events(connection.getresponse()), 3))) == 3
        assert server.json(TEXT, YES)["choices"][0]["text"] == "es€!"
        assert server.metric("request_success_total", "abort") == 1
        assert server.metric("kv_cache_usage_perc") == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_is_abandoned_in_the_queue_never_begins(serve, stream):
    with serve("scripted", "--max-batch-size", 1) as server, server.occupied():
        with closing(server.send(TEXT, {"prompt": LONG, "stream": stream, "n": 2})):
            server.wait_for_queue(1, 2)
        server.wait_for_queue(1, 0)
        assert server.metric("prompt_tokens_total") == 2


def start_drain(server, number):
    server.process.send_signal(number)
    wait_until(lambda: server.call("/health").status == 503)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_drain_refuses_new_requests_and_finishes_the_others(serve, number):
    with serve("scripted", "--max-batch-size", 1) as server, server.socket():
        with server.occupied():
            whole, stream = server.send(TEXT, YES), server.send(TEXT, {**YES, "stream": True})
            server.wait_for_queue(1, 2)
            start_drain(server, number)
            assert "draining" in refusal(server.call(TEXT, YES), 503)["message"]
            assert server.call("/health/live").status == 200
        assert read_json(whole)["choices"][0]["text"] == "es€!"
        assert list(events(stream.getresponse()))[-1] == "[DONE]"
        assert server.process.wait(120) == 0


def test_a_second_signal_ends_requests_as_timed_out(serve):
    with serve("scripted", "--max-batch-size", 1) as server:
        running = server.send(TEXT, ENDLESS)
        server.wait_for_queue(1)
        waiting = server.send(TEXT, {**YES, "stream": True})
        server.wait_for_queue(1, 1)
        start_drain(server, signal.SIGTERM)
        server.process.terminate()
        (choice,) = read_json(running)["choices"]
        assert (set(choice["text"]), choice["finish_reason"]) == ({"."}, "timeout")
        chunk, last = events(waiting.getresponse())
        assert (chunk["choices"][0]["finish_reason"], last) == ("timeout", "[DONE]")
        assert server.process.wait(120) == 0


def test_after_a_second_signal_a_stalled_upload_does_not_hold_the_exit(serve):
    with serve("scripted", "--body-timeout", 1000) as server:
        stalled = server.send(TEXT, b"", {"Content-Length": "9", "Expect": "100-continue"})
        assert b"100 Continue" in stalled.sock.recv(100)
        start_drain(server, signal.SIGTERM)
        server.process.terminate()
        assert server.process.wait(120) == 0
