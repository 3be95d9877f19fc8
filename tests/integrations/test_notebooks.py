"""The example notebooks in a real kernel, and what flows, runs and batches show there."""

import os
import re
from html.parser import HTMLParser

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient
from support import BIN, PROJECT, steps

from node_engine import Batches, Inspector, create_runner, load_flow, open_run

HARMLESS = re.compile(
    "div|p|b|span|code|details|summary|table|thead|tbody|tr|th|td|svg|g|title|rect|text|polyline|path"
)
HOSTILE = '"><script src=x></script><img src=x onerror=alert(1)>&amp;'


class Page(HTMLParser):
    """The text of some HTML, by the tags that enclose it. It may hold nothing that runs or loads."""

    def __init__(self, html):
        super().__init__()
        self.open, self.texts = [], []
        self.feed(html)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        assert HARMLESS.fullmatch(tag)
        assert not [name for name, _ in attributes if re.match("on|src|href", name)]
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, text):
        self.texts.append((tuple(self.open), text))

    def within(self, *tags):
        return [text for around, text in self.texts if around[-len(tags) :] == tags]

    def __contains__(self, words):
        return any(words in text for _, text in self.texts)


def shown(subject):
    return Page(subject._repr_html_())


def execute(notebook):
    """The HTML results of its cells, and the plain ones."""
    os.environ.update(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", IPYTHONDIR=os.path.abspath(".ipython"))  # noqa: PTH100
    NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type != "execute_result"] == []
    results = [output.data for output in outputs]
    return [Page(each["text/html"]) for each in results if "text/html" in each], [
        each["text/plain"] for each in results
    ]


def example(name):
    notebook = nbformat.read(PROJECT / "examples" / "notebooks" / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    return notebook


def test_develop_a_component():
    (graph, tree), plain = execute(example("develop-a-component"))
    assert graph.within("g", "title") == tree.within("summary", "b") == ["redact", "check", "flag"]
    assert "Hid 1 addresses." in tree
    assert "'text': 'My address is [email].'" in plain[-1]


def test_evaluate_a_flow():
    (lines, scores, tree), plain = execute(example("evaluate-a-flow"))
    assert lines.within("th") == ["line", "inputs.ticket", "outputs.team"]
    assert lines.within("td")[:3] == ["0", "My invoice shows the wrong address.", "billing"]
    assert (scores.within("th")[0], scores.within("td")[0]) == ("accuracy", "0.75")
    assert "fully charged" in tree
    assert "fully charged.\", 'technical', 'billing')" in plain[-2]


def test_a_runner_in_a_kernel_shows_its_latest_run_and_its_question(root):
    cells = [
        f"from node_engine import create_runner\nrunner = create_runner({str(root / 'refund.json')!r})",
        "await runner.run({'message': '5'}); runner",
        "for values in {'answer': True}, {'message': '6'}, {'answer': False}: await runner.run(values)",
        "runner",
    ]
    (paused, latest), _ = execute(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))))
    assert "Refund the order of 5?" in paused
    assert latest.within("summary", "b") == ["refund", "look_up"]
    assert "order of 6" in latest


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("memory.json", ["keep", "recall", "say"]),
        ("loop.json", ["go", "ask", "say", "out"]),
        ("add", ["add"]),
        ("dag", ["recall"]),
        ("greet.prompty", ["greet"]),
    ],
)
def test_each_kind_of_flow_is_a_graph(root, name, nodes):
    assert set(nodes) <= set(shown(load_flow(root / name)).within("g", "title"))


@pytest.mark.parametrize(
    ("name", "inputs", "words"),
    [
        ("hello.json", {"name": "Ada"}, "Hello Ada"),
        ("add", {"a": 2}, '"total":3'),
        ("dag", {"question": "why"}, '"output":"why"'),
        ("poet", {"question": "BREAK"}, "out of ink"),
    ],
)
async def test_each_kind_of_recorded_run_is_a_tree(root, name, inputs, words):
    runner = create_runner(root / name, store="sqlite:///runs.db")
    await runner.run(inputs)
    assert words in shown(runner)


async def test_a_paused_run_that_is_opened_again(root):
    runner = create_runner(root / "refund.json", store="sqlite:///runs.db")
    await runner.run({"message": "5"})
    await runner.suspend()
    assert "Refund the order of 5?" in shown(open_run(runner.id, store="sqlite:///runs.db"))


async def inspected(flow, inputs=None, **settings):
    runner, inspector = create_runner(flow, **settings), Inspector()
    runner.add_observer(inspector)
    await runner.run(inputs)
    return inspector.runs()[0]


@pytest.mark.parametrize("message", ["fail", "hi"])
async def test_secrets_are_not_saved_with_a_notebook(root, shop_key, message):
    os.environ["SHOP_KEY"] = shop_key
    html = (await inspected(root / "leak.json", {"message": message}))._repr_html_()
    assert "[secret SHOP_KEY]" in html
    assert shop_key not in html


async def test_users_text_stays_text():
    def hostile(flow, component):
        flow.context[HOSTILE] = HOSTILE
        raise ValueError(HOSTILE)

    definition = steps((HOSTILE, HOSTILE), context={HOSTILE: 1}) | {"key": HOSTILE}
    flow = load_flow(definition, components={HOSTILE: hostile})
    rows = [{"text": HOSTILE}, {"text": ""}]
    batch = Batches().run(lambda text: {HOSTILE: text[0]}, rows, display_name=HOSTILE, progress=False)
    for subject in (flow, await inspected(flow), batch):
        assert HOSTILE in shown(subject)
    assert "IndexError" in shown(batch).within("td")[-1]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.text(max_size=4)), max_size=12))
def test_any_wiring_can_be_drawn(wires):
    nodes = [{"id": str(number), "type": "passthrough"} for number in range(6)]
    edges = [{"from": str(source), "to": str(target), "out": port, "in": port} for source, target, port in wires]
    html = load_flow({"nodes": nodes, "edges": edges})._repr_html_()
    assert sorted(Page(html).within("g", "title")) == list("012345")
    assert html.count("<polyline") == len(wires)


async def test_large_things_are_cut_short():
    def grow(flow, component):
        flow.context["text"] = component.key * 1000

    flow = load_flow(steps(*((f"step{number}", "grow") for number in range(2000))), components={"grow": grow})
    assert "too many to draw" in shown(flow)
    tree = (await inspected(flow))._repr_html_()
    assert len(tree) < 1_500_000
    assert "1,500 more" in tree
    table = shown(Batches().run(lambda a: a, [{"a": number} for number in range(100)], progress=False))
    assert "100 of 100 lines" in table
    assert table.within("td")[-1] == "24"
