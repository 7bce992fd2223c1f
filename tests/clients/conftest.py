import pytest
from support.server import Server


@pytest.fixture(scope="session")
def model():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def server(build, model):
    with Server(build, model, "--kv-cache-dtype", "f32") as server:
        yield server
