"""Runs the examples of the README and of each page of the manual, top to bottom, in an empty folder.

Python blocks share one process. In a console block, each `$ ` line must succeed and print the lines below it,
where `…` stands for anything. Flags after the language: `title="name"` writes the block to that file, `model`
needs the real model, `background` starts a server, and `norun` is for what cannot run here.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support import BIN, PROJECT, free_port, wait_until

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]

INTERPRETER = """
import ast, asyncio, json, linecache, os, sys, types
sys.path.insert(0, "")
main = sys.modules["__main__"] = types.ModuleType("__main__")
answers, loop = os.fdopen(os.dup(1), "w", buffering=1), asyncio.new_event_loop()
os.dup2(2, 1)
for line in sys.stdin:
    name, source = json.loads(line)
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    if waiting := eval(compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(main)):
        loop.run_until_complete(waiting)
    answers.write("done\\n")
"""


def blocks(page):
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence":
            language, *words = shlex.split(token.info) or [""]
            flags = dict(word.partition("=")[::2] for word in words)
            yield f"{page.name}:{token.map[0] + 1}", language, flags, token.content


def commands(text):
    for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, _, shown = part.replace("\\\n", "").partition("\n")
        yield command, shown.splitlines()


def prints(output, line):
    pieces = (re.escape("".join(piece.split())) for piece in re.split(r"…|\.\.\.", line))
    return re.search(".*".join(pieces), "".join(output.split()))


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def process(command, **options):
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as started:
        try:
            yield started
        finally:
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.timeout(400)
def test_examples(page, request):
    found, port = list(blocks(page)), free_port()
    if any("model" in flags for _, _, flags, _ in found):
        request.getfixturevalue("model")
    shutil.copytree(PROJECT / "examples", "examples", ignore=shutil.ignore_patterns(".*"))
    os.environ.update(NODE_ENGINE_PORT=str(port), NODE_ENGINE_URL=f"http://127.0.0.1:{port}", BROWSER="true")
    os.environ.update(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", COLUMNS="160")
    with ExitStack() as started, ExitStack() as server:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        python = started.enter_context(process([sys.executable, "-c", INTERPRETER], **pipes))
        for place, language, flags, text in found:
            text = re.sub(r"\b8000\b", str(port), text)
            if "title" in flags:
                Path(flags["title"]).parent.mkdir(parents=True, exist_ok=True)
                Path(flags["title"]).write_text(text)
            elif language == "python" and "norun" not in flags:
                print(json.dumps([place, text]), file=python.stdin, flush=True)
                assert python.stdout.readline() == "done\n", f"{place} failed"
            elif language == "console" and "norun" not in flags:
                for command, shown in commands(text):
                    if "background" in flags:
                        server.close()
                        wait_until(lambda: not listening(port))
                        server.enter_context(process(["bash", "-c", command]))
                        wait_until(lambda: listening(port), 60)
                        continue
                    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, input="")
                    output = done.stdout + done.stderr
                    assert done.returncode == 0, f"{place}: {command}\n{output}"
                    for line in shown:
                        assert prints(output, line), f"{place}: {command}\ndid not print {line}\nbut:\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), f"{page.name} links to {target}"
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
