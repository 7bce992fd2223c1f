"""Who may connect, and the limits on what a client may send or leave unread."""

import http.client
import json
import select
import socket
from contextlib import ExitStack, closing, suppress

import pytest
from support.server import CHAT, ENDLESS, HELLO, SANITIZED, TEXT, events, refusal, wait_until

MIB = 1 << 20
YES = {"prompt": "Y"}
GUARDED = {
    CHAT: {"messages": HELLO},
    TEXT: YES,
    "/tokenize": YES,
    "/detokenize": {"tokens": [1]},
    "/tokenizer_info": None,
    "/v1/models": None,
    "/v1/models/scripted": None,
}


def head(length, *lines):
    lines = [f"POST {TEXT} HTTP/1.1", "Host: a", f"Content-Length: {length}", *lines]
    return "\r\n".join([*lines, "", ""]).encode()


def response_on(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response


def text_of(response):
    return json.loads(response.read())["choices"][0]["text"]


def padded(size):
    return json.dumps(YES).encode().ljust(size)


@pytest.fixture(scope="module")
def guarded(serve, tmp_path_factory):
    tokens = tmp_path_factory.mktemp("auth") / "tokens"
    tokens.write_bytes(
        b"\xef\xbb\xbf# team\r\nalpha-key\r\n\r\n  beta#key # Bo\r\n#old\r\nlast-key"
    )
    tokens.chmod(0o600)
    origins = ["--cors-origin", "https://a.example", "--cors-origin", "http://b.example:81"]
    with serve("scripted", "-v", "--auth-tokens-file", tokens, *origins) as server:
        yield server


@pytest.mark.parametrize("route", GUARDED)
def test_a_route_needs_a_token(guarded, route):
    response = guarded.call(route, GUARDED[route])
    assert refusal(response, 401)["code"] == "invalid_api_key"
    assert response.getheader("WWW-Authenticate") == "Bearer"
    for headers in [
        {"Authorization": "Bearer alpha-key"},
        {"authorization": "bearer  beta#key "},
        {"x-api-key": "last-key", "Authorization": "Bearer wrong-key"},
    ]:
        assert guarded.call(route, GUARDED[route], headers).status == 200
    assert route in guarded.log() and "-key" not in guarded.log()
    assert "warning" not in guarded.log()


def test_a_token_must_match_whole(guarded):
    for token in ["", "alpha", "alpha-keys", "ALPHA-KEY", "beta", "#old", "old", "# team"]:
        refusal(guarded.call(TEXT, YES, {"Authorization": f"Bearer {token}"}), 401)
        refusal(guarded.call(TEXT, YES, {"x-api-key": token}), 401)
    for value in ["alpha-key", "Basic alpha-key"]:
        refusal(guarded.call(TEXT, YES, {"Authorization": value}), 401)


def test_health_and_metrics_need_no_token(guarded):
    for route in ["/health", "/health/live", "/metrics", "/health?probe=1"]:
        assert guarded.call(route).status == guarded.call(route, method="HEAD").status == 200


def test_a_token_may_come_from_the_environment(serve):
    with serve("scripted", "--require-auth", env={"MET_API_KEY": "key"}) as server:
        refusal(server.call(TEXT, YES), 401)
        assert server.call(TEXT, YES, {"x-api-key": "key"}).status == 200


def test_a_client_that_is_still_sending_gets_its_refusal(guarded):
    refusal(guarded.call(TEXT, padded(16 * MIB)), 401)


def test_any_origin_may_read_by_default(scripted):
    for body in [YES, {**YES, "stream": True}, {}]:
        response = scripted.call(TEXT, body, {"Origin": "https://a.example"})
        assert response.getheader("Access-Control-Allow-Origin") == "*"


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [("https://a.example", True), ("http://b.example:81", True), ("https://a.example.org", False)],
)
def test_only_listed_origins_may_read_and_a_preflight_needs_no_token(guarded, origin, allowed):
    asked = "authorization,x-stainless-os"
    headers = {"Origin": origin, "Access-Control-Request-Headers": asked}
    preflight = guarded.call(CHAT, None, headers, "OPTIONS")
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Headers")) == (204, asked)
    assert "POST" in preflight.getheader("Access-Control-Allow-Methods")
    for response in [preflight, guarded.call(TEXT, YES, {"Origin": origin})]:
        assert response.getheader("Access-Control-Allow-Origin") == (origin if allowed else None)
        assert response.getheader("Vary") == "Origin"


def test_one_connection_serves_many_requests(scripted):
    with closing(scripted.connect()) as connection:  # it never reconnects
        for _ in range(3):
            connection.request("POST", TEXT, json.dumps({**YES, "stream": True}))
            response = connection.getresponse()
            assert response.getheader("Content-Type") == "text/event-stream"
            assert list(events(response))[-1] == "[DONE]"
            connection.request("POST", TEXT, "{")
            refusal(connection.getresponse(), 400)
            connection.request("POST", TEXT, json.dumps(YES))
            assert text_of(connection.getresponse()) == "es€!"


def test_pipelined_requests_are_answered_in_order(scripted):
    with scripted.socket() as peer:
        peer.sendall(head(15) + b'{"prompt": "Y"}' + head(15, "Connection: close"))
        peer.sendall(b'{"prompt": "2"}')
        received = peer.makefile("rb").read().decode()
    assert received.index('"es€!"') < received.index('"\ufffdz"')


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_may_have_32_mib(scripted, chunked):
    def post(size):
        body = iter([padded(size)]) if chunked else padded(size)
        return scripted.call(TEXT, body, {"Origin": "https://a.example"})

    assert post(32 * MIB).status == 200
    for size in [32 * MIB + 1, 48 * MIB]:
        response = post(size)
        assert refusal(response, 413)["code"] == "request_too_large"
        assert response.getheader("Access-Control-Allow-Origin") == "*"


