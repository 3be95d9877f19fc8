"""The `_repr_html_` of whatever has a picture in a notebook."""

from importlib import import_module
from typing import Any


def notebook() -> Any:
    """Found by name, as it draws things of every layer and only Jupyter calls for it."""
    return import_module("node_engine.notebook")


def as_html(subject: object) -> str:
    return str(notebook().html(subject))
