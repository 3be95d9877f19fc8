"""Each test gets a folder, a home and an environment of its own, with no model unless it asks for one."""

import os

import postgres_server
import pytest
from hypothesis import HealthCheck, settings
from support import need

from node_engine.core.secrets import SHARED
from node_engine.store import open_store

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

MODEL = {name: value for name, value in os.environ.items() if name.startswith("OPENAI_")}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    before = os.environ.copy()
    for name in before:
        if name.startswith(("OPENAI_", "AZURE", "OTEL_", "PF_")) or name in ("NODE_ENGINE_STORE", "NODE_ENGINE_TOKEN"):
            del os.environ[name]
    os.environ["NODE_ENGINE_HOME"] = str(tmp_path / ".home")
    monkeypatch.chdir(tmp_path)
    yield
    SHARED.__init__()  # or one test's keys would be masked in the next
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def model(isolated):
    """The real chat and embedding models that .ci/with_model.sh starts."""
    need("OPENAI_EMBEDDING_BASE_URL" in MODEL, "no model is running: use .ci/with_model.sh")
    os.environ.update(MODEL)


@pytest.fixture(scope="session")
def postgres():
    with postgres_server.running() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """Every test that takes this, or `store`, runs against both."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'store' / 'runs.db'}"
    else:
        with request.getfixturevalue("postgres").database() as url:
            yield url


@pytest.fixture
def store(store_url):
    opened = open_store(store_url)
    yield opened
    opened.close()
