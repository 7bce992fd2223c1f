"""Hub downloads and the cache, against a loopback hub with faults."""

import fcntl
import json
import os
import pty
import re
import shutil
import ssl
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
from support import mock_hub
from support.mock_hub import MockHub, Reply, blob_name, json_reply
from support.store_driver import LOADED, MODEL, Store

ID = "org/model"
FILES = {**MODEL, "README.md": b"# model\n", "sub dir/é+#.txt": b"nested", "empty": b""}
WEIGHTS = MODEL["model.safetensors"]
CONFIG = MODEL["config.json"]
BLOB = blob_name("model.safetensors", WEIGHTS)
CDN = "^/cdn/"


@pytest.fixture
def hub():
    with MockHub(dict(FILES)) as server:
        yield server


@pytest.fixture
def store(build, tmp_path, hub):
    driver = Store(build, tmp_path)
    driver.env |= {"HF_ENDPOINT": hub.url + "/", "HF_HUB_OFFLINE": "0"}
    return driver


@pytest.fixture
def repo(tmp_path):
    return tmp_path / ".cache/huggingface/hub/models--org--model"


def blobs(repo):
    return sorted(path.name for path in repo.glob("blobs/*"))


def ranges(hub):
    return [request.headers.get("range") for request in hub.requests_for(CDN)]


def cut(after, until=None):
    return lambda reply: replace(reply, sent=after, until=until)


def leave_partial(repo, data):
    (repo / "blobs").mkdir(parents=True)
    (repo / f"blobs/{BLOB}.incomplete").write_bytes(data)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_downloads_only_what_is_asked_for_into_the_standard_layout(store, hub, repo):
    assert store.run("load", ID) == (0, LOADED, "")
    assert blobs(repo) == [BLOB]
    assert (repo / "refs/main").read_text() == hub.commit
    assert os.readlink(repo / f"snapshots/{hub.commit}/model.safetensors") == f"../../blobs/{BLOB}"
    listing = json.loads((repo / f"trees/{hub.commit}.json").read_text())
    assert listing["files"].keys() == FILES.keys()


def test_odd_names_and_empty_files(store):
    assert store.output("cat", ID, "sub dir/é+#.txt", "empty", "nothing") == b"nested(absent)\n"


def test_a_cached_model_starts_without_the_hub(store, hub):
    arguments = ("cat", ID, "config.json", "MODEL.toml")
    first = store.output(*arguments)
    hub.requests.clear()
    assert store.output(*arguments) == first
    assert hub.requests == []
    hub.stop()
    assert store.run(*arguments) == (0, first, "")


@pytest.fixture
def unlisted(hub, repo):
    """A cache as hf_hub_download leaves it, with no listing."""
    for name, data in {
        "refs/main": hub.commit.encode(),
        f"snapshots/{hub.commit}/config.json": CONFIG,
        f".no_exist/{hub.commit}/absent.json": b"",
    }.items():
        (repo / name).parent.mkdir(parents=True)
        (repo / name).write_bytes(data)


@pytest.mark.usefixtures("unlisted")
def test_a_cache_with_no_listing_asks_only_about_unknown_files(store, hub):
    assert store.output("cat", ID, "config.json", "absent.json") == CONFIG + b"(absent)\n"
    assert hub.requests == []
    assert store.output("load", ID) == LOADED


@pytest.mark.usefixtures("unlisted")
def test_a_cache_with_no_listing_works_when_the_hub_is_gone(store, hub):
    hub.stop()
    status, out, err = store.run("cat", ID, "MODEL.toml", "other", "config.json")
    assert (status, out) == (0, b"(absent)\n" * 2 + CONFIG)
    assert err.count("\n") == 1 and "using only the files in the hub cache" in err


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_mode_makes_no_request(store, hub, variable):
    store.output("cat", ID, "config.json")
    hub.requests.clear()
    store.env |= {"HF_HUB_OFFLINE": "", variable: "Yes"}
    assert store.output("cat", ID, "config.json") == CONFIG
    assert "offline mode" in store.error("load", ID)
    assert "offline mode" in store.error("load", "org/other")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "h", "HUGGINGFACE_HUB_CACHE": "old"}, "old"),
        ({"HUGGINGFACE_HUB_CACHE": "old", "HF_HUB_CACHE": "new"}, "new"),
    ],
)
def test_cache_location(store, tmp_path, settings, folder):
    store.env |= settings
    store.output("cat", ID, "config.json")
    assert (tmp_path / folder / "models--org--model/refs/main").exists()


