"""met-gen --batch -o OUT: crashes, edits and --resume. A server's metrics tell what was run."""

import json
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from support.gen import ENDLESS, EPOCH, Gen, jsonl, parse
from support.server import Server, wait_until

RESUME = ["--batch", "in", "-o", "out", "--resume"]
REFUSED = {"custom_id": "refused", "prompt": "?", "top_p": 7}


def request(i, text="?"):
    return {"custom_id": f"r{i}", "prompt": f"{i}{text}", "temperature": 1, "max_tokens": 1 + i % 9}


REQUESTS = [request(i) for i in range(60)]
EDITS = {
    "edited": [request(i, "?" if i % 7 else "??") for i in range(60)],
    "reordered": random.Random(1).sample(REQUESTS, len(REQUESTS)),
    "extended": [*REQUESTS[:5], request(70), *REQUESTS[5:], request(71)],
    "shortened": REQUESTS[:5] + REQUESTS[20:],
}


@pytest.fixture
def gen(build, tmp_path):
    (tmp_path / "in").write_bytes(jsonl(REQUESTS))
    return Gen(build, tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def server(build):
    with Server(build, build / "tests/tiny/scripted", env=EPOCH) as running:
        yield running


def unbroken(gen, requests, status=0):
    """Makes the requests the input, and returns what a run from scratch gives for them."""
    (gen.folder / "in").write_bytes(jsonl(requests))
    return gen("--batch", "in", status=status).stdout


def resume_counting(gen, server, *flags, status=0):
    """Returns how many requests were run."""
    before = server.metric("request_success_total")
    gen(*RESUME, "--server", server.url, *flags, status=status)
    return server.metric("request_success_total") - before


def finished_lines(folder):
    files = [folder / "out", folder / "out.superseded"]
    return {line for f in files if f.exists() for line in f.read_bytes().split(b"\n")[:-1]}


def kill_at(gen, out, requests, size, delay):
    """Kills a run `delay` seconds after OUT has `size` bytes. Its input is held open, so it cannot
    have ended, however slow the test is."""
    with gen.start("--batch", "-", "-o", "out", "--resume", "--concurrency", 4) as process:
        process.stdin.write(jsonl(requests))
        wait_until(lambda: out.exists() and out.stat().st_size >= size)
        time.sleep(delay)
        process.kill()
        assert process.wait() == -signal.SIGKILL


def test_killed_again_and_again(gen, out):
    rng = random.Random(2)
    requests = [request(i) | {"max_tokens": 1 + i % 40} for i in range(200)]
    whole = unbroken(gen, requests)
    lines = whole.splitlines(keepends=True)
    for count in sorted(rng.sample(range(150), 8)):
        before = out.read_bytes() if out.exists() else b""
        kill_at(gen, out, requests[: count + 40], len(b"".join(lines[:count])), rng.random() / 200)
        assert out.read_bytes().startswith(before[: before.rfind(b"\n") + 1])
        assert whole.startswith(out.read_bytes()) and out.read_bytes() != whole
    gen(*RESUME)
    assert out.read_bytes() == whole


def test_cut_at_any_byte(gen, out, server):
    whole = unbroken(gen, REQUESTS)
    first = whole.index(b"\n")
    edges = [0, 9, 30, first, first + 1, len(whole) - 1, len(whole)]
    for size in edges + random.Random(3).sample(range(len(whole)), 4):
        out.write_bytes(whole[:size])
        assert resume_counting(gen, server) == len(REQUESTS) - whole[:size].count(b"\n")
        assert out.read_bytes() == whole
    assert sorted(path.name for path in gen.folder.iterdir()) == ["in", "out"]


@pytest.mark.parametrize("edit", EDITS)
def test_killed_while_resuming_after_an_edit(gen, out, server, edit):
    rng = random.Random(edit)
    old = b"".join(unbroken(gen, REQUESTS).splitlines(keepends=True)[:45])
    whole = unbroken(gen, EDITS[edit])
    out.write_bytes(old + b'{"id":"batch_r')
    for count in sorted(rng.sample(range(8, len(EDITS[edit])), 3)):
        before = finished_lines(gen.folder)
        start = b"".join(whole.splitlines(keepends=True)[: count - 7])
        with gen.start("--batch", "-", "-o", "out", "--resume") as process:
            process.stdin.write(jsonl(EDITS[edit][:count]))
            wait_until(lambda: out.read_bytes().startswith(start))  # noqa: B023
        assert finished_lines(gen.folder) >= before
    wanted, before = set(whole.splitlines()), finished_lines(gen.folder)
    assert resume_counting(gen, server) == len(wanted - before)
    assert out.read_bytes() == whole
    assert finished_lines(gen.folder) == wanted | set(old.splitlines())
    assert (gen.folder / "out.superseded").exists() == (edit in ("edited", "shortened"))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_killed_while_results_were_being_set_aside(gen, out, server, share):
    old = unbroken(gen, REQUESTS)
    whole = unbroken(gen, REQUESTS[::-1])
    out.write_bytes(old)
    (gen.folder / "out.superseded").write_bytes(old[: int(len(old) * share)])
    assert resume_counting(gen, server) == 0
    assert out.read_bytes() == whole
    assert not (gen.folder / "out.superseded").exists()


def test_other_options_run_again_and_the_old_ones_find_their_results(gen, out, server):
    gen(*RESUME)
    first = out.read_bytes()
    assert resume_counting(gen, server, "--seed", 1) == len(REQUESTS)
    assert out.read_bytes() == gen("--batch", "in", "--seed", 1).stdout != first
    assert resume_counting(gen, server) == 0
    assert out.read_bytes() == first
    assert "60 of them by an earlier" in gen(*RESUME, "--max-batch-size", 3).stderr
    assert ", 0 of them by an earlier" in gen(*RESUME, "--kv-cache-dtype", "f32").stderr


def test_an_input_that_ends_early_leaves_the_further_results(gen, out):
    whole = unbroken(gen, REQUESTS)
    out.write_bytes(whole + b'{"id":')
    (gen.folder / "in").write_bytes(jsonl(REQUESTS[:10]))
    assert "keeps 50 more results" in gen(*RESUME).stderr
    assert out.read_bytes() == whole


def test_repeated_requests_keep_a_line_each(gen, out, server):
    out.write_bytes(unbroken(gen, REQUESTS[:3] * 2))
    whole = unbroken(gen, REQUESTS[2::-1] * 3)
    assert resume_counting(gen, server) == 0
    assert out.read_bytes() == whole


def test_results_that_an_editor_saved_are_kept(gen, out, server):
    results = parse(unbroken(gen, REQUESTS))
    saved = b"\xef\xbb\xbf" + jsonl(results[:50]).replace(b"\n", b"\r\n\r\n")
    out.write_bytes(saved)
    assert resume_counting(gen, server) == 10
    assert out.read_bytes().startswith(saved)
    assert [json.loads(line) for line in out.read_bytes().splitlines() if line] == results


def test_an_input_that_a_tool_rewrote_is_the_same_input(gen, out, server):
    whole = unbroken(gen, REQUESTS)
    out.write_bytes(whole)
    rewritten = [dict(sorted(one.items())) | {"temperature": 1.0} for one in REQUESTS]
    (gen.folder / "in").write_bytes(jsonl(rewritten))
    assert resume_counting(gen, server) == 0
    assert out.read_bytes() == whole


def test_failures_stay_until_they_are_retried(gen, out, server):
    whole = unbroken(gen, [*REQUESTS[:3], request(3, "?" * 100), *REQUESTS[4:]])
    gen(*RESUME, "--max-seq-len", 64, status=3)
    failed = out.read_bytes()
    assert b"context_length_exceeded" in failed
    assert "in: line 4: it failed in an earlier run; --retry" in gen(*RESUME, status=3).stderr
    assert out.read_bytes() == failed
    assert resume_counting(gen, server, "--retry-failed") == 1
    assert out.read_bytes() == whole
    assert not (gen.folder / "out.superseded").exists()


def test_a_failure_that_moves_names_its_new_line(gen, out, server):
    out.write_bytes(unbroken(gen, [REQUESTS[0], REFUSED, [], REQUESTS[1]], status=3))
    whole = unbroken(gen, [REQUESTS[1], REQUESTS[0], REFUSED, []], status=3)
    assert resume_counting(gen, server, status=3) == 0
    assert out.read_bytes() == whole
    assert b"line 3: " in whole and not (gen.folder / "out.superseded").exists()


def test_force_replaces_all_earlier_results(gen, out):
    whole = unbroken(gen, REQUESTS)
    out.write_bytes(whole * 2)
    (gen.folder / "out.superseded").write_bytes(whole)
    assert "--resume, or replace it with --force" in gen(*RESUME[:4], status=2).stderr
    gen("--batch", ".", "-o", "out", "--force", status=1)
    gen(*RESUME[:4], "--force", "-m", "./missing", status=1)
    assert out.read_bytes() == whole * 2
    gen(*RESUME[:4], "--force")
    assert out.read_bytes() == whole
    assert not (gen.folder / "out.superseded").exists()


@pytest.mark.parametrize("flag", ["--resume", "--force"])
def test_out_is_never_the_input(gen, out, flag):
    out.symlink_to("in")
    assert "'out' is the input too" in gen(*RESUME[:4], flag, status=2).stderr
    with out.open("rb") as stdin:
        gen("--batch", "-", "-o", "in", flag, input=None, stdin=stdin, status=2)
    assert out.read_bytes() == jsonl(REQUESTS)


OTHER_FILES = {
    "text": b"my notes\nand more",
    "unended": b"my notes",
    "binary": b"\0\0\0\x18ftypmp42",
    "spaced": b"\n" * 100 + b"my notes",
    "requests": b'{"custom_id":"batch_req_1","prompt":"?"}\n',
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_some_other_file_is_left_alone(gen, out, kind):
    out.write_bytes(OTHER_FILES[kind])
    assert "'out' is not the output of met-gen" in gen(*RESUME, status=1).stderr
    assert out.read_bytes() == OTHER_FILES[kind]


def test_two_runs_never_share_one_out(gen, out):
    with gen.start("--batch", "-", "-o", "out") as first:
        first.stdin.write(jsonl([REQUESTS[0], ENDLESS]))
        written = wait_until(lambda: out.exists() and out.read_bytes())
        for flag in ["--resume", "--force"]:
            assert "another run is writing 'out'" in gen(*RESUME[:4], flag, status=1).stderr
        assert out.read_bytes() == written


def test_an_out_that_appears_during_start_up_is_left_alone(gen, out, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        with gen.start(*RESUME[:4], "--server", server.url) as process:
            fds = Path(f"/proc/{process.pid}/fd")
            wait_until(lambda: len(list(fds.iterdir())) > 4)  # past its checks, it opens sockets
            out.write_bytes(b"another run's\n")
            server.process.send_signal(signal.SIGCONT)
            assert b"'out' exists" in process.stderr.read()
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert out.read_bytes() == b"another run's\n"


def resume_on_a_full_disk(gen, size):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return gen(*RESUME, status=1, preexec_fn=limit).stderr


def test_a_full_disk_loses_nothing(gen, out, server):
    whole = unbroken(gen, REQUESTS)
    assert "cannot write 'out': File too large" in resume_on_a_full_disk(gen, 10000)
    assert out.read_bytes() == whole[:10000]
    reversed_whole = unbroken(gen, REQUESTS[::-1])
    assert "'out.superseded': File too large" in resume_on_a_full_disk(gen, 5000)
    assert out.read_bytes() == whole[:10000]
    assert resume_counting(gen, server) == len(REQUESTS) - whole[:10000].count(b"\n")
    assert out.read_bytes() == reversed_whole


def test_an_edited_template_runs_everything_again(gen, out):
    line = jsonl([{"messages": [{"role": "user", "content": "hi"}]}])
    for template, answer in [("Y", "es€!"), ("e", "s€!")]:
        (gen.folder / "template").write_text(template)
        gen("--batch", "-", "-o", out, "--resume", "--chat-template", "template", input=line)
        [result] = parse(out.read_bytes())
        assert result["response"]["body"]["choices"][0]["message"]["content"] == answer


def test_a_line_that_timed_out_can_be_retried(gen, out):
    flags, line = ["--batch", "-", "-o", out, "--resume"], jsonl([{**ENDLESS, "timeout": 1e-9}])
    logs = [gen(*flags, *more, input=line).stderr for more in ([], [], ["--retry-failed"])]
    assert ["timed out" in log for log in logs] == [True, False, True]
    assert len(parse(out.read_bytes())) == 1
