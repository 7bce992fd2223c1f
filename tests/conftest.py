import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build():
    """The build folder under test."""
    return Path(os.environ.get("MET_TEST_BUILD", "build")).resolve()
