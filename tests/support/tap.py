"""A pytest plugin that prints TAP, for tests/run to count."""

import itertools
import os

numbers = itertools.count(1)
stdout = os.dup(1)  # before pytest captures it


def say(line):
    os.write(stdout, f"{line}\n".encode(errors="replace"))


def pytest_runtest_logreport(report):
    if report.failed:
        say(f"not ok {next(numbers)} - {report.nodeid}")
        for line in f"{report.longreprtext}\n{getattr(report, 'capstderr', '')}".splitlines():
            say(f"# {line}")
    elif report.skipped:
        say(f"ok {next(numbers)} - {report.nodeid} # SKIP {report.longrepr[2]}")
    elif getattr(report, "when", None) == "call":
        say(f"ok {next(numbers)} - {report.nodeid}")


pytest_collectreport = pytest_runtest_logreport
