"""Packs a flow's folder for a cluster, without hidden files, its store or what git ignores."""

import io
import os
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from node_engine.batch.request import Request
from node_engine.core.errors import InputError, LimitError
from node_engine.flows.dedicated import root_of
from node_engine.flows.load import FOLDER_FILES, is_entry, path_of, read_definition
from node_engine.models.stored import folder as connections_folder

MAX_BYTES = 100 * 2**20
IGNORE_FILES = (".gitignore", ".amlignore")

# Hidden files are where keys are kept, and the folder of a `module:Name` may be a home folder.
_NEVER = GitIgnoreSpec.from_lines([".*", "*.env", "__pycache__", "node_modules"])

Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder that it is written in


class Shipment(NamedTuple):
    archive: bytes
    folder: str  # the worker's own, within the archive
    flow: Any  # as it is named from there
    root: str | None


def pack(request: Request, store: Path | None) -> Shipment:
    folder, file, others = _sources(request)
    root = Path(request.root) if request.root else None
    sources = [each for each in (folder, root, *others) if each]
    if not folder:  # the flow is whole in its pickle, or has a URL
        folder = root or Path(request.folder or ".")
    top = Path(os.path.commonpath([folder, *sources])).parent
    private = {connections_folder().resolve()}
    private |= {Path(f"{store.resolve()}{end}") for end in ("", "-wal", "-shm", "-owners", "-batches") if store}
    if isinstance(request.data, str) and (data := Path(request.data)).stat().st_size > 2**20:
        private.add(data.resolve())  # its rows are sent one by one
    files = {found for source in sources for found in _walk(source, _rules_above(source), private, named=True)}
    buffer, total = io.BytesIO(), 0
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        archive.mkdir(folder.relative_to(top).as_posix())
        for each in sorted(files | {file} if file else files):
            try:
                if (total := total + each.stat().st_size) > MAX_BYTES:
                    raise LimitError(
                        f"{folder} holds over {MAX_BYTES >> 20} MB to send to the cluster, by the time {each} is "
                        "reached. List what the flow does not need in .gitignore."
                    )
                archive.write(each, each.relative_to(top))
            except OSError as error:
                raise InputError(f"Cannot read {each}: {error.strerror}. List it in .gitignore.") from None
    flow = request.flow
    if file:
        flow = f"./{file.relative_to(folder).as_posix()}" + "".join(flow.partition("#")[1:])
    place = folder.relative_to(top).as_posix()
    return Shipment(buffer.getvalue(), place, flow, os.path.relpath(root, folder) if root else None)


def _sources(request: Request) -> tuple[Path | None, Path | None, list[Path]]:
    """The flow's folder, its file, and what it takes from elsewhere."""
    flow = request.flow
    if isinstance(flow, dict) or (isinstance(flow, str) and is_entry(flow)):
        return Path(request.folder or "."), None, []
    if not isinstance(flow, str):
        return _import_root(flow), None, []
    if not flow.startswith("file:"):
        return None, None, []
    file = path_of(flow)
    if file.is_dir():
        file = next((file / name for name in FOLDER_FILES if (file / name).is_file()), file / FOLDER_FILES[1])
    definition = read_definition(file)
    fields = definition if isinstance(definition, dict) else {}
    code = file.parent / str(fields.get("code") or "")
    named = [code, *(code / str(name) for name in fields.get("additional_includes") or ())]
    return root_of(flow), file, [Path(os.path.normpath(each)) for each in named]


def _import_root(flow: Any) -> Path | None:
    """The folder that a function or class was imported from, unless it is installed or was typed in."""
    module = sys.modules.get(getattr(flow, "__module__", "").partition(".")[0])
    if not (name := getattr(module, "__file__", None)):
        return None
    file = Path(name).absolute()
    if any(file.is_relative_to(sysconfig.get_path(kind)) for kind in ("purelib", "platlib", "stdlib")):
        return None
    return file.parents[1] if file.name == "__init__.py" else file.parent


def _lines(folder: Path) -> list[str]:
    files = (folder / name for name in IGNORE_FILES)
    return [line for file in files if file.is_file() for line in file.read_text("utf-8-sig", "replace").splitlines()]


def _rules_above(source: Path) -> Rules:
    """Those of the repository that it is in, except any that would leave out the whole of it."""
    above = list(source.parents)
    top = next((index for index, folder in enumerate(above) if (folder / ".git").exists()), -1)
    rules = []
    for folder in reversed([] if (source / ".git").exists() else above[: top + 1]):
        name = source.relative_to(folder).as_posix() + "/" * source.is_dir()
        lines = [line for line in _lines(folder) if not GitIgnoreSpec.from_lines([line]).match_file(name)]
        rules.append((folder, GitIgnoreSpec.from_lines(lines)))
    return rules


def _walk(path: Path, rules: Rules, skipped: set[Path], *, named: bool = False) -> Iterator[Path]:
    real, slash = path.resolve(), "/" * path.is_dir()
    verdicts = (spec.check_file(path.relative_to(base).as_posix() + slash).include for base, spec in reversed(rules))
    ignored = next((verdict for verdict in verdicts if verdict is not None), False)  # the nearest rule decides
    private = _NEVER.match_file(path.name) or _NEVER.match_file(real.name)
    if ignored or real in skipped or (private and not (named and slash)):
        return
    if path.is_file():
        yield path
    elif path.is_dir() and not (path / "pyvenv.cfg").exists():
        rules = [*rules, (path, GitIgnoreSpec.from_lines(_lines(path)))]
        for inner in path.iterdir():
            yield from _walk(inner, rules, skipped | {real} if inner.is_dir() else skipped)  # a link may lead back
