"""The store against huggingface_hub and safetensors: each client reads the other's cache."""

import os

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from support.mock_hub import MockHub
from support.store_driver import LOADED, MODEL, Store

ID = "org/model"
REAL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def hub():
    with MockHub({**MODEL, "nested/notes.txt": b"notes"}) as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def store(build, tmp_path, cache, hub):
    driver = Store(build, tmp_path)
    driver.env |= {"HF_HUB_CACHE": str(cache), "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
    return driver


def test_huggingface_hub_uses_our_downloads(store, hub, cache):
    store.output("cat", ID, *hub.files)
    hub.requests.clear()
    folder = huggingface_hub.snapshot_download(ID, cache_dir=cache, local_files_only=True)
    for name, data in hub.files.items():
        with open(os.path.join(folder, name), "rb") as file:
            assert file.read() == data
    huggingface_hub.snapshot_download(ID, cache_dir=cache, endpoint=hub.url, token=False)
    assert [r for r in hub.requests_for("/resolve/|/cdn/") if r.method == "GET"] == []
    scan = huggingface_hub.scan_cache_dir(cache)
    assert scan.warnings == [] and [repo.nb_files for repo in scan.repos] == [len(hub.files)]


def test_we_use_its_snapshot(store, hub, cache):
    huggingface_hub.snapshot_download(ID, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert store.output("load", ID) == LOADED
    assert hub.requests == []
    hub.stop()
    assert store.output("cat", ID, "MODEL.toml", "nested/notes.txt") == b"(absent)\nnotes"


def test_we_use_its_single_files_and_absences(store, hub, cache):
    options = {"cache_dir": cache, "endpoint": hub.url, "token": False}
    huggingface_hub.hf_hub_download(ID, "config.json", **options)
    with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
        huggingface_hub.hf_hub_download(ID, "absent", **options)
    hub.requests.clear()
    assert store.output("cat", ID, "absent", "config.json") == b"(absent)\n" + MODEL["config.json"]
    assert hub.requests == []


def test_the_real_hub(store, cache, tmp_path):
    store.env = {**os.environ, "HF_HUB_CACHE": str(cache)}
    ours = store.output("cat", REAL_ID, "tokenizer.json")
    theirs = huggingface_hub.hf_hub_download(REAL_ID, "tokenizer.json", cache_dir=tmp_path / "own")
    shared = huggingface_hub.try_to_load_from_cache(REAL_ID, "tokenizer.json", cache_dir=cache)
    with open(theirs, "rb") as file:
        assert ours == file.read()
    assert os.readlink(shared) == os.readlink(theirs)


@pytest.mark.parametrize("loader", ["fast", "mmap"])
def test_files_that_safetensors_wrote(store, tmp_path, loader):
    random = np.random.default_rng(0)
    kinds = {
        "F32": ("f4", (701, 1003)),
        "F16": ("f2", (3,)),
        "I64": ("i8", ()),
        "U8": ("u1", (0, 2)),
    }
    arrays = {
        name: np.asarray(random.random(shape) * 200).astype(dtype)
        for name, (dtype, shape) in kinds.items()
    }
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors", {"format": "pt"})
    expected = {f"{name} {name} {list(a.shape)} {sum(a.tobytes())}" for name, a in arrays.items()}
    assert set(store.output("load", tmp_path, loader).decode().splitlines()) == expected
