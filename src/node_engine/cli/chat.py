"""`flow test --interactive`: a conversation in the terminal."""

from typing import TextIO

import click
from msgspec.structs import replace

from node_engine.cli import terminal
from node_engine.core import events as ev
from node_engine.core.errors import DefinitionError
from node_engine.core.flow import Chat, Flow
from node_engine.core.journal import ChunkGuard
from node_engine.core.options import Options
from node_engine.core.run import new_id
from node_engine.core.runner import Runner
from node_engine.core.values import Values


async def chat(flow: Flow, fixed: Values, options: Options, out: TextIO, verbose: bool) -> bool:
    """Until the input ends. `fixed` holds the flow's other inputs. Returns whether every turn succeeded."""
    if not (roles := flow.signature().chat):
        raise DefinitionError(
            f"'{flow.name}' is not a chat. Have it take `chat_history` and one other string, or mark an input "
            "with `is_chat_input: true` in its YAML. A step flow needs `message` in its context."
        )
    await flow.prepare()
    options, history, succeeded = replace(options, session_id=options.session_id or new_id()), list[Values](), True
    while True:
        try:
            message = await terminal.ask_line("User")
        except click.Abort:
            return succeeded
        inputs = {name: value for name, value in fixed.items() if name != roles.history} | {roles.input: message}
        runner = Runner(flow, options)
        bot = _Bot(runner, roles, out)
        await terminal.drive(runner, inputs | ({roles.history: history} if roles.history else {}), verbose)
        outputs = runner.outputs or {}
        bot.finish(None if runner.error else roles.reply(outputs))
        if runner.error:
            succeeded = False
            click.echo(f"Error: {terminal.explained(runner.current)}", err=True)
        elif roles.shape == "turns":
            history.append({"inputs": inputs, "outputs": outputs})
        else:
            history += [{"role": "user", "content": message}, {"role": "assistant", "content": roles.reply(outputs)}]


class _Bot:
    """Prints one answer, as it comes."""

    def __init__(self, runner: Runner, roles: Chat, out: TextIO) -> None:
        self._vault, self._out, self._field = runner.current.vault, out, roles.output
        self._guard, self._began = ChunkGuard(self._vault), False
        runner.add_event_listener("*", self._hear)

    def _hear(self, heard: ev.Event) -> None:
        for event in self._guard(heard):
            if isinstance(event, ev.Chunk) and event.field and event.field == (self._field or event.field):
                self._field = event.field
                self._say(event.text)

    def _say(self, text: str) -> None:
        click.echo("Bot: " * (not self._began) + self._vault.mask(text), self._out, nl=False)
        self._began = True

    def finish(self, reply: str | None) -> None:
        if reply is not None and not self._began:
            self._say(reply)
        if self._began:
            click.echo(file=self._out)