def test_a_body_is_refused_or_invited_before_it_is_sent(scripted):
    with scripted.socket() as peer:
        peer.sendall(head(1 << 40, "Expect: 100-continue"))
        refusal(response_on(peer), 413)
    with scripted.socket() as peer:
        peer.sendall(head(20, "Expect: 100-continue"))
        assert peer.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        peer.sendall(padded(20))
        assert text_of(response_on(peer)) == "es€!"


@pytest.mark.skipif(SANITIZED, reason="half a gigabyte is slow and large under a sanitizer")
def test_large_bodies_share_a_budget_that_a_stranger_cannot_take(serve):
    def hold(stack, request):
        for _ in range(16):
            peer = stack.enter_context(server.socket())
            peer.sendall(request + padded(32 * MIB - 1))

    def post():
        return server.call(TEXT, padded(32 * MIB), {"x-api-key": "key"})

    with serve("scripted", "--auth-token", "key") as server:
        with ExitStack() as stack:
            hold(stack, head(32 * MIB).replace(f"POST {TEXT}".encode(), b"GET /health"))
            assert post().status == 200
        with ExitStack() as stack:
            hold(stack, head(32 * MIB, "x-api-key: key"))
            refusal(wait_until(lambda: (r := post()).status != 200 and r), 429)
            assert server.call(TEXT, YES, {"x-api-key": "key"}).status == 200
        wait_until(lambda: post().status == 200)


def test_huge_headers_are_refused(scripted):
    assert scripted.call(TEXT, YES, {"X-Long": "a" * 50_000}).status == 200
    with scripted.socket() as peer:
        peer.sendall(head(0, "X-Long: " + "a" * (64 << 10))[: 64 << 10])
        assert response_on(peer).status == 431


@pytest.mark.parametrize(
    ("part", "start"),
    [("header", b"POST /"), ("header", head(9)[:-2] + b"X-Slow: "), ("body", head(MIB))],
    ids=["request line", "header", "body"],
)
def test_a_dripping_client_meets_a_deadline(serve, part, start):
    flags = ["--header-timeout", 1000, "--body-timeout", 1000, f"--{part}-timeout", 1]
    with serve("scripted", *flags) as server, server.socket() as peer:
        peer.sendall(start)
        with suppress(ConnectionError):
            wait_until(lambda: select.select([peer], [], [], 0)[0] or not peer.send(b"a"))
        assert f"--{part}-timeout" in refusal(response_on(peer), 408)["message"]
        assert server.metric("http_responses_total", '"408"') >= 1


def test_the_deadlines_spare_a_waiting_request_and_an_idle_connection(serve):
    flags = ["--header-timeout", 1, "--body-timeout", 1, "--max-batch-size", 1]
    with serve("scripted", *flags) as server, closing(server.send("/health")) as idle:
        idle.getresponse().read()
        with server.occupied():
            whole, stream = server.send(TEXT, YES), server.send(TEXT, {**YES, "stream": True})
            server.wait_for_queue(1, 2)
            with server.socket() as silent:  # its end shows that the deadlines have passed
                refusal(response_on(silent), 408)
        assert text_of(whole.getresponse()) == "es€!"
        assert list(events(stream.getresponse()))[-1] == "[DONE]"
        idle.request("GET", "/health")
        assert idle.getresponse().status == 200


def test_connections_beyond_the_limit_get_503_and_the_others_go_on(serve):
    with serve("scripted", "--max-connections", 2) as server:
        first, second = server.send(TEXT, YES), server.send(TEXT, YES)
        assert text_of(first.getresponse()) == text_of(second.getresponse()) == "es€!"
        with closing(server.send("/health")) as third:
            assert third.getresponse().read()
            assert "--max-connections" in refusal(server.call(TEXT, YES), 503)["message"]
            first.request("POST", TEXT, json.dumps(YES))
            assert text_of(first.getresponse()) == "es€!"
        second.close()
        wait_until(lambda: server.call(TEXT, YES).status == 200)


# Its stream is several times what a Unix socket buffers.
WORDY = {"prompt": ".", "max_tokens": 1500, "logprobs": 20, "stream": True}


def test_a_slow_reader_delays_nobody_and_loses_nothing(serve, socket_path):
    flags = ["--max-batch-size", 1, "--body-timeout", 1000]
    with serve("scripted", *flags, unix=socket_path) as server:
        slow = server.send(TEXT, WORDY)
        wait_until(lambda: server.metric("generation_tokens_total") == 1500)
        assert server.json(TEXT, YES)["choices"][0]["text"] == "es€!"
        *chunks, last = events(slow.getresponse())
        assert ("".join(c["choices"][0]["text"] for c in chunks), last) == ("." * 1500, "[DONE]")


def test_a_reader_that_takes_nothing_is_dropped(serve, socket_path):
    with serve("scripted", "--body-timeout", 1, unix=socket_path) as server:
        stalled = server.send(TEXT, {**WORDY, "max_tokens": None})
        wait_until(lambda: server.metric("request_success_total", "abort") == 1)
        with pytest.raises(http.client.IncompleteRead):
            stalled.getresponse().read()


@pytest.mark.parametrize("stream", [False, True])
def test_closing_only_the_sending_half_cancels_too(scripted, stream):
    with closing(scripted.send(TEXT, {**ENDLESS, "stream": stream})) as connection:
        scripted.wait_for_queue(1)
        connection.sock.shutdown(socket.SHUT_WR)
        scripted.wait_for_queue(0)
        data = connection.getresponse().read()
    assert b"client_closed_request" in data and b"[DONE]" not in data
