"""Python nodes: the `@tool` of a file, which is a function or a method of a `ToolProvider`."""

import inspect
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from node_engine.core.errors import DefinitionError, InputError
from node_engine.core.values import Values, clone
from node_engine.flows.common.connections import classes_in, setting
from node_engine.flows.common.conversion import ABSENT, TYPES, without_none
from node_engine.flows.common.instance import Instance
from node_engine.flows.common.parameters import OPTIONAL, Parameter, Signature, choices_for, is_async
from node_engine.flows.common.tools import MARK, ToolProvider
from node_engine.flows.dag.graph import Node, Tool
from node_engine.flows.dag.references import Reference
from node_engine.importing import Folder

_NO_INIT = Signature(ToolProvider)


class PythonTool(Tool):
    def __init__(self, node: Node, folder: Folder, path: Path) -> None:
        function, self._provider = _tool_in(folder.file(path), path)
        signature = self._signature = Signature(function, unbound=bool(self._provider))
        self._function, self._is_async, self.returns = function, is_async(function), signature.returns
        self._instance, self._constructor = Instance(), Signature(self._provider) if self._provider else _NO_INIT
        parameters = self._parameters = self._constructor.parameters | signature.parameters
        for name in self._constructor.parameters:
            if isinstance(node.inputs.get(name), Reference):
                raise DefinitionError(f"'{name}' goes to an __init__ that runs once, so it must be a literal.")
        self._stream_flag: str | None = getattr(function, MARK, {}).get("streaming_option_parameter")
        connections = {name: setting(p) for name, p in parameters.items() if classes_in(p.hint, "Connection")}
        self.connections = [node.inputs.get(name) for name in connections]
        for name in () if signature.takes_any else node.inputs.keys() - parameters.keys():
            advice = choices_for(name, parameters)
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
        function, instance = self._function, self._instance
        if self._provider:
            init = {name: arguments.pop(name) for name in self._constructor.parameters if name in arguments}
            arguments |= {name: init[name] for name in self._signature.parameters if name in init}
            if not instance.built:
                await instance.build(partial(self._constructor.call, self._provider, init), self._is_async)
            function = partial(function, instance.value)
        return await instance.call(partial(self._signature.call, function, arguments), self._is_async)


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


def _tool_in(module: ModuleType, path: Path) -> tuple[Any, type | None]:
    """The function and, for a method, its class. One that the file only imports counts if it has none of its own."""
    members = list({id(each): each for each in vars(module).values()}.values())
    tools: list[tuple[Any, type | None]] = [(each, None) for each in members if _is_tool(each)]
    for provider in (each for each in members if isinstance(each, type) and ToolProvider in each.__mro__):
        tools += [(method, provider) for _, method in inspect.getmembers(provider, _is_tool)]
    own = [(each, provider) for each, provider in tools if (provider or each).__module__ == module.__name__] or tools
    if len(own) != 1:
        found = f"It has {', '.join(each.__name__ for each, _ in own)}." if own else "Put @tool above the one to call."
        raise DefinitionError(f"{path.name} must have exactly one function marked @tool. {found}")
    return own[0]


def _is_tool(value: Any) -> bool:
    return callable(value) and inspect.getattr_static(value, MARK, None) is not None
