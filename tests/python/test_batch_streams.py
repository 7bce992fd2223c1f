"""met-gen --lines and --batch over time: as a coprocess, on a terminal, and in flat memory."""

import os
import pty
import re
import signal

import pytest
from support.gen import ENDLESS, PATIENCE, Gen, jsonl, numbered_requests, parse, read_line
from support.server import wait_until

SHORT = {"prompt": "1"}


@pytest.fixture
def gen(build, tmp_path):
    return Gen(build, tmp_path)


def test_lines_is_a_coprocess(gen):
    with gen.start("--lines", "--raw") as process:
        for line, answer in [
            (b"1\n", "€!\n"),
            (b"\n", "\n"),
            (b"\xff\n", "\n"),
            (b"Y\n", "es€!\n"),
        ]:
            process.stdin.write(line)
            assert read_line(process.stdout).decode() == answer
        process.stdin.write(b"1\nY")
        assert read_line(process.stdout).decode() == "€!\n"
        assert process.communicate(b"e", PATIENCE)[0].decode() == "s€!\n"
        assert process.returncode == 3


def test_batch_is_a_coprocess(gen):
    with gen.start("--batch", "-") as process:
        for name in "abc":
            process.stdin.write(jsonl([SHORT | {"custom_id": name}]))
            assert parse(read_line(process.stdout))[0]["custom_id"] == name
        assert process.communicate(timeout=PATIENCE)[0] == b""
        assert process.returncode == 0


@pytest.mark.parametrize("pending", [[], [ENDLESS], [ENDLESS] + [SHORT] * 1000], ids=len)
def test_a_closed_stdout_ends_it_quietly_whatever_it_waits_for(gen, pending):
    with gen.start("-q", "--batch", "-", "--concurrency", 2) as process:
        process.stdin.write(jsonl([SHORT, *pending]))
        read_line(process.stdout)
        process.stdout.close()
        assert process.wait(PATIENCE) == -signal.SIGPIPE
        assert process.stderr.read() == b""


@pytest.fixture
def stuck(tmp_path):
    """Flags for a run that does half of its lines, and never the rest."""
    (tmp_path / "in").write_bytes(jsonl([SHORT, [], ENDLESS, SHORT]) + b"\n\n")
    return ["--batch", "in", "-o", "out", "--threads", 1]


def test_progress_is_plain_lines_off_a_terminal(gen, stuck):
    with gen.start(*stuck) as process:
        while b"answering" not in (line := read_line(process.stderr)):
            assert line
    assert re.fullmatch(
        rb"met-gen: answering in: \d+% of 4 lines, [\d.]+ lines/s.*, \d+ tokens/s, \d failed\n",
        line,
    )


def test_progress_is_a_bar_on_a_terminal(gen, stuck):
    master, terminal = pty.openpty()
    shown = bytearray()

    def has_bar():
        shown.extend(os.read(master, 4096))
        return re.search(rb"\r[^\n]*50% of 4 lines[^\n]* left[^\n]*1 failed\x1b\[K", shown)

    with gen.start(*stuck, stderr=terminal, env={"TERM": "xterm"}):
        os.close(terminal)
        wait_until(has_bar)
    os.close(master)
    assert b"met-gen: error: in: line 2: " in shown


@pytest.mark.skipif("MET_TEST_SANITIZED" in os.environ, reason="sanitizers hold freed memory back")
def test_memory_does_not_grow_with_the_input(gen):
    peaks = []
    for count in [2000, 10000]:
        (gen.folder / "in").write_bytes(numbered_requests(count))
        flags = ["--batch", "in", "-o", f"out{count}", "--resume", "--max-batch-size", 4]
        peaks.append([gen.peak_memory(*flags, "--threads", 1) for _ in ["fresh", "resumed"]])
        assert (gen.folder / f"out{count}").read_bytes().count(b'"status_code":200') == count
    for short, long in zip(*peaks, strict=True):
        assert long - short < 1 << 20
