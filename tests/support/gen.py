"""met-gen for the tests of its many-request modes."""

import json
import os
import select
import subprocess
from contextlib import contextmanager

from support.server import clean_environment

EPOCH = {"SOURCE_DATE_EPOCH": "1000"}
PATIENCE = 300  # seconds; only a hang takes this long
ENDLESS = {"prompt": ".", "max_tokens": 1 << 20}  # on the scripted model


def jsonl(items):
    return "".join(f"{json.dumps(item)}\n" for item in items).encode()


def numbered_requests(count):
    """For the scripted model. Each prompt fills a cache page that no other has."""
    return jsonl({"prompt": f"{i:<33}?", "max_tokens": 2} for i in range(count))


def parse(data):
    return [json.loads(line) for line in data.splitlines()]


def read_line(stream):
    assert select.select([stream], [], [], PATIENCE)[0], "no answer came"
    return stream.readline()


class Gen:
    """Runs in `folder`, with a fixed clock, and with `model` unless the flags choose otherwise."""

    def __init__(self, build, folder, model="scripted"):
        self.build, self.folder = build, folder
        self.model = build / "tests/tiny" / model

    def options(self, flags, env=None, wrapper=()):
        return dict(
            args=[*wrapper, self.build / "bin/met-gen", *map(str, flags)],
            env=clean_environment(**EPOCH, MET_MODEL=os.fspath(self.model)) | (env or {}),
            cwd=self.folder,
        )

    def __call__(self, *flags, input=b"", status=0, env=None, wrapper=(), **options):
        """Checks the exit status. In the result, stdout is bytes and stderr is text."""
        options |= self.options(flags, env, wrapper)
        done = subprocess.run(input=input, capture_output=True, timeout=PATIENCE, **options)
        done.stderr = done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    def peak_memory(self, *flags):
        """In bytes. A child's peak starts at its parent's size, so a small parent measures it."""
        return int(self("-q", *flags, wrapper=["time", "-f", "%M"]).stderr) << 10

    @contextmanager
    def start(self, *flags, env=None, **options):
        """Gives the process, with unbuffered pipes. It is killed if it outlives the context."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(bufsize=0, **self.options(flags, env), **pipes | options) as process:
            try:
                yield process
            finally:
                process.kill()
