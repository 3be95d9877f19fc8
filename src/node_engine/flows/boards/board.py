"""A board, loaded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag

from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.flow import Flow, Origin, Outline, Signature
from node_engine.core.options import Options
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, plain
from node_engine.flows.boards import survey
from node_engine.flows.boards.kits import Kits
from node_engine.flows.boards.traversal import Traversal
from node_engine.flows.boards.wiring import Wiring


class Board(Flow):
    kind = "board"
    converses = True

    def __init__(self, definition: Json, origin: Origin, kits: Kits, place: str) -> None:
        self.wiring = Wiring(definition, place)
        self.url, self.root, self.trusted, self.kits = origin.url, origin.root, origin.trusted, kits
        self.parent = origin.holder if isinstance(origin.holder, Board) else None
        self.definition = definition
        self.args: Values = self.wiring.spec.args or {}
        self.graphs: Values = self.wiring.spec.graphs or {}
        self.name = str(definition.get("title") or unquote((origin.url or "board").rpartition("/")[2]))
        self.description = str(definition.get("description") or "")
        self._subgraphs: dict[str, Board] = {}

    @classmethod
    def load(cls, definition: Values, origin: Origin, options: Options) -> Board:
        address = {"url": origin.url} if origin.url and not origin.holder else {}
        definition = plain(definition, "The board") | address
        return cls(definition, origin, Kits.of(options), address.get("url", "The board"))

    def run(self, scope: Scope, inputs: Values) -> Any:
        return Traversal(self, scope, inputs).run()

    @cached_property
    def base(self) -> str:
        """What its references are relative to."""
        return urldefrag(self.url).url if self.url else Path(self.root or "").absolute().as_uri() + "/"

    def subgraph(self, name: str) -> Board:
        """One of its own `graphs`, or of the board that it is written in."""
        if found := self._subgraphs.get(name):
            return found
        family = self.family()
        owner = next((each for each in family if isinstance(each.graphs.get(name), dict)), None)
        if not owner:
            hint = suggest(name, (known for each in family for known in each.graphs))
            raise DefinitionError(f"'{family[-1].name}' has no subgraph '#{name}'.{hint or ' Add it to `graphs`.'}")
        if name not in owner._subgraphs:
            url = f"{owner.base}#{name}"
            origin = Origin(url, owner.root, owner.trusted, owner)
            owner._subgraphs[name] = Board(owner.graphs[name] | {"url": url}, origin, owner.kits, f"graphs.{name}")
        return owner._subgraphs[name]

    def family(self) -> list[Board]:
        """This board, and then each that it is written in."""
        return [self, *self.parent.family()] if self.parent else [self]

    def part(self, fragment: str) -> Board:
        """It may be the top of a run, whose record must also hold the siblings that it calls."""
        alone = copy(self.subgraph(fragment))
        alone.definition = alone.definition | {"graphs": self.graphs | alone.graphs}
        return alone

    def bound(self, args: Values) -> Board:
        """A copy with other bound arguments."""
        other = copy(self)
        other.args, other.definition = args, self.definition | {"args": args}
        return other

    @cached_property
    def contents(self) -> survey.Contents:
        return survey.Contents(self.family()[-1].definition)

    def signature(self) -> Signature:
        return survey.signature(self.wiring)

    def outline(self) -> Outline:
        return survey.outline(self.wiring)

    def problems(self) -> Sequence[str]:
        from node_engine.flows.boards.problems import problems

        return list(problems(self))

    def secret_names(self, inputs: Values) -> Iterable[str]:
        return inputs.keys() & self.contents.secret_keys

    def doubtful_names(self, inputs: Values) -> Iterable[str]:
        """Unless an `input` asks first, a secret may be asked for by code or a file that cannot be seen from here."""
        return () if survey.opens_with_input(self.wiring) else inputs.keys() - self.contents.input_ports
