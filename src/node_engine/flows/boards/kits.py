"""Finds what runs a node: a kit of the user's, a standard handler, an installed kit, a component, or a URL."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, TypeVar, overload

from node_engine.components.registry import registry_at
from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.options import Options
from node_engine.core.scope import Scope
from node_engine.core.threads import in_thread
from node_engine.core.values import SCALARS, Values, clone, plain
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.references import call, resolve
from node_engine.plugins import installed, load_installed

F = TypeVar("F", bound=Callable[..., Any])
Handler = Callable[[Scope, Values], Awaitable[Values]]

ENTRY_POINTS = "node_engine.kits"

# By the module that holds them, which is imported only when one of them is used.
STANDARD = {
    name: f"node_engine.flows.boards.handlers.{module}"
    for module, names in {
        "basic": "passthrough cast unnest append batch reflect resolve secrets slot runModule",
        "calls": "invoke include map reduce curry import",
        "data": "deflate inflate storeData retrieveData",
        "formats": "xmlToJson schemish objectToSchema",
        "model": "model",
        "scripts": "runJavascript jsonata validateJson",
        "templates": "promptTemplate urlTemplate",
        "web": "fetch service",
    }.items()
    for name in names.split()
}

_ADDRESS = re.compile(r"#|(file|https?):", re.IGNORECASE)


@overload
def handler(function: F, /) -> F: ...
@overload
def handler(*, name: str) -> Callable[[F], F]: ...
def handler(function: Any = None, /, *, name: str | None = None) -> Any:
    """Make a function, sync or async, a node type. Pass it in the option `kits`.

    Its parameters are the input ports, and `**rest` takes the others. It returns a dict of output ports;
    any other value goes to the port `result`.
    """
    if function is None:
        return partial(handler, name=name)
    function.node_type = name or function.__name__
    return function


class Kits:
    """The node types that a run can use."""

    __slots__ = ("components", "given", "known")

    def __init__(self, given: Sequence[Any], components: Mapping[str, Any] | None) -> None:
        self.given, self.components = given, components
        self.known: dict[str, Handler] = {}
        for name, function in _members(given):
            self.known.setdefault(name, _adapted(function))

    @classmethod
    def of(cls, options: Options) -> Kits:
        return cls(options.kits, options.components)

    def under(self, options: Options) -> Kits:
        """What a run was given, or else what its board was loaded with."""
        given, components = options.kits or self.given, options.components or self.components
        return self if given == self.given and components is self.components else Kits(given, components)

    def replaces(self, name: str) -> bool:
        """Whether a kit of the user's has its own handler for this standard type."""
        return name in dict(_members(self.given))

    async def find(self, name: str, scope: Scope) -> Handler:
        if is_address(name):
            flow = await resolve(scope, name, literal=True)
            return lambda scope, ports: call(scope, flow, ports)
        try:
            return self.named(name, scope.run.options.root or scope.frame.flow.root)
        except DefinitionError as error:
            raise DefinitionError(f"In '{scope.frame.flow.name}', node '{scope.node['id']}': {error}") from error

    def named(self, name: str, root: str | None) -> Handler:
        if name in self.known:
            return self.known[name]
        if name in STANDARD:
            return self.known.setdefault(name, import_module(STANDARD[name]).HANDLERS[name])
        registry = registry_at(root)
        if name in (self.components or ()) or registry.has(name):
            from node_engine.flows.boards.handlers.component import run_component

            target = registry.find(name, self.components).target
            return _adapted(target) if hasattr(target, "node_type") else run_component
        if name in (offered := _installed()):
            return self.known.setdefault(name, _adapted(offered[name]))
        names = [*self.known, "input", "output", *STANDARD, *registry.names(), *(self.components or ()), *offered]
        advice = " Pass a handler of that name in `kits`, or add a component to registry.json."
        raise DefinitionError(f"There is no node type '{name}'.{suggest(name, names) or advice}")


def is_address(node_type: str) -> bool:
    return bool(_ADDRESS.match(node_type))


def _members(kit: Any) -> Iterator[tuple[str, Callable[..., Any]]]:
    """A kit is a handler, a dict of functions, a module or object that has handlers, or a list of kits."""
    if hasattr(kit, "node_type"):
        yield kit.node_type, kit
    elif isinstance(kit, Mapping):
        yield from kit.items()
    elif isinstance(kit, Iterable) and not isinstance(kit, str):
        for each in kit:
            yield from _members(each)
    elif marked := inspect.getmembers(kit, lambda each: isinstance(getattr(each, "node_type", None), str)):
        yield from ((each.node_type, each) for _, each in marked)
    else:
        raise DefinitionError(f"The kit {kit!r:.80} has no handlers. Mark functions with @node_engine.handler.")


def _installed() -> dict[str, Callable[..., Any]]:
    kits = [load_installed(entries) for _, entries in sorted(installed(ENTRY_POINTS).items())]
    return dict(reversed(list(_members(kits))))


@lru_cache(maxsize=1024)
def _adapted(function: Callable[..., Any]) -> Handler:
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    names, required = {each.name for each in named}, {each.name for each in named if each.default is each.empty}
    is_async = inspect.iscoroutinefunction(function)

    async def run(scope: Scope, ports: Values) -> Values:
        if required and not ports.keys() >= required:
            raise PortError(f"It has no value for {', '.join(sorted(required - ports.keys()))}. Wire or configure it.")
        given = {
            name: value if type(value) in SCALARS else clone(value)
            for name, value in ports.items()
            if takes_all or name in names
        }
        result = await (function(**given) if is_async else in_thread(partial(function, **given)))
        if not isinstance(result, dict):
            result = await result if inspect.isawaitable(result) else result
            result = result if isinstance(result, dict) else {} if result is None else {"result": result}
        outputs: Values = plain(result, "outputs") if scope.run.strict else clone(result)
        return outputs

    return run
