"""The nodes that need no Python of the user's: `prompt`, `llm` and the embedding tool."""

from pathlib import Path
from typing import Any

from node_engine.core.errors import DefinitionError
from node_engine.core.values import Values
from node_engine.files import read_text
from node_engine.flows.common.parameters import Parameter
from node_engine.flows.dag.graph import Node, Tool
from node_engine.flows.dag.references import Reference
from node_engine.flows.dag.values import Prompt
from node_engine.models.api import STREAMED, embed
from node_engine.models.calls import ModelCall
from node_engine.models.connections import AzureOpenAIConnection
from node_engine.models.replies import message_of
from node_engine.models.stored import get_connection
from node_engine.models.templates import Template, as_prompt


def _settings(**hints: Any) -> dict[str, Parameter]:
    return {name: Parameter(name, hint) for name, hint in hints.items()}


# Any other input of an llm node is a variable of its template.
_SHARED = _settings(temperature=float, top_p=float, n=int, max_tokens=int, stop=list | str, user=str, seed=int)
_SHARED |= _settings(presence_penalty=float, frequency_penalty=float, logit_bias=dict)
_SETTINGS = {
    "chat": _SHARED
    | _settings(tools=list, tool_choice=dict, functions=list, function_call=dict, response_format=dict)
    | _settings(max_completion_tokens=int, reasoning_effort=str),
    "completion": _SHARED | _settings(suffix=str, logprobs=int, echo=bool, best_of=int),
}
_UNSET: tuple[Any, ...] = (None, "", [], {}, "inf")  # as editors write a setting that was left alone


def _values(inputs: Values) -> Values:
    return {name: as_prompt(v, v.offsets) if type(v) is Prompt else v for name, v in inputs.items()}


class PromptTool(Tool):
    def __init__(self, template: Template) -> None:
        self._template = template

    async def __call__(self, inputs: Values, skipped: list[str], stream: bool) -> Prompt:
        return Prompt.of(*self._template.render_prompt(_values(inputs)))


def model_of(inputs: Values, connection: Any) -> Any:
    """Azure goes by the deployment, and others by the model. Either will do where only one is given."""
    model, deployment = inputs.get("model"), inputs.get("deployment_name")
    if model and deployment:
        found = get_connection(connection) if isinstance(connection, str) else connection
        return deployment if isinstance(found, AzureOpenAIConnection) else model
    return model or deployment or None


class LlmTool(Tool):
    def __init__(self, template: Template, connection: Any, api: str, literals: Values) -> None:
        if api not in _SETTINGS:
            raise DefinitionError(f"Its `api` must be chat or completion, not '{api}'.")
        self._template, self._api, self.connections = template, api, [_required(connection)]
        self._parameters(literals)

    def _parameters(self, inputs: Values) -> Values:
        known = _SETTINGS[self._api]
        given = {name: known[name].convert(v) for name, v in inputs.items() if name in known and v not in _UNSET}
        for choice, offered in (("tool_choice", "tools"), ("function_call", "functions")):
            if offered not in given:
                given.pop(choice, None)
        return {"temperature": 1.0, "top_p": 1.0} | given

    def request(self, inputs: Values, stream: bool) -> ModelCall:
        connection = self.connections[0]
        body = self._parameters(inputs) | {"model": model_of(inputs, connection)}
        body |= STREAMED if stream and not _offers_tools(body) else {"stream": False}
        if self._api == "chat":
            return ModelCall(body | {"messages": self._template.messages(_values(inputs))}, connection)
        return ModelCall(body | {"prompt": self._template.render(inputs)}, connection, "completions")

    async def __call__(self, inputs: Values, skipped: list[str], stream: bool) -> Any:
        call = self.request(inputs, stream)
        return call.pieces() if call.body["stream"] else answer_of(call, await call.reply())


def answer_of(call: ModelCall, reply: Values) -> Any:
    """The text, or the whole message where the model was offered tools."""
    message = message_of(reply)
    return {"function_call": None, "tool_calls": None} | message if _offers_tools(call.body) else message["content"]


def _offers_tools(body: Values) -> bool:
    return "tools" in body or "functions" in body


class EmbeddingTool(Tool):
    def __init__(self, inputs: Values) -> None:
        self.connections = [_required(inputs.get("connection"))]
        if "input" not in inputs:
            raise DefinitionError("It needs the input `input`, with the text to embed.")

    async def __call__(self, inputs: Values, skipped: list[str], stream: bool) -> Any:
        connection = inputs["connection"]
        return await embed(inputs["input"], connection=connection, model=model_of(inputs, connection))


def _required(connection: Any) -> Any:
    if not connection:
        raise DefinitionError("It needs a `connection`. `node-engine connection list` shows those that you have.")
    return connection


def tool_for(node: Node, path: Path) -> Tool:
    spec = node.spec
    if spec.source.type != "code":
        return EmbeddingTool(node.inputs)
    template = Template(read_text(path), str(path))
    if spec.type == "prompt":
        return PromptTool(template)
    literals = {name: value for name, value in node.inputs.items() if not isinstance(value, Reference)}
    return LlmTool(template, spec.connection, spec.api or "chat", literals)
