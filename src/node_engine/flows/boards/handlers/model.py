"""The handler that calls a model."""

from node_engine.core.scope import Scope
from node_engine.core.values import Values
from node_engine.flows.boards.handlers.ports import port
from node_engine.models import chat

# Only these are sent, so that a star edge cannot put a stray port, or a secret, into the request.
PARAMETERS = ("model", "temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed")


async def model(scope: Scope, ports: Values) -> Values:
    history = port(ports, "chat_history", list, [])
    asked = [] if history and "prompt" not in ports else [{"role": "user", "content": port(ports, "prompt", str)}]
    schema = port(ports, "schema", dict, {})
    answer = await chat(
        history + asked,
        system=port(ports, "system", str, ""),
        connection=port(ports, "connection", str, ""),  # only a name: a board never says where a key is sent
        schema=schema or None,
        field=_output_port(scope),
        **{name: ports[name] for name in PARAMETERS if name in ports},
    )
    return {"json" if schema else "text": answer}


def _output_port(scope: Scope) -> str | None:
    """The port of an `output` node that the text is wired straight to. Its chunks are sent under that name."""
    graph = scope.frame.state
    for wire in graph.node.on_success.wires:
        target = graph.board.wiring.nodes.get(wire.to)
        if target and target.type == "output" and wire.out in ("text", "*"):
            return "text" if wire.out == "*" else str(wire.into)
    return None


HANDLERS = {"model": model}
