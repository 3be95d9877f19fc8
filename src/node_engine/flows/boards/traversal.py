"""One run of one board: visit its nodes in turn, and carry values along its wires."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from node_engine.core.errors import FAILURES, DefinitionError, FlowError, LimitError, suggest
from node_engine.core.scope import Outcome, Scope
from node_engine.core.values import Values, clone, plain
from node_engine.flows.boards import failures
from node_engine.flows.boards.bubbling import Memory, gather_inputs
from node_engine.flows.boards.references import with_absolute_paths
from node_engine.flows.boards.values import truthy
from node_engine.flows.boards.wiring import ERROR, Node, Wire, lists

if TYPE_CHECKING:
    from node_engine.flows.boards.board import Board
    from node_engine.flows.boards.kits import Kits


class Traversal:
    """Values are never changed in place, so nodes, queues and events share them. User code gets copies."""

    node: Node

    def __init__(self, board: Board, scope: Scope, inputs: Values) -> None:
        self.board, self.scope = board, scope
        self.visits: deque[str] = deque()
        self.queues: dict[str, dict[str, deque[object]]] = {}
        self.constants: dict[str, Values] = {}
        self.unshown: str | None = None  # an argument of the call under way that is too bulky to record each time
        scope.frame.state = self
        caller = scope.frame.caller
        # Whether a board's own node called it. Text in a path is a call from user code.
        self.direct = bool(caller and isinstance(caller.frame.state, Traversal) and type(caller.path[-1]) is int)
        if not self.direct:
            inputs = plain(inputs, "inputs") if scope.run.strict else clone(inputs)
        while caller and not isinstance(caller.frame.state, Traversal):
            caller = caller.frame.caller
        self.outer: Traversal | None = caller.frame.state if caller else None  # the nearest board above
        self.kits: Kits = self.outer.kits if self.outer else board.kits.under(scope.run.options)
        self.memory = Memory(inputs | board.args if board.args and scope.frame.caller else inputs)

    async def run(self) -> Values:
        scope, wiring, visits, queues = self.scope, self.board.wiring, self.visits, self.queues
        caller, nodes, execute, number = scope.frame.caller, wiring.nodes, self._execute, 0
        visits.extend(wiring.entries(None if caller else scope.run.options.start))
        if not visits:
            await self._refuse_to_start()
        try:
            while visits:
                number += 1
                name = visits.popleft()
                node = self.node = nodes.get(name) or self._refuse_target(name)
                inputs = node.configuration.copy()
                if name in self.constants:
                    inputs.update(self.constants[name])
                if waiting := queues.get(name):
                    for port, queue in waiting.items():
                        if queue:
                            inputs[port] = queue[0]
                if node.required and not inputs.keys() >= node.required.keys():
                    await scope.skip(number, node.descriptor, inputs, [p for p in node.required if p not in inputs])
                    continue
                outcome = await scope.run_node(number, node.descriptor, inputs, execute)
                outputs = outcome.outputs
                if outcome.effects:
                    self.memory.remember(outcome.effects["answers"])
                if waiting:
                    for queue in waiting.values():
                        if queue:
                            queue.popleft()
                if outputs is None:
                    self._follow(node.on_success.wires, {})
                elif outcome.error:
                    if not node.on_failure.wires:
                        raise failures.uncaught(outputs[ERROR]) from outcome.cause
                    self._follow(node.on_failure.wires, outputs)
                elif node.type == "output":
                    return outputs if self.direct else clone(outputs)
                else:
                    self._follow(node.on_success.wires, outputs)
            return {}
        finally:
            scope.frame.state = None  # breaks a cycle, so that a large map leaves nothing to collect
            if (self.memory.answers or self.memory.fresh) and self.outer and self.direct:
                self.memory.pass_to(self.outer.memory)

    def _follow(self, wires: list[Wire], outputs: Values) -> None:
        for to, out, into, constant in wires:
            self.visits.append(to)
            if out == "*":
                for port, value in outputs.items():
                    if value is not None:
                        self._deliver(to, port, value, constant)
            elif out and (value := outputs.get(out)) is not None:
                self._deliver(to, into, value, constant)
        if len(self.visits) > (limit := self.scope.run.options.limits.steps):
            raise LimitError(
                f"'{self.board.name}' has more visits waiting than the limit of {limit:,} steps allows. "
                "Give the loop an exit, or raise the `steps` limit."
            )

    def _deliver(self, to: str, port: str, value: object, constant: bool) -> None:
        if constant:
            self.constants.setdefault(to, {}).setdefault(port, value)
        elif (waiting := self.queues.get(to)) is None:
            self.queues[to] = {port: deque((value,))}
        elif port in waiting:
            waiting[port].append(value)
        else:
            waiting[port] = deque((value,))

    async def _execute(self, scope: Scope, inputs: Values) -> Outcome:
        """What is raised here is fatal. What a handler raises is the node's failure, which a board may catch."""
        node = self.node
        cause: BaseException | None = None
        if node.type == "output":
            return Outcome(self._output(scope, inputs), None, None, node.on_success.edges)
        if node.type == "input":
            asking = gather_inputs(self, scope, inputs.get("schema")) if scope.frame.caller else scope.ask(inputs)
            outputs = with_absolute_paths(await asking, self.board)
        else:
            handler = self.kits.known.get(node.type) or await self.kits.find(node.type, scope)
            try:
                outputs = await handler(scope, with_absolute_paths(inputs, self.board))
            except FAILURES as error:
                outputs, cause = {ERROR: failures.raised(error)}, error
        effects = {"answers": self.memory.take_fresh()} if self.memory.fresh else None
        if ERROR not in outputs or not truthy(outputs[ERROR]):
            return Outcome(outputs, None, effects, node.on_success.edges)
        record = failures.record(scope, inputs, outputs[ERROR])
        if isinstance(cause, FlowError):
            cause = cause.__cause__
        described = {"type": "Error"} | record["error"]
        return Outcome(outputs | {ERROR: record}, described, effects, node.on_failure.edges, cause)

    def _output(self, scope: Scope, inputs: Values) -> Values | None:
        """The result, if this node ends a call."""
        values = inputs.copy()
        values.pop("schema", None)
        called = scope.frame.caller is not None
        if called and not lists(self.node.configuration.get("schema"), "behavior", "bubble"):
            return values
        scope.output(clone(values), bubbled=called)
        return None

    async def _refuse_to_start(self) -> None:
        scope, board = self.scope, self.board
        scope.run.budget.steps -= 1  # or a loop could map over such a board without end
        await scope.checkpoint()
        label = (None if scope.frame.caller else scope.run.options.start) or "default"
        advice = f"No node has the start label '{label}'." if board.wiring.tagged else failures.NO_ENTRY
        raise DefinitionError(f"'{board.name}' has nowhere to start. {advice}")

    def _refuse_target(self, name: str) -> Node:
        hint = suggest(name, self.board.wiring.nodes)
        raise DefinitionError(f"In '{self.board.name}', an edge goes to '{name}', and no node has that id.{hint}")
