"""`additional_includes`: files and folders from elsewhere that must appear at a flow's root.

The user's folder is never touched. A temporary one stands in for it, made of links.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from node_engine.core.errors import DefinitionError
from node_engine.importing import stamp

_staged: dict[object, Path] = {}


def staged(folder: Path, includes: Sequence[str]) -> Path:
    included = [Path(os.path.normpath(folder / name)) for name in includes]
    for name, path in zip(includes, included, strict=True):
        if not path.exists():
            raise DefinitionError(f"additional_includes names '{name}', and there is no {path}.")
    sources = [*sorted(folder.iterdir()), *included]
    version = tuple((each, each.suffix == ".py" and stamp(str(each))) for each in sources)
    if version not in _staged:
        stage = Path(tempfile.mkdtemp(prefix="node-engine-"), folder.name)
        _lay(sources, stage)
        atexit.register(_remove, stage, folder, {each.name for each in sources}, os.getpid())
        _staged[version] = stage
    return _staged[version]


def _lay(sources: Iterable[Path], target: Path) -> None:
    """Folders of one name are merged. Of two files the later wins."""
    target.mkdir()
    by_name: dict[str, list[Path]] = {}
    for source in sources:
        by_name.setdefault(source.name, []).append(source)
    for name, same in by_name.items():
        last = same[-1]
        if len(same) > 1 and all(each.is_dir() for each in same):
            _lay((inner for each in same for inner in each.iterdir()), target / name)
        # A module is copied, so that `Path(__file__).resolve().parent` has the includes too.
        elif last.suffix == ".py" or os.name == "nt":
            (shutil.copytree if last.is_dir() else shutil.copy)(last, target / name)
        else:
            (target / name).symlink_to(last)


def _remove(stage: Path, folder: Path, laid: set[str], owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            for written in stage.iterdir():  # by the flow, into what it took for its own folder
                if written.name not in laid and written.name != "__pycache__" and not (folder / written.name).exists():
                    shutil.move(written, folder)
            shutil.rmtree(stage.parent)
