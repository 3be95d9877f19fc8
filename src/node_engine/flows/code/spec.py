"""`flow.flex.yaml`, and what the record of a run adds to it."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from node_engine.core.values import Json, Values
from node_engine.files import as_type
from node_engine.flows.common.manifest import Field, Manifest


class Bound(Struct, omit_defaults=True):
    """What a flow was loaded with, so that another process can build it again."""

    init: Values = {}
    secrets: dict[str, list[list[str | int]]] = {}  # where in `init` each goes, by name. They are not in it.
    process: str = ""  # the one that knows those secrets
    classes: dict[str, str] = {}  # of the values that were connections or model configurations
    objects: list[str] = []  # init values that JSON cannot hold
    source: Literal["file", "module", "memory"] = "file"  # the last two: it was given as an object


class Sample(Struct, forbid_unknown_fields=True):
    init: Values | None = None
    inputs: Values | None = None


class Spec(Manifest, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    entry: str
    init: dict[str, Field] | None = None
    sample: Json = None
    bound: Bound | None = None


def sample_of(spec: Spec, home: Path, part: Literal["init", "inputs"]) -> Values | None:
    """Only that part is filled in, so that a variable which the other needs may be unset."""
    if not (sample := spec.sample):
        return None
    from node_engine.models.references import resolve

    if isinstance(sample, str):
        sample = resolve(sample if sample.startswith("${") else f"${{file:{sample}}}", home)
    if isinstance(sample, dict) and sample.keys() <= {"init", "inputs"}:
        sample = {part: resolve(resolve(sample.get(part), home))}
    values: Values | None = getattr(as_type(sample, Sample, "sample"), part)
    return values
