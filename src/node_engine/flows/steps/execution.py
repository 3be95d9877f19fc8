"""One run of a step flow: pick the next step, call its component, and note what that changed."""

from __future__ import annotations

from inspect import isawaitable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from node_engine.components.changes import Changes, apply
from node_engine.components.config import is_true
from node_engine.components.contract import EXIT, FlowComponent, FlowDefinition, FlowStatus, Timing
from node_engine.core.errors import FAILURES, DefinitionError, FlowError, describe
from node_engine.core.events import Log
from node_engine.core.scope import Outcome, Scope
from node_engine.core.threads import in_thread
from node_engine.core.values import Values, clone, plain
from node_engine.flows.steps.attempts import with_policy
from node_engine.flows.steps.plan import Step, StepSpec

if TYPE_CHECKING:
    from node_engine.flows.steps.flow import StepFlow

MAX_LOG = 10_000  # lines in `status.log`; the run's record has them all
STEP_BYTES = 2**18  # of lists and dicts in the context, for which a step counts once more


class Execution:
    __slots__ = ("changes", "component", "definition", "flow", "next", "plan", "scope", "step")

    step: Step
    next: str

    def __init__(self, flow: StepFlow, scope: Scope, inputs: Values) -> None:
        run, sent = scope.run, flow.spec.status
        context = clone(flow.context | inputs)
        if run.strict and scope.path:
            context = plain(context, "context")
        status = FlowStatus(None, None, [*(sent.log or ())], [*(sent.trace or ())]) if sent else FlowStatus()
        self.flow, self.scope, self.plan = flow, scope, flow.plan
        self.definition = FlowDefinition(flow.name, run.info.session_id, context, status, self._list)
        self.definition.registry = flow.spec.registry
        self.changes: Changes | None = None
        self.component: FlowComponent | None = None
        scope.frame.state = self
        if not scope.path:
            run.state, run.on_log = self, self._log

    async def run(self) -> Values:
        scope, definition, run, only = self.scope, self.definition, self.scope.run, self.flow.only
        status, execute, limit = definition.status, self._execute, run.options.limits.value_bytes
        position, number = self.plan.position(only) if only else self.plan.index.get("start", 0), 0
        while position < len(self.plan.steps):
            step = self.step = self.plan.steps[position]
            status.current_component = step.label
            number += 1
            if run.changes and (forked := run.changes.pop((*scope.path, number), None)):
                definition.context.update(clone(forked))
                self.changes = None
            config = step.filled(definition.context, limit) if step.open else step.config
            started = perf_counter()
            outcome = await scope.run_node(number, step.node, config, execute)
            status.trace.append(Timing((perf_counter() - started) * 1000, step.label))
            if outcome.replayed:
                self._replay(outcome)
            key = outcome.effects and outcome.effects.get("next")
            if outcome.error and not key:
                raise FlowError.at(step.node, config, outcome.error) from outcome.cause
            if only:
                self.next = key or next((each.key for each in self.plan.steps[self.plan.index[only] + 1 :]), EXIT)
                return definition.context
            position = self.plan.position(key) if key else self.plan.index[step.key] + 1
        definition.context["session_id"] = definition.session_id
        return definition.context

    async def _execute(self, scope: Scope, config: Values) -> Outcome:
        step, definition, run = self.step, self.definition, scope.run
        if self.changes is None and (run.watched or run.strict):
            self.changes = Changes(definition.context, run.strict)
        given = self.component = FlowComponent(
            step.key, step.name, clone(config) if config else {}, step.component.type
        )
        outcome = Outcome()
        try:
            if step.policy:
                given, result = await with_policy(self, scope, config)
            elif step.component.is_async:
                result = await step.component.call(definition, given)
            else:
                result = await in_thread(step.component.call, definition, given)
            if result is not None or definition.listed is not None or given.config != config:
                if type(result) is not str and isawaitable(result):
                    result = await result
                outcome.effects = self._effects(result, given, config, run.strict)
        except FAILURES as error:
            self._fail(outcome, error)
        self.component = definition.listed = None
        if self.changes:
            self._note_changes(outcome, self.changes)
        return outcome

    def _fail(self, outcome: Outcome, error: BaseException) -> None:
        outcome.error, outcome.cause = describe(error), error
        outcome.effects = {name: edit for name, edit in (outcome.effects or {}).items() if name != "next"}
        if not isinstance(self.definition.context, dict):
            self.definition.context = {}
        if (policy := self.step.policy) and policy.on_error:
            outcome.effects["next"] = policy.on_error
            self.definition.context["error"] = outcome.error["message"]

    def _note_changes(self, outcome: Outcome, changes: Changes) -> None:
        outcome.outputs, effects = changes.take(self.definition.context)
        if changes.compared:  # or else a loop that appends without end would take hours to reach the limit
            self.scope.run.budget.steps -= changes.compared // (STEP_BYTES if self.scope.trusted else STEP_BYTES // 8)
            changes.compared = 0
        if changes.refusal:
            if not outcome.error:
                self._fail(outcome, changes.refusal)
                outcome.outputs |= changes.take(self.definition.context)[0]
            changes.refusal = None
        if effects:
            outcome.effects = (outcome.effects or {}) | effects

    # What a step does besides changing the context.

    def _effects(self, result: Any, component: FlowComponent, config: Values, strict: bool) -> Values:
        if type(result) is not str:
            component, result = _read_result(result, component)
        effects: Values = {}
        plan, step = self.plan, self.step
        if component.config != config:
            edits = {key: new for key, new in component.config.items() if key not in config or config[key] != new}
            dropped = [key for key in config if key not in component.config]
            effects["config"] = {
                "set": plain(edits, "config") if strict else clone(edits),
                "removed": dropped,
            }
            step = _reconfigured(step, effects["config"])
            plan = plan.with_step(step)
        if self.definition.listed is not None:
            steps = [_entry(each, plan, step) for each in self.definition.listed]
            if steps != [_entry(each, plan, step) for each in self._list()]:
                effects["flow"] = plain(steps, "flow") if strict else steps
                plan = plan.edited(effects["flow"])
        if result is None and step.key not in plan.index:  # it took itself out of the list
            later = self.plan.steps[self.plan.index[step.key] :]
            result = next((each.key for each in later if each.key in plan.index), EXIT)
        if result:
            if not self.flow.only:  # alone, it is the caller who goes on
                plan.position(result)
            effects["next"] = result
        self.plan = plan
        return effects

    def _replay(self, outcome: Outcome) -> None:
        effects = outcome.effects or {}
        apply(self.definition.context, outcome.outputs or {}, effects)
        self.changes = None
        if "config" in effects:
            self.plan = self.plan.with_step(_reconfigured(self.step, effects["config"]))
        if "flow" in effects:
            self.plan = self.plan.edited(effects["flow"])

    def _list(self) -> list[FlowComponent]:
        running = self.component
        return [
            running
            if running and running.key == step.key
            else FlowComponent(step.key, step.name, clone(step.written), step.component.type)
            for step in self.plan.steps
        ]

    def is_literal(self, key: str) -> bool:
        """Whether the running step's config has this value as it was written, not from the context."""
        return key not in self.step.open and key not in self.step.settled

    def _log(self, line: Log) -> None:
        entry = {"namespace": line.namespace, "level": line.level, "message": line.message}
        if len(self.definition.status.log) < MAX_LOG:
            self.definition.status.log.append(entry)
        if is_true(self.definition.context.get("stream_log")):
            self.scope.run.publish("log", entry)