def test_revisions(store, hub, repo):
    hub.revisions.add("refs/pr/1")
    assert store.output("load", f"{ID}@{hub.commit}") == LOADED
    assert not hub.requests_for("/revision/") and not (repo / "refs").exists()
    assert store.output("load", f"{ID}@refs/pr/1") == LOADED
    assert (repo / "refs/refs/pr/1").read_text() == hub.commit
    assert "no such revision" in store.error("load", f"{ID}@v9")


@pytest.mark.parametrize("name", ["./a/b", "a/b/c", "gpt2", "a/b@../x", "a--b/c", "../b", "a/b@"])
def test_a_missing_path_that_is_no_hub_id_asks_nobody(store, hub, name):
    assert f"'{name}' does not exist" in store.error("load", name)
    assert hub.requests == []


def test_a_mistyped_path_that_looks_like_an_id(store, tmp_path):
    line = store.error("load", "models/qwen")
    assert "'models/qwen' is no local path" in line and "check the spelling" in line
    assert list(tmp_path.iterdir()) == []


def test_a_local_directory_wins(store, hub, tmp_path):
    (tmp_path / ID).mkdir(parents=True)
    assert store.output("cat", ID, "config.json") == b"(absent)\n"
    assert hub.requests == []


def test_no_network(store, hub):
    hub.stop()
    assert hub.url in store.error("load", ID)


def test_pickled_weights_are_not_downloaded(store, hub):
    hub.files["pytorch_model.bin"] = hub.files.pop("model.safetensors")
    assert "pickled" in store.error("load", ID)
    assert not hub.requests_for("/resolve/")


def test_paging(store, hub):
    hub.page_size = 2
    assert store.output("cat", ID, "sub dir/é+#.txt") == b"nested"
    assert len(hub.requests_for("/tree/")) == 3


def test_cut_transfers_resume_for_as_long_as_they_advance(store, hub):
    hub.fault(CDN, cut(1000), times=6)
    assert store.output("load", ID) == LOADED
    assert ranges(hub) == [None] + [f"bytes={n}000-" for n in range(1, 7)]


def test_a_cut_listing_starts_over(store, hub):
    hub.fault("/tree/", cut(50))
    assert store.output("load", ID) == LOADED
    assert [r.headers.get("range") for r in hub.requests_for("/tree/")] == [None, None]


def test_a_stalled_transfer_times_out_and_resumes(store, hub):
    store.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    hub.fault(CDN, cut(1, until=threading.Event()))
    assert store.output("load", ID) == LOADED
    assert ranges(hub) == [None, "bytes=1-"]


def test_a_killed_download_resumes_in_the_next_run(store, hub, repo):
    hub.fault(CDN, cut(200_000, until=threading.Event()))
    partial = repo / f"blobs/{BLOB}.incomplete"
    with store.start("load", ID) as process:
        wait_for(lambda: partial.exists() and partial.stat().st_size == 200_000)
        process.kill()
    assert not list(repo.glob("snapshots/*/*"))
    assert store.output("load", ID) == LOADED
    assert ranges(hub) == [None, "bytes=200000-"] and blobs(repo) == [BLOB]


@pytest.mark.parametrize(
    ("partial", "expected"),
    [(b"wrong", ["bytes=5-", None]), (WEIGHTS + b"x", [None]), (WEIGHTS, [])],
    ids=["damaged", "too long", "whole"],
)
def test_what_an_earlier_run_left_is_checked(store, hub, repo, partial, expected):
    leave_partial(repo, partial)
    assert store.output("load", ID) == LOADED
    assert ranges(hub) == expected


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (Reply(200, WEIGHTS), 1),
        (Reply(206, WEIGHTS[7:], {"Content-Range": "bytes 7-"}), 2),
        (Reply(416), 2),
    ],
    ids=["whole file", "other range", "refusal"],
)
def test_a_range_that_is_not_honoured(store, hub, repo, reply, requests):
    leave_partial(repo, WEIGHTS[:1000])
    hub.fault(CDN, lambda _: reply)
    assert store.output("load", ID) == LOADED
    assert ranges(hub) == ["bytes=1000-", None][:requests]


