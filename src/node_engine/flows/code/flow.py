"""A function, class or instance as a flow."""

import asyncio
from collections.abc import Iterable, Sequence
from copy import copy, deepcopy
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from node_engine.core.errors import FAILURES, DefinitionError, EngineError, FlowError, InputError, describe
from node_engine.core.flow import Origin, Signature
from node_engine.core.options import Options
from node_engine.core.scope import Outcome, Scope
from node_engine.core.values import Json, Values
from node_engine.flows.code import init as initial
from node_engine.flows.code.entry import Entry, find
from node_engine.flows.code.signatures import declared, outputs_schema
from node_engine.flows.code.single import SingleNode
from node_engine.flows.code.spec import Bound, Spec, sample_of
from node_engine.flows.common.connections import setting
from node_engine.flows.common.flow import PythonFlow, read_init
from node_engine.flows.common.instance import Instance
from node_engine.flows.common.metrics import collecting
from node_engine.flows.common.parameters import bind, choices_for, is_async, object_schema
from node_engine.flows.common.results import as_rows, fields_of, to_json


class CodeFlow(SingleNode, PythonFlow):
    def __init__(self, spec: Spec, origin: Origin, options: Options, entry: Entry | None = None) -> None:
        super().__init__(spec, origin)
        self.spec, self.entry = spec, entry or find(spec, self.home)
        if (origin.url or "/").endswith("/"):  # it has no file of its own, so the folder may hold many flows
            self.name = self.entry.name
        self.description = self.description or self.entry.summary
        self.aggregates = self.entry.aggregates
        self.node = {"id": self.entry.name, "type": "python"}
        self.inputs = declared(self.entry.signature, spec.inputs, f"The inputs of '{self.entry.name}'")
        self._given = read_init(options.init)
        self._instance = Instance()
        if self._given and not entry and self._bound.objects:
            name = self._bound.objects[0]
            raise InputError(
                f"The init value '{name}' is of type {type(self._given[name]).__name__}. A flow that is a file takes "
                "JSON, connections and model configurations. To pass any other object, give the class as the flow."
            )

    @cached_property
    def _init(self) -> Values | None:
        recorded = self.spec.bound and self.spec.bound.init
        return self._given or (None if recorded else sample_of(self.spec, self.home, "init"))

    @cached_property
    def _bound(self) -> Bound:
        bound = self.spec.bound or Bound()
        return initial.conceal(self._init, bound) if self._init else bound

    @cached_property
    def definition(self) -> Json:
        return msgspec.to_builtins(replace(self.spec, sample=None, bound=self._bound)) | self.stored_variables

    def sample(self) -> Values | None:
        return sample_of(self.spec, self.home, "inputs")

    @cached_property
    def _signature(self) -> Signature:
        outputs = outputs_schema(self.entry.signature.returns, self.spec.outputs)
        return Signature(object_schema(self.inputs.values()), outputs, self.spec.chat(self.inputs, "messages"))

    def signature(self) -> Signature:
        return self._signature

    def problems(self) -> Sequence[str]:
        try:
            self.entry.check_aggregate()
            declared(self.entry.constructor, self.spec.init, f"The init of '{self.entry.name}'")
            self.signature()
        except EngineError as error:
            return [str(error)]
        return ()

    # The instance.

    async def prepare(self) -> None:
        await self._build(self._instance, None)

    def replica(self) -> "CodeFlow":
        twin, entry = copy(self), self.entry
        twin._instance = Instance(own_thread=not entry.is_async)
        if not (entry.is_class or (entry.is_function and not hasattr(entry.target, "__self__"))):
            try:
                twin._instance.value = deepcopy(entry.target)
            except FAILURES:  # it holds a lock or a socket, so the lines take turns with it
                if not isinstance(self._instance.turn, asyncio.Lock):
                    self._instance = twin._instance
                    self._instance.turn = asyncio.Lock()
                twin._instance = self._instance
        return twin

    async def _build(self, instance: Instance, scope: Scope | None) -> None:
        entry, bound = self.entry, self._bound
        entry.check_aggregate()
        if instance.built:
            return
        values = self._init
        if values is None:  # from the record, which holds no secrets
            secrets = initial.known_secrets(bound)
            if scope and not secrets and bound.secrets:
                secrets = await scope.secrets(list(bound.secrets))
            values = initial.reveal(bound, secrets)
        if entry.is_class or values:
            await instance.build(partial(self._construct, values), entry.is_async)
        else:
            instance.value = entry.target

    def _construct(self, values: Values) -> Any:
        entry, signature = self.entry, self.entry.constructor
        parameters = declared(signature, self.spec.init, f"The init of '{entry.name}'", setting)
        surplus = {name: value for name, value in values.items() if name not in parameters}
        for name in () if signature.takes_any else surplus:
            raise InputError(f"'{entry.name}' takes no init value '{name}'.{choices_for(name, parameters)}")
        arguments = bind(parameters.values(), values, "init value") | surplus
        try:
            return signature.call(entry.target, arguments)
        except FAILURES as error:
            raise DefinitionError(f"{entry.name}.__init__ failed: {describe(error)['message']}") from error

    # Running.

    async def run(self, scope: Scope, inputs: Values) -> Values:
        self.check_environment(scope)
        if not self._instance.built:
            await self._build(self._instance, scope)
        return await super().run(scope, inputs)

    async def work(self, scope: Scope, arguments: Values) -> Outcome:
        instance, entry = self._instance, self.entry
        async with instance.turn:
            instance.used = True
            returned = await instance.call(partial(entry.signature.call, instance.value, arguments), entry.is_async)
            return await self.outcome(scope, returned, instance.in_thread)

    async def aggregate(self, scope: Scope, lines: Iterable[Json]) -> Values:
        instance = Instance(own_thread=True) if self._instance.used else self._instance
        await self._build(instance, scope)
        method, node = instance.value.__aggregate__, {"id": "__aggregate__", "type": "python"}
        with collecting(scope) as metrics:
            try:
                returned = await instance.call(partial(method, list(map(as_rows, lines))), is_async(method))
            except FAILURES as error:
                raise FlowError.at(node, {}, describe(error)) from error
        if (fields := fields_of(returned)) is None and returned is not None:
            scope.log(f"__aggregate__ returned a {type(returned).__name__}. Only a dict becomes metrics.", "warning")
        metrics.update(to_json(dict(fields or {}), "metrics"))
        return metrics
