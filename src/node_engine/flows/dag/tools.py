"""Finds what each node runs."""

from pathlib import Path

from node_engine.core.errors import DefinitionError, suggest
from node_engine.flows.dag.graph import Node, Tool
from node_engine.flows.dag.python import PythonTool
from node_engine.importing import Folder

_EMBEDDING = "promptflow.tools.embedding.embedding"
_TYPES = ("python", "prompt", "llm")
# By a word in the package tool's name.
_INSTEAD = {
    ("lookup", "vector"): "a python node that queries your index with its own client library",
    ("safety",): "a python node that calls the azure-ai-contentsafety package",
    ("serp",): "a python node that takes a SerpConnection and calls the search API",
    ("llm", "gpt4v", "aoai", "openai"): "an llm node, or a python node that calls node_engine.chat()",
}


def refuse_unknown(node: Node) -> None:
    source = node.spec.source
    if source.type != "code" and source.tool != _EMBEDDING:
        name = source.tool or source.type
        found = (text for words, text in _INSTEAD.items() if any(word in name.lower() for word in words))
        instead = next(found, "a python node whose @tool function imports and calls it")
        raise DefinitionError(f"It uses the package tool {name}, which is not supported. Write {instead}.")
    if node.spec.type not in _TYPES:
        advice = suggest(node.spec.type, _TYPES) or f" Use one of: {', '.join(_TYPES)}."
        raise DefinitionError(f"Its type '{node.spec.type}' is not supported.{advice}")


def tool_for(node: Node, folder: Folder) -> Tool:
    spec = node.spec
    path = Path(folder.paths[0], (spec.source.path or "").replace("\\", "/"))
    if spec.source.type == "code" and not path.is_file():
        if not spec.source.path:
            raise DefinitionError("It needs `source: {type: code, path: FILE}`.")
        advice = suggest(path.name, (each.name for each in path.parent.glob("*")))
        raise DefinitionError(f"There is no file {spec.source.path} in {folder.paths[0]}.{advice}")
    if spec.source.type == "code" and spec.type == "python":
        return PythonTool(node, folder, path)
    from node_engine.flows.dag import prompts

    return prompts.tool_for(node, path)
