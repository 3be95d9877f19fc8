"""Code flows: a function, a class, an instance or a `.prompty` file."""

from typing import Any

from node_engine.core.flow import Flow, Origin
from node_engine.core.options import Options
from node_engine.core.values import Values
from node_engine.flows.code.entry import Entry, locate
from node_engine.flows.code.flow import CodeFlow
from node_engine.flows.code.spec import Spec
from node_engine.flows.common.manifest import place_of, read_manifest

__all__ = ["CodeFlow", "from_object", "load"]


def load(definition: Values, origin: Origin, options: Options) -> Flow:
    if "prompty" in definition:
        from node_engine.flows.code.prompty import PromptyFlow

        return PromptyFlow(definition, origin, options)
    return CodeFlow(read_manifest(definition, Spec, place_of(origin)), origin, options)


def from_object(target: Any, options: Options) -> Flow:
    entry = Entry(target)
    spec, url = locate(entry)
    return CodeFlow(spec, Origin(url, options.root, True), options, entry)
