import json
import os
import pickle
from pathlib import Path

import pytest
from support import cli

from node_engine import ModelError, chat
from node_engine.core.errors import DefinitionError, NotFoundError, StoreError
from node_engine.core.secrets import SHARED
from node_engine.models import stored
from node_engine.models.connections import (
    REQUIRED,
    TYPES,
    AzureOpenAIConnection,
    AzureOpenAIModelConfiguration,
    CustomConnection,
    OpenAIConnection,
    OpenAIModelConfiguration,
)

KEY = "a-key-that-is-never-shown"


def connection(*arguments, **options):
    done = cli("connection", *arguments, **options)
    assert KEY not in done.stdout + done.stderr
    return json.loads(done.stdout) if done.stdout.strip() else done


def test_the_commands_keep_secrets_and_never_print_them():
    Path("c.yaml").write_text(
        "$schema: x\nname: az\ntype: azure_open_ai\napi_base: https://x\napi_key: <to-be-replaced>"
    )
    assert "--set api_key=" in connection("create", "-f", "c.yaml", check=False).stderr
    made = connection("create", "-f", "c.yaml", "--set", f"api_key={KEY}", "api_version=2024-10-21")
    assert made.items() >= {"api_key": "******", "api_type": "azure", "auth_mode": "key"}.items()
    changed = connection("update", "-n", "az", "--set", "api_base=https://y")
    assert (changed["api_base"], changed["created_date"]) == ("https://y", made["created_date"])
    assert stored.get_connection("az").api_key == KEY
    assert connection("list") == [connection("show", "--name", "az")] == [changed]
    assert [file.stat().st_mode & 0o077 for file in (stored.folder(), *stored.folder().iterdir())] == [0, 0]
    assert connection("delete", "-n", "az", input="n\n", check=False).returncode == 1
    connection("delete", "-n", "az", "-y")
    assert "no connection 'az'" in connection("show", "-n", "az", check=False).stderr


def test_a_connection_can_come_from_an_env_file_or_a_variable():
    Path(".env").write_text(f"TOKEN={KEY}\n")
    assert connection("create", "-f", ".env", "-n", "shop")["secrets"] == {"TOKEN": "******"}
    connection("create", "-n", "s", "--set", "type=serp", "api_key=${env:SERP}", env={"SERP": KEY})
    assert stored.get_connection("shop").TOKEN == stored.get_connection("s")["api_key"] == KEY


@pytest.mark.parametrize("kind", TYPES.values())
def test_every_type_is_stored_pickled_and_hidden(kind):
    fields = {name: "x" for name, default in kind.FIELDS.items() if default is REQUIRED} | {"api_key": KEY}
    made = kind(name="c", **fields) if kind.FIELDS else kind({"api_key": KEY}, name="c")
    found = pickle.loads(pickle.dumps(stored.save_connection(made)))
    assert (type(found), found.api_key, found.configs) == (kind, KEY, made.configs)
    assert KEY not in f"{found} {found!r} {SHARED.mask(KEY)}"


def test_saving_what_was_printed_keeps_the_secret():
    printed = stored.save_connection(CustomConnection({"token": KEY}, {"a": "1"}, name="c")).to_dict()
    assert stored.save_connection(stored.parse_connection(printed, "printed")).token == KEY


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "open-ai"}, "Did you mean 'open_ai'"),
        ({}, "`type` is missing"),
        ({"type": "open_ai", "apikey": "x"}, "no field 'apikey'. Did you mean 'api_key'"),
        ({"type": "azure_open_ai"}, "needs api_base"),
        ({"type": "custom", "token": "x"}, "under `configs` or `secrets`"),
        ({"type": "custom", "secrets": ["x"]}, "secrets must hold"),
        ({"type": "open_ai", "name": "../up"}, "needs a name"),
        ({"type": "open_ai", "name": None}, "needs a name"),
    ],
)
def test_a_wrong_connection_says_what_is_wrong(fields, message):
    with pytest.raises(DefinitionError, match=message):
        stored.save_connection(stored.parse_connection({"name": "c"} | fields, "c.yaml"))
    assert not stored.connection_names()


def test_a_newer_format_is_refused_and_can_be_deleted():
    stored.save_connection(OpenAIConnection(name="c"))
    (stored.folder() / "c.json").write_text('{"version": 2}')
    with pytest.raises(StoreError, match="format 1"):
        stored.get_connection("c")
    stored.delete_connection("c")
    assert stored.list_connections() == []


def test_a_model_configuration_is_filled_from_its_connection(server):
    stored.save_connection(AzureOpenAIConnection(server.root, KEY, api_version="v9", name="az"))
    made = AzureOpenAIModelConfiguration.from_mapping({"azure_deployment": "d", "connection": "az"})
    assert (made.azure_endpoint, made.api_key, made.api_version) == (server.root, KEY, "v9")
    assert KEY not in repr(made)
    for configuration in (made, AzureOpenAIModelConfiguration("d", connection="az")):
        chat("hi", connection=configuration)
    assert {each.path for each in server.requests} == {"/openai/deployments/d/chat/completions?api-version=v9"}
    with pytest.raises(DefinitionError, match="not both"):
        OpenAIModelConfiguration("m", api_key="k", connection="az")
    with pytest.raises(DefinitionError, match="needs a connection of type open_ai"):
        OpenAIModelConfiguration.from_mapping({"model": "m", "connection": "az"})


def test_a_stored_connection_is_not_given_the_default_key(server):
    stored.save_connection(OpenAIConnection(base_url=server.url, name="local"))
    with pytest.raises(ModelError, match="No model is named"):
        chat("hi", connection="local")
    chat("hi", connection="local", model="m")
    assert server.requests[0].headers["Authorization"] is None


def test_a_service_variable_is_a_connection_and_no_other_variable_is(server):
    os.environ.update(GPT4=f"endpoint|{server.root},key|{KEY},deployment|big", PASSWORD="hunter2")
    chat("hi", connection="GPT4")
    assert (server.requests[0].path.split("/")[3], server.requests[0].headers["api-key"]) == ("big", KEY)
    messages = set()
    for name in ("PASSWORD", "OPENAI_API_KEY", "UNSET"):
        with pytest.raises(NotFoundError) as refusal:
            chat("hi", connection=name)
        messages.add(str(refusal.value).replace(name, ""))
    assert len(messages) == 1


def test_the_default_model_can_be_in_an_env_file(server):
    Path(".env").write_text(f"OPENAI_MODEL=from-file\nOPENAI_API_KEY={KEY}\n")
    del os.environ["OPENAI_MODEL"]
    chat("hi")
    assert (server.sent["model"], "OPENAI_MODEL" in os.environ) == ("from-file", False)
    assert server.requests[0].headers["Authorization"] == "Bearer sk-the-default-key"


def test_a_process_with_no_files_can_be_given_a_source(server, monkeypatch):
    stored.save_connection(OpenAIConnection(KEY, base_url=server.url, model="m", name="far"))
    answers = {name: stored.look_up(name) for name in ("far", "$OPENAI_MODEL", "$OPENAI_BASE_URL", "$PATH")}
    stored.delete_connection("far")
    del os.environ["OPENAI_MODEL"]
    monkeypatch.setattr(stored, "source", answers.get)
    assert [chat("hi", connection="far"), chat("hi"), answers["$PATH"]] == ["ok", "ok", None]
