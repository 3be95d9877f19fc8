"""What Python does for the pages: static files, layout, outlines, Markdown and conversations."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from service_support import Server
from support import cli, steps, wait_until

from node_engine.core.errors import LimitError
from node_engine.web.layout import MAX_PARTS, Edge, Graph, Node, layout
from node_engine.web.markdown import Element, render


def test_static_files_carry_the_policy_and_nothing_else_is_served(server):
    page = server.get("/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert server.get("/", {"If-None-Match": page.headers["ETag"]}).status == 304
    assert server.get("/static/main.js").headers["Content-Type"].startswith("text/javascript")
    assert {server.get(f"/static/{name}").status for name in ("../layout.py", "%2e%2e/layout.py", "lib")} == {404}


def test_only_the_files_and_the_welcome_need_no_token(root):
    with Server(
        "flow", "serve", "--source", root / "graph", "--skip-open-browser", env={"NODE_ENGINE_TOKEN": "t" * 20}
    ) as guarded:
        assert guarded.get("/static/main.js").status == 200
        assert guarded.get("/pages/welcome").json.items() >= {"needs_token": True, "served": None}.items()
        assert guarded.get("/pages/welcome", {"Authorization": f"Bearer {'t' * 20}"}).json["served"] == "graph"
        assert {guarded.get(path).status for path in ("/chat?session_id=s", "/pages/definitions/x")} == {401}


def test_an_outline_runs_none_of_the_definitions_code(server, tmp_path):
    code = {"class": "Mine", "code": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    flow = steps(("a", "Mine"), ("b", "Unknown"), registry=[{"key": "Mine", "type": "code", "config": code}])
    outline = server.post("/pages/outline", {"definition": flow}).json
    assert [(edge["from"], edge["to"]) for edge in outline["edges"]] == [("a", "b")]
    assert not (tmp_path / "ran").exists()
    for other in ({"entry": "parts:talk"}, {"flow": 1}, {"nodes": [1], "outputs": 2}, {"nodes": 1}, None):
        assert server.post("/pages/outline", {"definition": other}).json == {"nodes": [], "edges": []}


@st.composite
def graphs(draw, prefix="", depth=2):
    names = [f"{prefix}{n}" for n in range(draw(st.integers(1, 7 if depth == 2 else 3)))]
    inner = {name: range(draw(st.integers(0, 2)) if depth else 0) for name in names[:2]}
    nodes = [Node(name, [draw(graphs(f"{name}.{n}.", depth - 1)) for n in inner.get(name, ())]) for name in names]
    edges = st.builds(Edge, st.sampled_from(names), st.sampled_from(names), st.sampled_from(["", "a label"]))
    return Graph(nodes, draw(st.lists(edges, max_size=12)))


def holds(box, x, y, inset=0):
    return box.x + inset <= x <= box.x + box.width - inset and box.y + inset <= y <= box.y + box.height - inset


@given(graphs())
def test_boxes_stand_apart_and_edges_join_them_without_crossing_one(graph):
    drawing = layout(graph)
    boxes = {box.id: box for box in drawing.boxes}
    for a, b in combinations(drawing.boxes, 2):
        if b.id.startswith(f"{a.id}."):
            assert holds(a, b.x, b.y) and holds(a, b.x + b.width, b.y + b.height)
        else:
            assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    assert sum("." not in link.source for link in drawing.links) == len(graph.edges)
    for link in drawing.links:
        assert holds(boxes[link.source], *link.points[0]) and holds(boxes[link.target], *link.points[-1])
        others = [box for box in drawing.boxes if not link.source.startswith(f"{box.id}.")]
        assert not any(holds(box, *point, inset=1) for box in others for point in link.points)


def test_a_chain_stays_straight_beside_its_jumps():
    names = list("abcdef")
    edges = [*(Edge(*pair) for pair in pairwise(names)), Edge("b", "e", "skip"), Edge("f", "a", "again")]
    boxes = layout(Graph([Node(name) for name in names], edges)).boxes
    assert len({box.x for box in boxes}) == 1
    assert [box.y for box in boxes] == sorted({box.y for box in boxes})


def test_many_long_edges_take_room_in_proportion():
    names = list(map(str, range(3000)))
    edges = [*(Edge(*pair) for pair in pairwise(names)), *(Edge(name, names[-1]) for name in names[:-2])]
    assert sum(len(link.points) for link in layout(Graph([Node(name) for name in names], edges)).links) < 120_000
    with pytest.raises(LimitError, match="too many to draw"):
        layout(Graph([Node("a")] * (MAX_PARTS + 1)))


def test_markdown_becomes_a_tree():
    item, cell = Element("li", [Element("em", ["a"])]), Element("th", ["b"], align="right")
    table = Element("table", [Element("thead", [Element("tr", [cell])])])
    assert render("3. *a*\n\n|b|\n|-:|") == [Element("ol", [item], start=3), table]
    assert len(msgspec.json.encode(render("*" * 4000 + "a" + "*" * 4000))) < 10_000


@given(
    st.lists(st.sampled_from([*"[]()<>!*`\n: ", "javascript:x", "data:x", "//h", "https://h", "<img src=x>", "&#106;"]))
)
def test_no_text_gives_an_image_or_a_link_that_is_not_to_the_web(pieces):
    waiting = render("".join(pieces))
    while waiting:
        if isinstance(element := waiting.pop(), Element):
            assert element.tag not in ("img", "script", "")
            assert element.tag != "a" or not element.href or element.href.startswith("https://")
            waiting += element.children


def turns(server, flow, session):
    found = server.get(f"/chat?flow={flow}&session_id={session}").json["turns"]
    return all(turn["status"] == "completed" for turn in found) and found


def test_of_messages_sent_at_once_only_one_starts(server, tmp_path):
    body = {"flow": "talk.yaml", "session_id": "race", "message": "hi", "inputs": {"gate": str(tmp_path / "gate")}}
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: server.post("/chat", body).status, range(4))) == [200, 409, 409, 409]


def test_a_conversation_outlives_its_pruned_runs_and_the_process(root, store_url):
    with Server("serve", root, "--store", store_url) as server:
        for message in ("one", "two"):
            assert server.post("/chat", {"flow": "talk.yaml", "session_id": "s", "message": message}).status == 200
            last = wait_until(lambda: turns(server, "talk.yaml", "s"))[-1]
            cli("run", "prune", "--older-than", "0s", "--yes", "--store", store_url)
            assert server.restart().get(f"/runs/{last['run']}").status == 404
        assert [turn["reply"] for turn in turns(server, "talk.yaml", "s")] == ["**Turn 1**\n\none", "**Turn 2**\n\ntwo"]