@pytest.mark.parametrize(("name", "pattern"), [("model.safetensors", CDN), ("config.json", "json")])
def test_a_wrong_hash_leaves_nothing(store, hub, repo, name, pattern):
    hub.fault(pattern, lambda reply: replace(reply, body=reply.body[::-1]))
    line = store.error("cat", ID, name)
    assert name in line and "does not have the hash" in line
    assert blobs(repo) == [] and not list(repo.glob("snapshots/*/*"))


def test_a_body_longer_than_listed_is_refused(store, hub):
    hub.fault(CDN, lambda reply: replace(reply, body=reply.body * 2))
    assert "more bytes than expected" in store.error("load", ID)


def test_server_errors_are_retried_a_few_times(store, hub, repo):
    hub.fault(CDN, cut(1000))
    hub.fault(CDN, lambda _: Reply(503), times=4)
    line = store.error("load", ID)
    assert "503" in line and "secret" not in line
    assert blobs(repo) == [f"{BLOB}.incomplete"]


@pytest.mark.parametrize("header", [{"RateLimit": '"api";r=0;t=1'}, {"Retry-After": "1"}])
def test_rate_limits_are_waited_out(store, hub, header):
    hub.fault("/revision/", lambda _: Reply(429, headers=header))
    start = time.monotonic()
    status, out, err = store.run("load", ID)
    assert time.monotonic() - start >= 1
    assert (status, out) == (0, LOADED) and "trying again in 1 s" in err


def test_an_absurd_wait_is_not_waited_out(store, hub):
    hub.fault("/revision/", lambda _: Reply(429, headers={"Retry-After": "86400"}))
    assert "HF_TOKEN" in store.error("load", ID)


@pytest.mark.parametrize(
    "place", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HOME"]
)
def test_the_token_goes_to_the_hub_and_nowhere_else(store, hub, tmp_path, place):
    hub.token = "hf_abc"
    (tmp_path / "token").write_text("hf_abc\r\n" if place in ("HF_TOKEN_PATH", "HF_HOME") else "x")
    store.env[place] = {"HF_TOKEN_PATH": "token", "HF_HOME": "."}.get(place, " hf_abc ")
    assert store.output("load", ID) == LOADED
    seen = {(request.foreign, request.headers.get("authorization")) for request in hub.requests}
    assert seen == {(False, "Bearer hf_abc"), (True, None)}


def test_the_token_follows_a_redirect_within_the_hub(store, hub):
    hub.token = store.env["HF_TOKEN"] = "hf_abc"
    moved = f"/{ID}/resolve/main/config.json"
    hub.fault("/resolve/", lambda _: Reply(307, b"moved", {"Location": moved}))
    assert store.output("cat", ID, "config.json") == CONFIG


def test_the_token_does_not_follow_a_foreign_page_link(store, hub):
    store.env["HF_TOKEN"] = "hf_abc"
    link = {"Link": f'<{hub.url}/first>; rel="prev", <{hub.foreign.url}/cdn/page>; rel="next"'}
    hub.fault("/tree/", lambda _: json_reply([], link))
    hub.fault("/cdn/page", lambda _: json_reply(hub.entries()))
    assert store.output("load", ID) == LOADED
    assert "authorization" not in hub.requests_for("/cdn/page")[0].headers


