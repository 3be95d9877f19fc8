"""What a batch is asked to do: from run.yml, from flags or from Python, and as it is kept for a resume."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, convert, to_builtins
from msgspec.structs import asdict, replace

from node_engine.api import make_options
from node_engine.core.errors import DefinitionError, InputError, NotJsonError
from node_engine.core.flow import Flow
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json, Values, plain, sketch
from node_engine.files import as_type, read_document, read_values
from node_engine.flows.common.secrets import KEY_NAME
from node_engine.flows.load import is_entry, locate, path_of
from node_engine.store.batches import BatchInfo, Labels

MAX_NAME = 200
MAX_CONCURRENCY = 10_000

# Keys of run.yml that mean nothing outside Azure.
IGNORED = ("$schema", "properties", "resources", "runtime", "identity", "environment", "additional_includes")
_CARRIED = (
    *("flow", "data", "run", "column_mapping", "variant", "connections", "root", "components", "kits", "folder"),
    *("concurrency", "one_per_process", "timeout"),
)


class Request(Struct, kw_only=True, forbid_unknown_fields=True):
    flow: Any = None
    data: Any = None
    run: str | None = None  # the earlier batch that this one evaluates
    column_mapping: Values | None = None
    init: Any = None
    environment_variables: Values | None = None
    variant: str | None = None
    connections: Values | None = None
    root: str | None = None
    resume_from: str | None = None

    name: str | None = None
    display_name: str | None = None
    description: str | None = None
    tags: Values | None = None

    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] | None = None
    one_per_process: bool | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    cluster: Any = None

    components: Any = None
    kits: Any = None
    folder: str | None = None  # the working directory

    @classmethod
    def of(cls, given: Values, source: str = "The batch") -> "Request":
        """Paths in `given` are relative to the current folder."""
        fields = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items() if v is not None}
        for name in ("run", "resume_from", "name", "display_name", "description"):
            value = getattr(fields.get(name), "name", fields.get(name))  # a batch stands for its name
            fields[name] = str(value) if type(value) in (int, float) else value
        request = as_type(fields, cls, source)
        if isinstance(request.flow, Flow):
            raise InputError("A batch loads its flow in worker processes. Give it the path, class or function.")
        if isinstance(request.flow, str) and not is_entry(request.flow):
            request.flow = locate(request.flow, make_options({"root": request.root}))
        for name in ("data", "init", "root"):
            if isinstance(path := getattr(request, name), str):
                setattr(request, name, os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
        return request

    def labels(self) -> Labels:
        return Labels(self.display_name, self.description, self.tags and plain(self.tags, "tags"))

    def settings(self) -> Values:
        """What a worker loads the flow with."""
        init = self._init()
        if choices := {name: getattr(self, name) for name in ("variant", "connections") if getattr(self, name)}:
            init = (init or {}) | choices
        given = {"init": init, "root": self.root, "components": self.components, "kits": self.kits}
        return {name: value for name, value in given.items() if value}

    def _init(self) -> Any:
        return read_values(Path(self.init)) if isinstance(self.init, str) else self.init

    def secrets(self) -> dict[str, str]:
        """Those among its init values, variables and fixed inputs. From now on they are masked everywhere."""
        keys = {name: value for name, value in (self.column_mapping or {}).items() if KEY_NAME.search(name)}
        concealed = (_concealed(each) for each in (self._init(), self.environment_variables, keys) if each)
        return {name: SHARED.values[name] for bound in concealed for name in bound.get("secrets", ())}

    def stored(self) -> Values:
        """Without secrets or objects. `withheld` names what a resume must be given again."""
        given = asdict(replace(self, flow=_entry_of(self.flow) or self.flow, init=None, environment_variables=None))
        kept = {name: SHARED.mask(sketch(value)) for name, value in given.items() if name != "cluster"}
        withheld = [name for name in _CARRIED if not _same(kept[name], given[name])]
        kept |= {name: None for name in withheld if name != "column_mapping"} | {"withheld": withheld}
        kept["init"], kept["init_file"] = _concealed(self._init()), self.init if isinstance(self.init, str) else None
        kept["environment_variables"] = _concealed(self.environment_variables)
        return {name: value for name, value in kept.items() if value is not None}

    def resuming(self, earlier: BatchInfo) -> "Request":
        """This request, with what it leaves out taken from the earlier batch."""
        stored = earlier.request
        past = {name: stored.get(name) for name in _CARRIED}
        lacking = [name for name in stored["withheld"] if getattr(self, name) is None]
        if self.flow is not None or not Path(past["folder"] or "").is_dir():
            del past["folder"]
        merged = replace(self, **{name: value for name, value in past.items() if getattr(self, name) is None})
        for name, given in (("init", self._init()), ("environment_variables", self.environment_variables)):
            if stored.get(name):
                found = _revealed(stored[name], given or {})
                if found is None and name == "init" and (file := stored.get("init_file")):
                    found = read_values(Path(file)) | (given or {})
                setattr(merged, name, found)
                lacking += [name] if found is None else []
        if lacking:
            raise InputError(
                f"The `{lacking[0]}` of '{earlier.name}' held a secret or a Python object, which is never stored. "
                f"To resume it, give `{lacking[0]}` again."
            )
        return merged


def read_run_file(file: Path) -> Values:
    """The fields of a run.yml, with its paths made relative to the current folder."""
    document = read_document(file)
    if not isinstance(document, dict):
        raise DefinitionError(f"{file} must hold the fields of a run, such as `flow:` and `data:`.")
    fields = {key: value for key, value in document.items() if key not in IGNORED}
    for name in ("flow", "data", "init", "root"):
        if isinstance(path := fields.get(name), str) and "://" not in path:
            if name == "flow" and is_entry(path):
                fields["folder"] = str(file.parent.absolute())
            else:
                fields[name] = str(file.parent / Path(path).expanduser())
    Request.of(fields, str(file))
    return fields


def checked_name(name: str) -> str:
    if not (0 < len(name) <= MAX_NAME and name.isprintable() and name.strip(". ")) or re.search(r"[/\\,]", name):
        raise InputError(f"A batch's name has up to {MAX_NAME} characters, and no slash or comma: {name!r:.60}.")
    return name


def default_name(flow_name: str) -> str:
    return f"{slug(flow_name)}_{datetime.now():%Y%m%d_%H%M%S_%f}"


def slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)[:50].strip("._") or "batch"


def flow_path(stored: Values) -> str | None:
    flow = stored.get("flow")
    return None if not isinstance(flow, str) else str(path_of(flow)) if flow.startswith("file:") else flow


def _entry_of(flow: Any) -> Json:
    """How another process can find the flow, if it can."""
    if isinstance(flow, (str, dict)):
        return flow
    entry = f"{getattr(flow, '__module__', '')}:{getattr(flow, '__qualname__', '')}"
    return entry if is_entry(entry) and not entry.startswith("__main__") and not hasattr(flow, "__self__") else None


def _same(kept: Json, given: Any) -> bool:
    try:
        return bool(kept == plain(given))
    except NotJsonError:
        return False


def _concealed(values: Any) -> Json:
    """As a code flow's record holds its init values: with a reference in the place of each secret."""
    if not values:
        return None
    from node_engine.flows.code.init import conceal
    from node_engine.flows.code.spec import Bound

    if not isinstance(values, Mapping):
        raise InputError(f"`init` takes names and their values, or a file of them, not a {type(values).__name__}.")
    return to_builtins(conceal(dict(values), Bound()))


def _revealed(concealed: Json, given: Values) -> Values | None:
    """The stored values under those `given`. None if a secret or an object that they need is not to be had."""
    from node_engine.flows.code.init import known_secrets, reveal
    from node_engine.flows.code.spec import Bound

    bound = convert(concealed, Bound)
    known = known_secrets(bound)
    bound = replace(
        bound,
        secrets={name: trails for name, trails in bound.secrets.items() if any(t[0] not in given for t in trails)},
        classes={name: kind for name, kind in bound.classes.items() if name not in given},
        objects=[name for name in bound.objects if name not in given],
    )
    found = {name: os.environ.get(name) or os.environ.get(str(trails[0][0])) for name, trails in bound.secrets.items()}
    try:
        return reveal(bound, found | known) | given
    except InputError:
        return None
