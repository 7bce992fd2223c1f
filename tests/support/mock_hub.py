"""A Hugging Face hub on the loopback interface, with faults on demand.

As a script, `mock_hub.py FOLDER [REPO]` serves FOLDER as REPO (default org/model) and prints its
port; point HF_ENDPOINT at http://127.0.0.1:PORT.
"""

import hashlib
import json
import re
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    foreign: bool  # whether it came to the file server, which is another origin than the hub


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    sent: int | None = None  # send only this many bytes of the body ...
    until: threading.Event | None = None  # ... and the rest after this event, or else never


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(path):
    return path.endswith((".safetensors", ".bin"))


def blob_name(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_hash(data)


def json_reply(value, headers=None):
    return Reply(200, json.dumps(value).encode(), headers or {})


def refusal(status, code):
    return Reply(status, b'{"error": "refused"}', {"X-Error-Code": code})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = hub.answer(Request(self.command, self.path, headers, self.server is hub.foreign))
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(reply.body[: reply.sent])
        if reply.until and reply.until.wait(60):
            self.wfile.write(reply.body[reply.sent :])
        elif reply.sent is not None:
            self.close_connection = True

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients hang up on faults
            super().handle_error(request, client_address)


class MockHub:
    """Serves `files`, a dict of path to bytes, as one commit of `repo`, inside a `with` block."""

    def __init__(self, files, repo="org/model"):
        self.files = files
        self.repo = repo
        self.commit = git_hash(repr(self.entries()).encode())
        self.revisions = {"main", self.commit}
        self.page_size = 1000
        self.token = None  # if set, the repository is gated and this opens it
        self.requests = []
        self.faults = []
        self.lock = threading.Lock()
        self.home, self.foreign = Server(self), Server(self)
        self.url = self.home.url

    def __enter__(self):
        for server in (self.home, self.foreign):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        for server in (self.home, self.foreign):
            server.shutdown()
            server.server_close()

    def fault(self, pattern, change, times=1):
        """The next `times` requests whose path matches get `change(reply)` for their reply."""
        self.faults += [(pattern, change)] * times

    def requests_for(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.path)]

    def entries(self):
        listing = []
        for path, data in sorted(self.files.items()):
            entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
            if is_large(path):
                entry["lfs"] = {"oid": blob_name(path, data), "size": len(data), "pointerSize": 134}
            listing.append(entry)
        return listing

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            fault = next((f for f in self.faults if re.search(f[0], request.path)), None)
            if fault:
                self.faults.remove(fault)
        reply = self.route(request)
        return fault[1](reply) if fault else reply

    def route(self, request):
        url = urlsplit(request.path)
        if request.foreign:
            return self.contents(request, unquote(url.path.removeprefix("/cdn/")))
        repo = re.escape(self.repo)
        match = re.fullmatch(
            rf"/(?:api/models/{repo}(?:/(revision|tree)/([^/]+))?|{repo}/resolve/([^/]+)/(.+))",
            url.path,
        )
        if not match:
            return refusal(401, "RepoNotFound")
        if unquote(match[2] or match[3] or "main") not in self.revisions:
            return refusal(404, "RevisionNotFound")
        if match[4]:
            return self.resolve(request, unquote(match[4]))
        if match[1] == "tree":
            return self.page(url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        siblings = [{"rfilename": path} for path in self.files]
        return json_reply({"id": self.repo, "sha": self.commit, "siblings": siblings})

    def page(self, path, start):
        entries, end = self.entries(), start + self.page_size
        link = f'<{self.url}{path}?recursive=true&cursor={end}>; rel="next"'
        return json_reply(entries[start:end], {"Link": link} if end < len(entries) else {})

    def resolve(self, request, path):
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return refusal(401, "GatedRepo")
        if path not in self.files:
            reply = refusal(404, "EntryNotFound")
        elif is_large(path):
            headers = {
                "Location": f"{self.foreign.url}/cdn/{quote(path)}?signature=secret",
                "X-Linked-Etag": f'"{blob_name(path, self.files[path])}"',
                "X-Linked-Size": len(self.files[path]),
            }
            reply = Reply(302, b"Found. Redirecting", headers)
        else:
            reply = self.contents(request, path)
        reply.headers["X-Repo-Commit"] = self.commit
        return reply

    def contents(self, request, path):
        if path not in self.files:
            return Reply(404)
        data = self.files[path]
        headers = {"ETag": f'"{blob_name(path, data)}"'}
        if "range" not in request.headers:
            return Reply(200, data, headers)
        start = int(re.match(r"bytes=(\d+)-", request.headers["range"])[1])
        if start >= len(data):
            return Reply(416)
        headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return Reply(206, data[start:], headers)


def main():
    folder = Path(sys.argv[1])
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    with MockHub(files, *sys.argv[2:3]) as hub:
        print(hub.home.server_port, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