def _read_result(result: Any, component: FlowComponent) -> tuple[FlowComponent, str | None]:
    match result:
        case None:
            return component, None
        case FlowComponent():
            return result, None
        case (FlowComponent() | None as updated, str() | None as key):
            return updated or component, key
    raise DefinitionError(
        f"A component returns nothing, the next key, or (flow_component, next), not {result!r:.80}. "
        "Put results in flow_definition.context."
    )


def _reconfigured(step: Step, edits: Values) -> Step:
    written = {key: value for key, value in step.written.items() if key not in edits["removed"]} | edits["set"]
    return Step(StepSpec(step.key, step.name, written), step.component, step.settled.union(edits["set"]))


def _entry(component: Any, plan: Any, running: Step) -> Values:
    """A member of `flow_definition.flow` as it is recorded. The running step keeps its placeholders."""
    if isinstance(component, dict):
        component = FlowComponent(component.get("key", ""), component.get("name", ""), component.get("config") or {})
    if component.key == running.key and component.name == running.name:
        return running.label | {"config": running.written, "settled": sorted(running.settled)}
    known = plan.steps[plan.index[component.key]].settled if component.key in plan.index else ()
    return {
        "key": component.key,
        "name": component.name,
        "config": component.config,
        "settled": sorted(known),
    }
