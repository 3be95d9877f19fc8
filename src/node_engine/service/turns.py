"""One turn of a conversation with a chat flow. A question of the flow's is a reply, and the next message answers it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from node_engine.core import events as ev
from node_engine.core.errors import ConflictError, InputError, NotFoundError
from node_engine.core.flow import Chat, Flow
from node_engine.core.forms import fields_of, typed
from node_engine.core.journal import ChunkGuard
from node_engine.core.record import Request
from node_engine.core.runner import Runner
from node_engine.core.values import Values
from node_engine.flows.steps import StepFlow
from node_engine.runs import answers
from node_engine.service.conversations import Bookmark, Conversations
from node_engine.service.offers import label, waiting, wants_message
from node_engine.service.state import Service, fault_of
from node_engine.service.streaming import drafting_steps

USAGE = ("prompt_tokens", "completion_tokens", "total_tokens")


class Turn:
    """`options` are fields of `Options`, and `inputs` are the flow's others."""

    def __init__(
        self, service: Service, flow: Flow, chat: Chat, conversations: Conversations, inputs: Values, options: Values
    ) -> None:
        self._service, self._flow, self._chat, self._conversations = service, flow, chat, conversations
        self._inputs, self._options = inputs, options
        self._runner: Runner | None = None
        self._pieces: asyncio.Queue[str | None] = asyncio.Queue()
        self._field, self._said = chat.output, ""
        self._drafting = drafting_steps(flow, str(chat.output)) if isinstance(flow, StepFlow) else set()
        self.run_id = ""
        self.usage = dict.fromkeys(USAGE, 0)

    async def reply(self, messages: Sequence[Values], session: str | None) -> AsyncIterator[str]:
        """The text as it comes. The last piece may be empty."""
        task = asyncio.create_task(self._take(messages, session))
        task.add_done_callback(self._ended)
        sent = []
        while (piece := await self._pieces.get()) is not None:
            sent.append(piece)
            yield piece
        (text, bookmark), streamed = await task, "".join(sent)
        rest = _unsent(text, streamed)
        await self._conversations.leave([*messages, {"role": "assistant", "content": streamed + rest}], bookmark)
        yield rest

    def _ended(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio would log it, had the reader left
        self._pieces.put_nowait(None)

    def abandon(self) -> None:
        """Nobody reads the rest, so no more is spent on it."""
        if self._runner and self._runner.status == "running":
            self._runner.current.stop("cancelled")

    async def _take(self, messages: Sequence[Values], session: str | None) -> tuple[str, Bookmark]:
        *earlier, last = messages
        inputs = self._inputs | self._chat.inputs(last["content"], earlier)
        mark = await self._conversations.take(earlier)
        try:
            if mark and (request := await self._open_question(mark, named=bool(session))):
                self.run_id = mark.run
                try:
                    values = inputs if wants_message(self._flow, request) else _answer(request, last["content"])
                except InputError as error:
                    return f"{error}\n\n{_wording(request)}", mark
                await self._service.resume(mark.run, request.id, values, on_open=self._watch, **self._options)
            else:
                session = session or (mark.session if mark else None)
                runner = self._service.foreground(self._flow, "chat", session_id=session, **self._options)
                self._watch(runner)
                await self._service.start(runner, inputs)
        finally:
            if self._runner:
                self._runner.remove_event_listener("*", self._hear)
                self._runner = None
        return self._outcome()

    async def _open_question(self, mark: Bookmark, *, named: bool) -> Request | None:
        if not mark.request:
            return None
        request = None
        with suppress(NotFoundError):  # it has ended, and been pruned
            pending = (await self._service.host.info(mark.run)).pending
            request = next((each for each in pending if each.id == mark.request), None)
        if not request and not named:  # starting afresh would take an answer such as "yes" for a new request
            raise ConflictError(f"That has been answered, and run {mark.run} has moved on. Start a new conversation.")
        return request

    def _watch(self, runner: Runner) -> None:
        self._runner, self._run, self.run_id = runner, runner.current, runner.id
        self._guard, self._before = ChunkGuard(self._run.vault), runner.usage
        runner.add_event_listener("*", self._hear)

    def _hear(self, heard: ev.Event) -> None:
        for event in self._guard(heard):
            if isinstance(event, ev.Output):
                self._said = self._chat.reply(event.outputs) or self._said
            elif isinstance(event, ev.Chunk) and event.field and self._options["streaming"]:
                self._field = self._field or event.field
                if event.field == self._field and not (self._drafting and self._run.state.step.key in self._drafting):
                    self._pieces.put_nowait(self._run.vault.mask(event.text))

    def _outcome(self) -> tuple[str, Bookmark]:
        run, info, said, request = self._run, self._run.info, [self._said], None
        self.usage = {name: info.usage.get(name, 0) - self._before.get(name, 0) for name in USAGE}
        if info.status == "paused":
            request = info.pending[0]
            if request.kind == "secret":
                raise ConflictError(waiting(info, request))
            if not (self._said and wants_message(self._flow, request)):
                said.append(_wording(request))
        elif info.status != "completed":
            raise fault_of(run)
        text = run.vault.mask("\n\n".join(filter(None, said)))
        return text, Bookmark(info.session_id, info.id, request.id if request else None)


def _unsent(text: str, streamed: str) -> str:
    """More may have been streamed than the reply holds, such as an agent's words before a tool call."""
    if text.startswith(streamed):
        return text[len(streamed) :]
    return "" if streamed.rstrip().endswith(text.strip()) else f"\n\n{text}"


def _wording(request: Request) -> str:
    fields = fields_of(request)
    if len(fields) == 1:
        return _asking(*fields.popitem())
    lines = [f"\n- `{name}`: {_asking(name, field)}" for name, field in fields.items()]
    return f"Answer with a JSON object{' that has:' if lines else '.'}{''.join(lines)}"


def _asking(name: str, field: Values) -> str:
    choices = ["yes", "no"] if field.get("type") == "boolean" else field.get("enum")
    return label(name, field) + (f" ({' / '.join(map(str, choices))})" if isinstance(choices, list) else "")


def _answer(request: Request, text: str) -> Values:
    fields = fields_of(request)
    if len(fields) == 1:
        name, field = fields.popitem()
        is_yes_or_no = field.get("type") == "boolean"
        values = {name: typed(text.strip().rstrip(".!") if is_yes_or_no else text.strip(), field)}
    else:
        values = typed(text, {"type": "object"})
    if fault := answers.first_fault(request.schema, values) if isinstance(values, dict) else "it is not a JSON object":
        raise InputError(f"That does not fit: {fault}.")
    return values
