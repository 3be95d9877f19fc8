"""However a node fails, the board sees one shape: `{kind, descriptor, inputs, error: {message}}`."""

from node_engine.core.errors import EngineError, FlowError, describe
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, sketch
from node_engine.flows.boards.values import as_text, bounded

NO_ENTRY = 'Leave one node without incoming edges, or give one "metadata": {"tags": ["start"]}.'


class PortError(EngineError):
    """A handler cannot work with what it was given."""


class NodeError(FlowError):
    """A node of a board failed, and had no `$error` edge."""


def raised(error: BaseException) -> Values:
    """An exception as the value of `$error`. The failure of a called flow still names its innermost node."""
    if not isinstance(error, FlowError):
        return {"error": describe(error)}
    # Other kinds of flow may run a node with inputs that are not JSON.
    return error.record if isinstance(error, NodeError) else sketch(error.record)


def record(scope: Scope, inputs: Values, value: Json) -> Values:
    given: Values = value if isinstance(value, dict) else {}
    error = given.get("error", value)
    if not isinstance(error, dict):
        error = {"message": as_text(error)}
    elif not isinstance(error.get("message"), str):
        error = error | {"message": as_text(error)}
    inner, inner_inputs = given.get("descriptor"), given.get("inputs")
    made = {
        "kind": "error",
        "descriptor": inner if isinstance(inner, dict) and {"id", "type"} <= inner.keys() else scope.node,
        "inputs": inputs | inner_inputs if isinstance(inner_inputs, dict) else inputs,
        "error": error,
    }
    return bounded(given | made, scope)  # a loop may feed each record into the next


def uncaught(found: Values) -> FlowError:
    error = NodeError.at(found["descriptor"], found["inputs"], found["error"])
    error.record = found
    return error
