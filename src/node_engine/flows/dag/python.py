"""Python nodes: the `@tool` function of a file."""

import inspect
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from node_engine.core.errors import DefinitionError, InputError, suggest
from node_engine.core.threads import in_thread
from node_engine.core.values import Values, clone
from node_engine.flows.common.connections import classes_in, setting
from node_engine.flows.common.conversion import ABSENT, TYPES, without_none
from node_engine.flows.common.parameters import OPTIONAL, Parameter, Signature
from node_engine.flows.common.tools import MARK
from node_engine.flows.dag.graph import Node, Tool
from node_engine.flows.dag.references import Reference
from node_engine.importing import Folder


class PythonTool(Tool):
    def __init__(self, node: Node, folder: Folder, path: Path) -> None:
        function = self._function = _tool_in(folder.file(path), path)
        signature = self._signature = Signature(function)
        self.returns = signature.returns
        parameters = self._parameters = signature.parameters
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self._stream_flag: str | None = getattr(function, MARK, {}).get("streaming_option_parameter")
        connections = {name: setting(p) for name, p in parameters.items() if classes_in(p.hint, "Connection")}
        self.connections = [node.inputs.get(name) for name in connections]
        for name in () if signature.takes_any else node.inputs.keys() - parameters.keys():
            advice = suggest(name, parameters) or f" It takes: {', '.join(parameters) or 'nothing'}."
            raise DefinitionError(f"{function.__name__} in {path.name} has no parameter '{name}'.{advice}")
        for name in parameters.keys() - node.inputs.keys() - {self._stream_flag}:
            if parameters[name].default is ABSENT:
                raise DefinitionError(f"{function.__name__} in {path.name} needs '{name}'. Add it to `inputs`.")
        # Only literals are converted. What another node gave arrives as it is.
        self._converted = {name: parameters[name] for name in node.inputs if _converts(node, parameters.get(name))}
        self._converted |= connections

    async def __call__(self, inputs: Values, skipped: list[str], stream: bool) -> Any:
        arguments = {name: clone(value) for name, value in inputs.items()}
        for name, parameter in self._converted.items():
            if arguments.get(name) is not None:
                arguments[name] = parameter.convert(arguments[name])
                if arguments[name] is OPTIONAL:
                    del arguments[name]
        for name in skipped:
            if name in self._parameters and self._parameters[name].default is not ABSENT:
                del arguments[name]
        if self._stream_flag:
            arguments[self._stream_flag] = stream
        call = partial(self._signature.call, self._function, arguments)
        result = call() if self._is_async else await in_thread(call)
        return await result if inspect.isawaitable(result) else result


def _converts(node: Node, parameter: Parameter | None) -> bool:
    """A literal must fit one of YAML's own types. Any other hint is applied only where it can be."""
    if not parameter or (value := node.inputs[parameter.name]) is None or isinstance(value, Reference):
        return False
    try:
        parameter.convert(value)
    except InputError:
        if without_none(parameter.declared) in TYPES.values() and value != "":
            raise
        return False
    return True


def _tool_in(module: ModuleType, path: Path) -> Any:
    """A tool that the file only imports counts if it has none of its own."""
    tools = list({id(each): each for each in vars(module).values() if _is_tool(each)}.values())
    own = [each for each in tools if each.__module__ == module.__name__] or tools
    if len(own) != 1:
        found = f"It has {', '.join(each.__name__ for each in own)}." if own else "Put @tool above the one to call."
        raise DefinitionError(f"{path.name} must have exactly one function marked @tool. {found}")
    return own[0]


def _is_tool(value: Any) -> bool:
    return callable(value) and inspect.getattr_static(value, MARK, None) is not None
