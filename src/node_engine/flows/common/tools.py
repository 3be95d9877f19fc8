"""`@tool`, which marks the function that a DAG's python node calls."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "_node_engine_tool"


class ToolProvider:
    """The base of a class whose method is the `@tool`. Its `__init__` takes inputs of the node too, and runs once."""


@overload
def tool(func: F, **details: Any) -> F: ...
@overload
def tool(func: None = None, **details: Any) -> Callable[[F], F]: ...
def tool(func: Any = None, **details: Any) -> Any:
    """The function itself is unchanged. `streaming_option_parameter` names one that is told whether to stream."""
    if func is None:
        return lambda function: tool(function, **details)
    setattr(func, MARK, details)
    return func
