"""What a span is called and what it says, by OpenTelemetry's GenAI conventions where they apply."""

from msgspec import Struct

from node_engine.core import events as ev
from node_engine.core.record import RunInfo
from node_engine.core.values import Json, Values

_OPERATIONS = {"chat": "chat", "complete": "text_completion", "embed": "embeddings"}
_PARAMETERS = {
    "model": "model",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "n": "choice.count",
}


class Description(Struct):
    """`content` holds the flow's own values, which leave the process only if the operator opts in."""

    name: str
    attributes: Values
    content: Values


def of_run(info: RunInfo, status: str, inputs: Json, outputs: Json) -> Description:
    attributes = {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": info.flow,
        "gen_ai.conversation.id": info.session_id,
        "node_engine.flow.kind": info.kind,
        "node_engine.run.origin": info.origin,
        "node_engine.run.status": status,
    }
    return Description(f"invoke_workflow {info.flow}".strip(), attributes, _values(inputs, outputs))


def of_node(start: ev.NodeStart, end: ev.NodeEnd | None) -> Description:
    attributes = {"node_engine.node.type": start.node["type"], "node_engine.path": ev.path_text(start.path)}
    return Description(str(start.node["id"]), attributes, _values(start.inputs, end and end.outputs))


def of_call(start: ev.CallStart, end: ev.CallEnd | None) -> Description:
    result = end and end.result
    if start.kind == "model":
        return _of_model(start.name, start.arguments or {}, result or {}, (end and end.usage) or {})
    if start.kind == "tool":
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": start.name}
        content = {"gen_ai.tool.call.arguments": start.arguments, "gen_ai.tool.call.result": result}
        return Description(f"execute_tool {start.name}", attributes, content)
    attributes = {"node_engine.call.kind": start.kind}
    return Description(f"{start.kind} {start.name}", attributes, _values(start.arguments, result))


def _values(inputs: Json, outputs: Json) -> Values:
    return {"node_engine.inputs": inputs, "node_engine.outputs": outputs}


def _of_model(name: str, request: Values, reply: Values, usage: dict[str, int]) -> Description:
    operation, choices = _OPERATIONS.get(name, name), reply.get("choices") or []
    model = request.get("model") or reply.get("model")  # the default model is named only by its server
    attributes = {f"gen_ai.request.{theirs}": request[ours] for ours, theirs in _PARAMETERS.items() if ours in request}
    attributes |= {
        "gen_ai.operation.name": operation,
        # Other servers that speak OpenAI's protocol cannot be told from it.
        "gen_ai.provider.name": "azure.ai.openai" if "prompt_filter_results" in reply else "openai",
        "gen_ai.request.model": model,
        "gen_ai.response.id": reply.get("id"),
        "gen_ai.response.model": reply.get("model"),
        "gen_ai.response.finish_reasons": [each["finish_reason"] for each in choices if each.get("finish_reason")],
        "gen_ai.usage.input_tokens": usage.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": usage.get("completion_tokens") if choices else None,
    }
    sent = request.get("messages") or ([{"role": "user", "content": request["prompt"]}] if "prompt" in request else [])
    answers = [
        _message({"role": "assistant", "content": each.get("text")} | (each.get("message") or {}))
        | {"finish_reason": each.get("finish_reason")}
        for each in choices
    ]
    content = {"gen_ai.input.messages": list(map(_message, sent)) or None, "gen_ai.output.messages": answers or None}
    return Description(f"{operation} {model or ''}".strip(), attributes, content)


def _message(message: Values) -> Values:
    content, parts = message.get("content"), list[Values]()
    if message.get("role") == "tool":
        parts.append({"type": "tool_call_response", "id": message.get("tool_call_id"), "response": content})
    elif isinstance(content, list):
        parts += [{"type": "text", "content": part["text"]} if "text" in part else part for part in content]
    elif content:
        parts.append({"type": "text", "content": content})
    for call in message.get("tool_calls") or ():
        parts.append({"type": "tool_call", "id": call.get("id")} | call.get("function", {}))
    return {"role": message.get("role"), "parts": parts}
