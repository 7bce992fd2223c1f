"""A met-serve for tests, on a free loopback port."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time


def clean_environment(**extra):
    """Nothing of the user's may choose a model, a server or a token."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MET_", "METRALE_"))}
    kept.pop("SOURCE_DATE_EPOCH", None)
    return {**kept, **extra}


def wait_until(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


class Server:
    """As a context, it is ready on entry. It must exit cleanly, with no sanitizer report."""

    def __init__(self, build, model, *flags, env=None):
        command = [build / "bin/met-serve", model, "--port", "0", *map(str, flags)]
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command, stderr=self.stderr, env=clean_environment(**(env or {}))
        )

    def __enter__(self):
        def announced():
            assert self.process.poll() is None, self.log()
            return re.search(r"serving .* on (http://.*:(\d+))\n", self.log())

        try:
            found = wait_until(announced, 300)
        except BaseException:
            self.process.kill()
            raise
        self.url, self.port = found[1], int(found[2])
        return self

    def __exit__(self, failure, *_):
        self.process.terminate()
        try:
            status = self.process.wait(5 if failure else 120)
        finally:
            self.process.kill()
        assert failure or status == 0, self.log()
        self.stderr.close()

    def log(self):
        return os.pread(self.stderr.fileno(), 1 << 26, 0).decode()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def call(self, path, body=None, headers=None, method=None):
        """Returns the response, whose body is in `data`. A body of bytes is sent as it is."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = self.connect()
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        response.data = response.read()
        connection.close()
        return response

    def json(self, path, body=None):
        response = self.call(path, body)
        assert response.status == 200, response.data
        return json.loads(response.data)

    def metric(self, name):
        """The sum over all labels."""
        text = self.call("/metrics").data.decode()
        values = re.findall(rf"^met_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)
        assert values, name
        return sum(map(float, values))