@pytest.mark.parametrize(("token", "words"), [("hf_wrong", "gated"), ("hf_a\nX: y", "control")])
def test_a_bad_token_is_not_printed(store, hub, repo, token, words):
    hub.token = "hf_abc"
    store.env["HF_TOKEN"] = token
    line = store.error("load", ID)
    assert words in line and "HF_TOKEN" in line and "hf_" not in line
    assert blobs(repo) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"path": "../../escape"}, "invalid path"),
        ({"path": "/escape"}, "invalid path"),
        ({"oid": "../" * 13 + "x"}, "invalid path"),
        ({"size": -1}, "invalid path"),
        ({"lfs": {"oid": "a" * 40, "size": 1}}, "invalid path"),
        ({"lfs": {"oid": "*" * 64, "size": 1}}, "gated"),
    ],
)
def test_a_bad_listing_writes_nothing(store, hub, tmp_path, change, words):
    hub.fault("/tree/", lambda _: json_reply([hub.entries()[0] | change]))
    assert words in store.error("load", ID)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (json_reply({"sha": "../" * 13 + "x"}), "no valid commit"),
        (Reply(200, b"<html>sign in to the network</html>"), "makes no sense"),
        (Reply(302, headers={"Location": "file:///dev/null"}), "invalid or insecure"),
        (Reply(302, headers={"Location": "/revision/again"}), "too many times"),
    ],
)
def test_bad_replies(store, hub, reply, words):
    hub.fault("/revision/", lambda _: reply, times=20)
    assert words in store.error("load", ID)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_https_needs_a_trusted_certificate_and_is_never_left(store, hub, tmp_path, variable):
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem"
        " -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    hub.home.socket = context.wrap_socket(hub.home.socket, server_side=True)
    store.env["HF_ENDPOINT"] = hub.url.replace("http:", "https:")
    assert "certificate" in store.error("load", ID)
    store.env[variable] = "cert.pem"
    assert store.output("cat", ID, "config.json") == CONFIG
    assert "insecure address" in store.error("load", ID)
    assert ranges(hub) == []


def test_a_damaged_cache_is_repaired(store, hub, repo):
    store.output("load", ID)
    (repo / "blobs" / BLOB).unlink()
    (repo / "refs/main").write_text("../..")
    (repo / f"trees/{hub.commit}.json").write_text("{")
    assert store.output("load", ID) == LOADED
    assert (repo / "refs/main").read_text() == hub.commit


def test_concurrent_runs_download_once(store, hub):
    release = threading.Event()
    hub.fault(CDN, cut(1000, until=release))
    first = store.start("load", ID)
    wait_for(lambda: ranges(hub))
    second = store.start("load", ID)
    assert b"waiting for another process" in second.stderr.readline()
    release.set()
    assert [process.communicate()[0] for process in (first, second)] == [LOADED] * 2
    assert ranges(hub) == [None]


def test_the_lock_is_the_one_that_other_clients_take(store, repo):
    path = repo.parent / f".locks/{repo.name}/{BLOB}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = store.start("load", ID)
        assert b"waiting" in process.stderr.readline() and blobs(repo) == []
    assert process.communicate()[0] == LOADED


def test_a_full_disk_leaves_no_partial_file(store, repo):
    assert "HF_HUB_CACHE" in store.error("load", ID, disk=100_000)
    assert blobs(repo) == []
    assert store.output("load", ID) == LOADED


def test_a_file_larger_than_the_disk_is_not_begun(store, hub, repo):
    entries = [entry | {"lfs": {"oid": BLOB, "size": 2**60}} for entry in hub.entries()]
    hub.fault("/tree/", lambda _: json_reply(entries))
    assert "has room for" in store.error("load", ID)
    assert blobs(repo) == [] and not hub.requests_for("/resolve/")


def slow_down(hub):
    """Holds the weights back for longer than progress stays quiet."""

    def change(reply):
        release = threading.Event()
        threading.Timer(1.2, release.set).start()
        return replace(reply, sent=1000, until=release)

    hub.fault(CDN, change)


def test_progress_is_plain_lines_in_a_pipe(store, hub):
    slow_down(hub)
    line = r"store: downloading model.safetensors: \d+% of 600.1 kB, [\d.]+ kB/s(, [\d:]+ left)?\n"
    assert re.fullmatch(line, store.run("load", ID)[2])


def test_progress_is_a_bar_on_a_terminal(store, hub):
    slow_down(hub)
    screen, terminal = pty.openpty()
    assert store.start("load", ID, stderr=terminal).communicate()[0] == LOADED
    os.close(terminal)
    with open(screen, "rb", buffering=0) as reader:
        shown = reader.read(65536).decode()
    assert re.fullmatch(r"(\rdownloading .* \[[# ]{20}\] \d+% .*\x1b\[K)+\r\x1b\[K", shown)


def test_the_mock_runs_as_a_script(store, tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/config.json").write_bytes(CONFIG)
    command = [sys.executable, mock_hub.__file__, tmp_path / "served", "a/b"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            store.env["HF_ENDPOINT"] = f"http://127.0.0.1:{int(server.stdout.readline())}"
            assert store.output("cat", "a/b", "config.json") == CONFIG
        finally:
            server.kill()
