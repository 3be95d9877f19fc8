"""Checks an answer that comes over HTTP or from the command line. `Runner.run` checks nothing."""

from node_engine.core.errors import ConflictError, InputError
from node_engine.core.forms import fields_of, with_defaults
from node_engine.core.record import Request, RunInfo
from node_engine.core.values import Json, Values, encode

PATTERN_SECONDS = 1


def choose(info: RunInfo, request: str | None) -> Request:
    """The pending question that an answer is for. The id may be left out while only one is pending."""
    pending = "; ".join(f"{each.id} ({', '.join(fields_of(each)) or each.kind})" for each in info.pending)
    if request is None and len(info.pending) > 1:
        raise InputError(f"Run {info.id} waits on several questions. Say which with `request`: {pending}.")
    for each in info.pending:
        if request in (None, each.id):
            return each
    state = f"It waits on: {pending}." if pending else f"It is {info.status}."
    raise ConflictError(f"Run {info.id} is not waiting on {f'request {request}' if request else 'an answer'}. {state}")


def checked(request: Request, values: Values) -> Values:
    """The answer with the schema's defaults filled in."""
    fields = fields_of(request)
    schema = request.schema if request.keys is None else {"properties": fields, "required": request.keys}
    values = with_defaults(request, values)
    if fault := first_fault(schema, values):
        # A validator's message quotes the value, which must not be a secret.
        fault = f"give each of {', '.join(request.keys)} as text" if request.keys else fault
        raise InputError(f"The answer to request {request.id} does not fit: {fault}. It is still pending.")
    return values


def first_fault(schema: Json, value: Json) -> str | None:
    from node_engine.flows.boards import sandbox, worker

    if b'"pattern' not in encode(schema):
        return worker.misfit(value, schema or {}).get("fault")
    # A pattern can take for ever, and only a process can be killed.
    if (reply := sandbox.evaluate_now(PATTERN_SECONDS, "misfit", value, schema)) is None:
        return f"the schema's pattern took more than {PATTERN_SECONDS} s to check"
    return reply.get("fault")
