"""Turns rows of data, and the lines of an earlier batch, into a flow's inputs."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct

from node_engine.batch.messages import Loaded
from node_engine.batch.numbers import Numbers
from node_engine.batch.tables import column_key
from node_engine.core.errors import EngineError, InputError, describe, suggest
from node_engine.core.forms import typed
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json, Values, decode, encode
from node_engine.store.batches import Finished

DATA, INPUTS, OUTPUTS = "data", "run.inputs", "run.outputs"

_REFERENCE = re.compile(r"\s*\$\{\s*([^{}]*?)\s*\}\s*")


class Work(Struct, array_like=True, gc=False):
    """A line that has yet to run."""

    line: int
    inputs: bytes  # as JSON
    place: str  # of its row in the data
    fingerprint: int
    lacking: str | None  # a column that its row must have, and has not
    strikes: int = 0
    retries: int = 0

    @classmethod
    def of(cls, line: int, inputs: bytes, place: str, lacking: str | None) -> "Work":
        return cls(line, inputs, place, int.from_bytes(blake2b(inputs, digest_size=7).digest()), lacking)

    def failure(self, error: EngineError) -> Finished:
        return Finished(self.line, encode(SHARED.mask(decode(self.inputs))), None, encode(describe(error)))


class Column(Struct, frozen=True):
    source: str
    name: str


def parse_mapping(mapping: Values, sources: Iterable[str]) -> dict[str, Column | Json]:
    """Each input's column or literal value. `sources` are those that the batch has."""
    parsed: dict[str, Column | Json] = dict(mapping)
    for name, value in mapping.items():
        if not (isinstance(value, str) and (reference := _REFERENCE.fullmatch(value))):
            continue
        source = next((each for each in (DATA, INPUTS, OUTPUTS) if reference[1].startswith(each + ".")), None)
        if not source:
            forms = "${data.column}, ${run.outputs.name} or ${run.inputs.column}"
            raise InputError(f"The mapping {name}={value} refers to nothing. Write {forms}.")
        if source not in sources:
            raise InputError(f"The mapping {name}={value} needs {'--data' if source == DATA else '--run'}.")
        parsed[name] = Column(source, reference[1].removeprefix(source + "."))
    if parsed and not any(isinstance(each, Column) for each in parsed.values()):
        raise InputError(
            "The column mapping holds only fixed values. Name at least one column, as in text='${data.text}'. "
            "In a shell, that needs single quotes."
        )
    return parsed


class Mapper:
    """An input that the mapping leaves out reads the column of its own name, or else takes its default."""

    def __init__(self, mapping: dict[str, Column | Json], flow: Loaded, main_source: str) -> None:
        declared = flow.inputs.get("properties", {})
        self._fields: Values = {name: field if isinstance(field, dict) else {} for name, field in declared.items()}
        self._required = set(flow.inputs.get("required", ()))
        self._main, self._takes_any = main_source, flow.takes_any
        given = {_find(tuple(self._fields), name) or name: each for name, each in mapping.items()}
        self.unknown = [] if flow.takes_any else [name for name in given if name not in self._fields]
        self._named = {name for name, each in given.items() if isinstance(each, Column)}
        self._plan = {name: Column(main_source, name) for name in self._fields} | given
        self._columns = {name: each for name, each in self._plan.items() if isinstance(each, Column)}
        self._unseen = {name for name in self._columns if name in self._named or name in self._required}
        types = {name: _types(field) - {"null"} for name, field in self._fields.items()}
        numeric = (name for name, each in types.items() if each <= {"integer", "number"})
        self._numbers = {name: Numbers(name, types[name] == {"integer"}) for name in numeric}
        self._examples: dict[str, Values] = {}

    def wanted(self, source: str) -> list[str]:
        return [column.name for column in self._columns.values() if column.source == source]

    def inputs(self, line: int, sources: dict[str, Values]) -> tuple[Values, str | None]:
        """The line's inputs, and the column that it lacks, if it cannot run without."""
        inputs, lacking, used = {}, None, set()
        self._examples = self._examples or sources
        for name, value in self._plan.items():
            if isinstance(value, Column):
                row = sources[value.source]
                column = value.name if value.name in row else _find(tuple(row), value.name)
                if column is None and value.name == "line_number":  # as in Prompt flow, every row has that one
                    column, row = value.name, {value.name: line}
                if column is None:
                    lacking = value.name if name in self._required else lacking
                    continue
                self._unseen.discard(name)
                if value.source == self._main:
                    used.add(column)
                value = row[column]
            if type(value) is str and (field := self._fields.get(name)):
                if not value and name not in self._required and "string" not in _types(field):
                    continue  # an empty cell, where a number or a list may be left out
                if numbers := self._numbers.get(name):
                    value = numbers.read(value)
                if self._takes_any:  # the other kinds convert their own
                    value = typed(value, field)
            inputs[name] = value
        if self._takes_any:
            inputs = {name: value for name, value in sources[self._main].items() if name not in used} | inputs
        return inputs, lacking

    def check(self) -> None:
        """Once all rows are mapped: refuse a column that none of them had."""
        for name in (name for name in self._columns if name in self._unseen and self._examples):
            column = self._columns[name]
            known = list(self._examples[column.source])
            where = "The data" if column.source == DATA else f"The earlier run's {column.source[4:]}"
            listed = ", ".join(f"'{each:.40}'" for each in known[:30])
            advice = (
                "" if name in self._named else f" Map one with --column-mapping {name}='${{{column.source}.COLUMN}}'."
            )
            raise InputError(
                f"{where} has no column '{column.name}', for the input '{name}'.{suggest(column.name, known)} "
                f"Its columns are: {listed}.{advice}"
            )


def _types(field: Values) -> set[str]:
    named = [each.get("type", "string") for each in field.get("anyOf", [field])]
    return {kind for each in named for kind in ([each] if isinstance(each, str) else each)}


@lru_cache(1024)
def _find(names: tuple[str, ...], wanted: str) -> str | None:
    """The name that is `wanted`, whatever its case and spaces."""
    if wanted in names:
        return wanted
    found = [name for name in names if column_key(name) == column_key(wanted)]
    if len(found) > 1:
        raise InputError(f"Both '{found[0]}' and '{found[1]}' could be '{wanted}'. Name one exactly, in the mapping.")
    return found[0] if found else None
