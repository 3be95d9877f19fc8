"""The values that a class is built with. The record keeps them, except for the secrets among them."""

import os
import re
from itertools import count
from typing import Any

from msgspec.structs import replace

from node_engine.core.errors import InputError, NotJsonError
from node_engine.core.secrets import SHARED
from node_engine.core.values import Values, clone, plain
from node_engine.flows.code.spec import Bound
from node_engine.flows.common.connections import as_data, build, class_named, classes_in
from node_engine.flows.common.secrets import is_secret

_PROCESS = os.urandom(8).hex()


def conceal(values: Values, bound: Bound) -> Bound:
    """The values as they may be stored. From now on their secrets are masked wherever they turn up."""
    secrets: dict[str, list[list[str | int]]] = {}

    def visit(value: Any, trail: list[str | int], name: str) -> Any:
        if isinstance(value, dict):
            return {key: visit(each, [*trail, key], name if name == "secrets" else key) for key, each in value.items()}
        if isinstance(value, list):
            return [visit(each, [*trail, index], name) for index, each in enumerate(value)]
        if isinstance(value, str) and is_secret(name, value):
            secrets.setdefault(_register(trail, value), []).append(trail)
            return None
        return value

    init, classes, objects = {}, {}, []
    for name, value in values.items():
        if classes_in(type(value)):
            classes[name], value = type(value).__name__, as_data(value)
        try:
            init[name] = visit(plain(value), [name], name)
        except NotJsonError:
            objects.append(name)
    process = _PROCESS if secrets else ""
    return replace(bound, init=init, secrets=secrets, classes=classes, objects=objects, process=process)


def known_secrets(bound: Bound) -> Values:
    """Another process may have other secrets under the same names."""
    return {name: SHARED.values[name] for name in bound.secrets} if bound.process == _PROCESS else {}


def reveal(bound: Bound, secrets: Values) -> Values:
    if bound.objects:
        raise InputError(
            f"The init value '{bound.objects[0]}' was an object, which the record cannot hold. "
            "Give it again: open_run(run, flow=..., init=...)."
        )
    values: Values = clone(bound.init)
    for name, trails in bound.secrets.items():
        if not isinstance(secrets.get(name), str):
            raise InputError(f"The flow was built with the secret {name}. Set that environment variable.")
        for *way, last in trails:
            holder: Any = values
            for key in way:
                holder = holder[key]
            holder[last] = secrets[name]
    for name, kind in bound.classes.items():
        values[name] = build([class_named(kind) or object], values[name])
    return values


def _register(trail: list[str | int], secret: str) -> str:
    """Named for the environment variable that holds it, if one does, so that a resumed run finds it there."""
    holders = sorted(name for name, value in os.environ.items() if value == secret and len(secret) >= 8)
    base = holders[0] if holders else re.sub(r"\W", "_", "_".join(map(str, ["init", *trail]))).upper()
    names = (f"{base}_{number}" if number > 1 else base for number in count(1))
    name = next(name for name in names if SHARED.values.get(name, secret) == secret)
    SHARED.add(name, secret)
    return name
