"""`${inputs.name}` and `${node.output.field}`: where a value comes from."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from node_engine.core.errors import DefinitionError, InputError, suggest

_STEP = re.compile(r"""\.([^.\[\]]+)|\.?\[(?:'([^']*)'|"([^"]*)"|(-?[0-9]{1,9}))\]""")
_HEAD = re.compile(r"(?:inputs|flow)\.(?P<input>.+)|(?P<node>[^.]+)(?:\.outputs?(?P<trail>[.\[].*)?)?", re.DOTALL)


class Reference(Struct, frozen=True):
    text: str
    name: str  # of a node or a flow input
    is_input: bool = False
    trail: tuple[str | int, ...] = ()

    def follow(self, value: Any) -> Any:
        """The part of the node's output that it points at."""
        for step in self.trail:
            try:
                if isinstance(step, str) and step.isdecimal() and isinstance(value, (list, tuple)):
                    step = int(step)
                by_key = isinstance(step, int) or isinstance(value, Mapping) or not hasattr(value, step)
                value = value[step] if by_key else getattr(value, str(step))
            except (LookupError, TypeError, ValueError):
                advice = suggest(str(step), map(str, value)) if isinstance(value, Mapping) else ""
                raise InputError(
                    f"{self.text} does not exist: '{self.name}' gave a {type(value).__name__} with no {step!r}.{advice}"
                ) from None
        return value


def parse(value: Any) -> Any:
    """A `Reference` if the whole value is one. Anything else is a literal, and stays as it is."""
    if not (isinstance(value, str) and value.startswith("${") and value.find("}") == len(value) - 1):
        return value
    head = _HEAD.fullmatch(value[2:-1].strip())
    if head and head["input"]:
        return Reference(value, head["input"], True)
    trail: list[str | int] = []
    rest, position = (head and head["trail"]) or "", 0
    while step := _STEP.match(rest, position):
        trail.append(int(step[4]) if step[4] else step[step.lastindex or 0])
        position = step.end()
    if not head or position < len(rest):
        forms = "${inputs.name}, ${node.output} or ${node.output.field}"
        raise DefinitionError(f"{value:.200} is not a reference. Write {forms}.")
    return Reference(value, head["node"], False, tuple(trail))
