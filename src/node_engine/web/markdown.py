"""Markdown as a tree of elements. No HTML is made, so a page never has to parse any."""

from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_DEPTH = 40  # emphasis can be nested without end

_SCHEMES = ("http://", "https://", "mailto:")


class Element(Struct, omit_defaults=True):
    tag: str
    children: list["Element | str"]
    href: str | None = None
    start: int | None = None  # of a numbered list
    align: str | None = None  # of a table's cell


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return url.lower().startswith(_SCHEMES)

    return Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])


def render(text: str) -> list[Element | str]:
    return _elements(_parser().parse(text))


def _elements(tokens: list["Token"]) -> list[Element | str]:
    inside: list[list[Element | str]] = [[]]
    for token in tokens:
        if token.nesting < 0:
            inside.pop()
        elif not token.nesting:
            inside[-1] += _leaves(token)
        elif token.hidden or len(inside) > MAX_DEPTH:
            inside.append(inside[-1])
        else:
            inside[-1].append(element := _opened(token))
            inside.append(element.children)
    return inside[0]


def _opened(token: "Token") -> Element:
    given = {name: str(value) for name, value in token.attrs.items()}
    start = int(given["start"]) if "start" in given else None
    return Element(token.tag, [], given.get("href"), start, given.get("style", "").partition(":")[2] or None)


def _leaves(token: "Token") -> list[Element | str]:
    match token.type:
        case "inline":
            return _elements(token.children or [])
        case "fence" | "code_block":
            return [Element("pre", [token.content.removesuffix("\n")])]
        case "code_inline":
            return [Element("code", [token.content])]
        case "softbreak" | "hardbreak" | "hr":
            return [Element(token.tag, [])]
        case "image":  # loading it would tell its host whatever a model was made to put in the address
            return [Element("a", [f"Image: {token.content or token.attrs['src']}"], str(token.attrs["src"]))]
    return [token.content] if token.content else []
