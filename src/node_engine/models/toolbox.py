"""`tools.json` in a root folder: the only tools and MCP servers that a definition can name."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from node_engine.core.errors import DefinitionError, suggest
from node_engine.files import as_type, read_document
from node_engine.importing import Folder, attribute
from node_engine.models.mcp_tools import McpServer
from node_engine.models.tools import Tool

FILE = "tools.json"


class _Entry(Struct, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    key: str


class FunctionEntry(_Entry, tag="function"):
    module: str
    function: str
    description: str | None = None
    approval: bool = False


class FlowEntry(_Entry, tag="flow"):
    flow: str
    description: str | None = None
    approval: bool = False


class McpEntry(_Entry, tag="mcp"):
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    tools: list[str] | None = None
    approval: bool | list[str] = False


Entry = FunctionEntry | FlowEntry | McpEntry


def registered_tools(names: Sequence[str], root: str | None) -> list[Tool | McpServer]:
    folder = Path(root or ".").absolute()
    path, entries = folder / FILE, dict[str, Entry]()
    for entry in as_type(read_document(path), list[Entry], str(path)) if names and path.is_file() else ():
        if entries.setdefault(entry.key, entry) is not entry:
            raise DefinitionError(f"{path}: '{entry.key}' is registered twice. Remove or rename one.")
    for name in names:
        if name not in entries:
            hint = suggest(name, entries) or f" The operator can add it to {FILE} in the root folder."
            raise DefinitionError(f"There is no tool '{name[:100]}'.{hint}")
    return [_build(entries[name], folder) for name in dict.fromkeys(names)]


def _build(entry: Entry, folder: Path) -> Tool | McpServer:
    if isinstance(entry, McpEntry):
        settings = asdict(entry)
        return McpServer(name=settings.pop("key"), cwd=str(folder), **settings)
    if isinstance(entry, FlowEntry):
        target = folder / entry.flow
    else:
        module = Folder.at(str(folder), str(folder / "components")).module(entry.module)
        target = attribute(module, entry.function, f"The module of the tool '{entry.key}'")
    return Tool(target, name=entry.key, description=entry.description, approval=entry.approval)
