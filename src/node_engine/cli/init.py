"""`node-engine init`."""

import json
from pathlib import Path

import click

from node_engine.cli.options import Command
from node_engine.core.errors import InputError

STARTER = Path(__file__).parent.parent / "starter"
SCHEMAS = ".vscode/schemas"

_JSON = {
    "step-flow": ["*.flow.json"],
    "board": ["*.bgl.json", "*.board.json"],
    "registry": ["registry.json"],
    "tools": ["tools.json"],
}
_YAML = {
    "flow.flex": ["flow.flex.yaml", "flow.flex.yml"],
    "flow.dag": ["flow.dag.yaml", "flow.dag.yml"],
    "run": ["run.yml", "run.yaml"],
    "connection": ["connection.yml", "connection.yaml", "*.connection.yml", "*.connection.yaml"],
}


@click.command(cls=Command)
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a small project in FOLDER, with schemas for VS Code. No file is ever overwritten."""
    starter = {
        file.relative_to(STARTER).as_posix(): file.read_text(encoding="utf-8")
        for file in sorted(STARTER.rglob("*.*"))
        if "__pycache__" not in file.parts
    }
    # Its files name each other, so half of them would not run.
    taken = [name for name in starter if name != "README.md" and (folder / name).exists()]
    for name, text in (({} if taken else starter) | _editor_files()).items():
        click.echo(f"{'wrote' if _create(folder / name, text) else 'kept '} {folder / name}", err=True)
    if taken:
        click.echo(f"{folder / taken[0]} is there already, so the example flows were left out.", err=True)
    else:
        click.echo(f"Try it: node-engine flow test {folder / 'chat.json'} --inputs message=Hello", err=True)


def _editor_files() -> dict[str, str]:
    from node_engine.schemas import schema_files

    settings = {
        "json.schemas": [{"fileMatch": v, "url": f"./{SCHEMAS}/{name}.schema.json"} for name, v in _JSON.items()],
        "yaml.schemas": {f"./{SCHEMAS}/{name}.schema.json": patterns for name, patterns in _YAML.items()},
    }
    return {
        ".gitignore": ".env\n__pycache__/\n",
        ".vscode/settings.json": json.dumps(settings, indent=2) + "\n",
        ".vscode/extensions.json": json.dumps({"recommendations": ["redhat.vscode-yaml"]}) + "\n",
    } | {f"{SCHEMAS}/{name}": text for name, text in schema_files().items()}


def _create(path: Path, text: str) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() or path.is_symlink():
            return False
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return True
