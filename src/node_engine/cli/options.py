"""Options and output that several commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from node_engine.core.errors import InputError
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json, Values


class ListOption(click.Option):
    """Takes several values after one flag, as in `--inputs a=1 b=2`. Its command must be a `Command`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["multiple"] = True
        super().__init__(*args, **kwargs)


class Command(click.Command):
    """Accepts `ListOption`s, and long flags written with `_` as well as `-`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {flag for param in self.params if isinstance(param, ListOption) for flag in param.opts}
        spread: list[str] = []
        repeated = None
        for word in args:
            if word.startswith("-"):
                flag, equals, value = word.partition("=")
                flag = flag.replace("_", "-")
                word, repeated = flag + equals + value, flag if flag in lists else None
            elif repeated and spread[-1] != repeated:
                spread.append(repeated)
            spread.append(word)
        return super().parse_args(ctx, spread)


class Group(click.Group):
    command_class = Command


store_option = click.option(
    "--store", metavar="URL", help="sqlite:///path, postgresql://… or none. [default: .node-engine/runs.db]"
)


def pairs(items: Iterable[str], flag: str) -> dict[str, str]:
    """`key=value` items, split at the first `=`."""
    found = {}
    for item in items:
        key, equals, value = item.partition("=")
        if not equals or not key:
            raise InputError(f"{flag} takes key=value items, and '{item}' is not one. Quote values that hold spaces.")
        found[key] = value
    return found


def values_from(items: tuple[str, ...], flag: str) -> Values:
    """`key=value` items, or the name of one JSON, YAML or JSONL file."""
    if len(items) == 1 and ("=" not in items[0] or (len(items[0]) < 250 and Path(items[0]).is_file())):
        from node_engine.files import read_values

        return read_values(Path(items[0]))
    return dict(pairs(items, flag))


def nested(items: Iterable[str], flag: str, into: Values | None = None) -> Values:
    """`a=1 tags.k=v` as `{"a": "1", "tags": {"k": "v"}}`, laid over `into`."""
    result = dict(into or {})
    for key, value in pairs(items, flag).items():
        outer, dot, inner = key.partition(".")
        earlier = result.get(outer)
        result[outer] = (earlier if isinstance(earlier, dict) else {}) | {inner: value} if dot else value
    return result


def print_json(value: Json) -> None:
    click.echo(json.dumps(SHARED.mask(value), indent=2, ensure_ascii=False))
