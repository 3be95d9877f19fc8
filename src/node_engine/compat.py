"""What only Prompt flow's API has. The `promptflow` package of dropin/ re-exports it."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from node_engine.core.errors import InputError
from node_engine.core.values import Values

T = TypeVar("T")


def start_trace(*, resource_attributes: Values | None = None, collection: str | None = None, **_: Any) -> None:
    """Nothing needs starting: every run of the command line and the service is traced into the store."""


class ThreadPoolExecutorWithContext(ThreadPoolExecutor):
    """Its jobs are part of the run that submits them."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(copy_context().run, fn, *args, **kwargs)


class Text(str):
    """`Secret`, `PromptTemplate` and `FilePath`: annotations for text."""


class Image(bytes):
    """For code that makes its own. A flow's inputs and outputs cannot be images."""

    mime_type: str
    source_url: str | None

    def __new__(cls, value: bytes, mime_type: str = "image/*", source_url: str | None = None) -> Self:
        image = super().__new__(cls, value)
        image.mime_type, image.source_url = mime_type, source_url
        return image

    def to_base64(self, with_type: bool = False) -> str:
        from base64 import b64encode

        return f"data:{self.mime_type};base64," * with_type + b64encode(self).decode()


class ModelClient:
    """`AzureOpenAI` and `OpenAI` of `promptflow.tools`: an llm node, called from Python with its template as text."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def chat(self, prompt: str, **inputs: Any) -> Any:
        return self._ask("chat", prompt, inputs)

    def completion(self, prompt: str, **inputs: Any) -> Any:
        return self._ask("completion", prompt, inputs)

    def _ask(self, api: str, prompt: str, inputs: Values) -> Any:
        from node_engine.flows.dag.prompts import LlmTool, answer_of
        from node_engine.models.templates import Template

        tool = LlmTool(Template(str(prompt), "The prompt"), self.connection, api, {})
        call = tool.request(inputs, bool(inputs.get("stream")))
        return call.pieces_blocking() if call.body["stream"] else answer_of(call, call.reply_blocking())


def chat(connection: Any, prompt: str, **inputs: Any) -> Any:
    return ModelClient(connection).chat(prompt, **inputs)


def completion(connection: Any, prompt: str, **inputs: Any) -> Any:
    return ModelClient(connection).completion(prompt, **inputs)


def embedding(connection: Any, input: str, deployment_name: str = "", model: str = "") -> Any:
    from node_engine.flows.dag.prompts import model_of
    from node_engine.models.calls import ModelCall

    chosen = model_of({"model": model, "deployment_name": deployment_name}, connection)
    reply = ModelCall({"input": input, "model": chosen}, connection, "embeddings").reply_blocking()
    return reply["data"][0]["embedding"]


@dataclass(slots=True)
class FlowContext:
    """A DAG's choices. `connections` is by node, as in `{"ask": {"connection": "other"}}`."""

    connections: Values = field(default_factory=dict)
    variant: str | None = None


class _Loaded:
    """A flow as a function of its inputs."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        from node_engine.api import load_flow

        self._source, self._flow = os.path.abspath(source), load_flow(source)  # noqa: PTH100
        self.context = FlowContext()

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        return cls(source)

    def __fspath__(self) -> str:
        """So that it can be given wherever its path can. As a function, it would declare no inputs."""
        if self.context != FlowContext():
            raise InputError("A flow's `context` holds only for calling it. Give a run `variant=` or `connections=`.")
        return self._source

    async def _run(self, inputs: Values) -> Values:
        from node_engine.api import ainvoke

        context = self.context
        if not (context.connections or context.variant):
            return await ainvoke(self._flow, inputs)
        return await ainvoke(
            self._source, inputs, init={"connections": context.connections, "variant": context.variant}
        )


class Flow(_Loaded):
    def __call__(self, **inputs: Any) -> Values:
        from node_engine.core.bridge import blocking

        return blocking(self._run(inputs))


class AsyncFlow(_Loaded):
    async def __call__(self, **inputs: Any) -> Values:
        return await self._run(inputs)


def load_flow(source: str | os.PathLike[str], *, is_async_call: bool = False, **more: Any) -> Any:
    if os.fspath(source).endswith(".prompty"):
        from node_engine.models.prompty import AsyncPrompty, Prompty

        return (AsyncPrompty if is_async_call else Prompty).load(source, **more)
    return (AsyncFlow if is_async_call else Flow).load(source)
