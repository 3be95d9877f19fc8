from pathlib import Path

import pytest
from service_support import Server


@pytest.fixture(scope="session")
def root():
    """Flows of every kind."""
    return Path(__file__).parent / "root"


@pytest.fixture(scope="session")
def shop_key():
    return "sk-very-secret-0123456789"


@pytest.fixture(scope="package")
def server(root, shop_key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    env = {"SHOP_KEY": shop_key, "NODE_ENGINE_HOME": str(folder), "NODE_ENGINE_TOKEN": "", "OTEL_SDK_DISABLED": "true"}
    with Server("serve", root, "--store", f"sqlite:///{folder}/runs.db", env=env, cwd=folder) as started:
        yield started
