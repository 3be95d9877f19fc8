import os

import pytest
from model_support import ScriptedModel

from node_engine.models import transport


@pytest.fixture
def server(isolated, monkeypatch):
    """A scripted model as the default one. Waits that the server does not ask for are cut short."""
    for name in ("RATE_LIMITED", "BUSY", "DOUBTFUL"):
        monkeypatch.setattr(transport, name, getattr(transport, name)._replace(first=0.001))
    with ScriptedModel() as made:
        os.environ.update(OPENAI_BASE_URL=made.url, OPENAI_MODEL="small", OPENAI_API_KEY="sk-the-default-key")
        os.environ["OPENAI_EMBEDDING_MODEL"] = "vectors"
        yield made
        made.shutdown()


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'runs.db'}"
