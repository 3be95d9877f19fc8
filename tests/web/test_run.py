"""The page of one run."""

import json
import re

from browser_support import MARKUP, box, expect_status, press, region, row
from playwright.sync_api import expect
from service_support import Server
from support import steps

STATE = "data-state"


def opened(tabs, server, run, query=""):
    return tabs(server, f"runs/{run['id']}{query}")


def test_nodes_light_up_as_they_run(tabs, server, tmp_path):
    page = opened(tabs, server, server.run("order.json", {"gate": str(tmp_path / "gate")}, wait=False))
    for name, state in [("note", "completed"), ("wait", "running"), ("pack", "idle")]:
        expect(box(page, name)).to_have_attribute(STATE, state)
    box(page, "wait").click()
    expect(region(page, "Log")).to_contain_text(re.compile("warningAt the gate.*progress.*50"))

    (tmp_path / "gate").touch()
    expect_status(page, "Completed")
    for name, state in [("label", "completed"), ("weigh", "completed"), ("wrap", "idle")]:
        expect(box(page, name)).to_have_attribute(STATE, state)
    expect(row(page, "label")).to_have_attribute("aria-level", "4")


def test_a_step_shows_what_it_changed_and_has_an_address(tabs, server):
    page = opened(tabs, server, server.run("order.json", {"gift": True}))
    row(page, "note").click()
    changes = region(page, "Context changes")
    expect(changes.locator(".member")).to_have_text(["countchanged21", "notesappendedseen"])
    row(page, "wrap").click()
    page.reload()
    expect(changes.locator(".member")).to_have_text(["notesremovednewseen"])
    page.get_by_text("Context before this step").click()
    expect(region(page, "Details")).to_contain_text("label2 of tea")


def test_the_timeline_works_by_keyboard(tabs, server):
    page = opened(tabs, server, server.run("order.json"))
    expect(row(page, "check")).to_be_visible()
    page.get_by_role("tree").focus()
    for key, name in [("End", "check"), ("ArrowUp", "weigh"), ("ArrowLeft", "pack.right"), ("Home", "order")]:
        page.keyboard.press(key)
        expect(row(page, name)).to_have_attribute("aria-selected", "true")
        expect(region(page, "Details").locator("h2")).to_contain_text(name)
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.keyboard.press("/")
    page.keyboard.type("weigh")
    expect(page.get_by_role("treeitem").locator("b")).to_have_text(["order", "pack", "pack.right", "weigh"])


def test_a_failed_run_opens_at_the_node_that_failed(tabs, server):
    inner = [{"key": "count", "name": "SetValues", "config": {"add": {"n": 1}}}]
    page = opened(tabs, server, server.run(steps(("both", "Parallel", {"branches": [inner]})), {"n": "one"}))
    expect(row(page, "count")).to_have_attribute("aria-selected", "true")
    expect(region(page, "Details").get_by_role("alert")).to_contain_text("not a number")
    expect(row(page, "both.1")).to_have_attribute(STATE, "failed")


def test_a_question_is_a_form_of_its_schema(tabs, server):
    fields = {
        "size": {"enum": ["S", "M", "L", "XL", "XXL"]},
        "copies": {"type": "integer", "default": 2},
        "rush": {"type": "boolean", "title": "In a hurry?"},
        "to": {"$ref": "#/$defs/address"},
        "note": {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
    }
    address = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    schema = {"type": "object", "properties": fields, "required": ["size", "rush", "to"], "$defs": {"address": address}}
    run = server.run(steps(("ask", "AskUser", {"schema": schema})))
    page = opened(tabs, server, run)
    expect(box(page, "ask")).to_have_attribute(STATE, "paused")
    page.get_by_label("size").select_option("M")
    page.get_by_label("No", exact=True).check()
    page.get_by_label("city").fill("Oslo")
    page.get_by_label("note").fill("too long")
    tabs.expected.append("422")
    press(page, "Answer")
    expect(page.locator(".question .problem")).to_contain_text("too long")
    page.get_by_label("note").fill("")
    press(page, "Answer")
    expect_status(page, "Completed")
    (answer,) = [event["data"]["values"] for event in server.events(run) if event["type"] == "answer"]
    assert answer == {"size": "M", "copies": 2, "rush": False, "to": {"city": "Oslo"}}


def test_answering_one_question_keeps_what_was_typed_in_another(tabs, server):
    branches = [[{"key": key, "name": "AskUser", "config": {"question": f"{key}?", "target": key}}] for key in "ab"]
    page = opened(tabs, server, server.run(steps(("both", "Parallel", {"branches": branches}))))
    page.get_by_label("a?").fill("first")
    page.get_by_label("b?").fill("second")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".question")).to_have_count(1)
    press(page, "Answer")
    expect(region(page, "Outputs")).to_contain_text("afirstbsecond")


def test_a_secret_is_masked_and_never_shown(tabs, server):
    page = opened(tabs, server, server.run(steps(("sign", "Sign"))), "?at=1")
    expect(page.get_by_label("SIGNING_KEY")).to_have_attribute("type", "password")
    page.get_by_label("SIGNING_KEY").fill("hunter2-hunter2")
    press(page, "Continue")
    expect(region(page, "Context changes")).to_contain_text("lengthadded15")
    assert "hunter2" not in page.content()


def test_cancel(tabs, server, tmp_path):
    page = opened(tabs, server, server.run("order.json", {"gate": str(tmp_path / "shut")}, wait=False))
    expect(box(page, "wait")).to_have_attribute(STATE, "running")
    press(page, "Cancel run")
    expect_status(page, "Cancelled")
    expect(box(page, "wait")).to_have_attribute(STATE, "cancelled")


def test_fork_with_edited_values(tabs, server):
    run = server.run("order.json")
    page = opened(tabs, server, run, "?at=3")
    press(page, "Fork from here")
    expect(page.get_by_role("dialog").get_by_label("count")).to_have_value("2")
    page.get_by_role("dialog").get_by_label("item").fill("rice")
    press(page, "Fork")
    expect(region(page, "Changed by the fork").locator(".member")).to_have_text(["itemrice"])
    expect(region(page, "Context changes")).to_contain_text("2 of rice")
    page.get_by_role("link", name=run["id"][-8:]).click()
    expect(region(page, "Outputs")).to_contain_text("2 of tea")


def test_an_export_opens_with_its_graph(tabs, server, tmp_path):
    page = opened(tabs, server, server.run("graph", {"question": "you"}))
    with page.expect_download() as download:
        press(page, "Export")
    download.value.save_as(tmp_path / "run.json")
    (tmp_path / "other.json").write_text("{}")
    page.get_by_role("link", name="Open export").click()
    tabs.expected.append("422")
    page.locator("[type=file]").set_input_files(tmp_path / "other.json")
    expect(page.locator(".problem")).to_contain_text("is not an exported run")
    page.locator("[type=file]").set_input_files(tmp_path / "run.json")
    expect(box(page, "never")).to_have_attribute(STATE, "skipped")
    expect(page.locator(".link")).to_have_count(1)
    box(page, "hear").click()
    expect(region(page, "Outputs")).to_contain_text("Heard you")


def test_an_export_of_breadboard_opens(tabs, server, tmp_path):
    board = {"title": "Old", "nodes": [{"id": "ask", "type": "input"}], "edges": []}
    timeline = [
        ["graphstart", {"timestamp": 1, "path": [], "index": 0, "graph": board}],
        ["nodestart", {"timestamp": 2, "path": [1], "id": "ask", "graph": 0, "inputs": {}}],
        ["nodeend", {"timestamp": 5, "path": [1], "outputs": {"text": "from before"}}],
        ["graphend", {"timestamp": 6, "path": []}],
    ]
    (tmp_path / "old.json").write_text(json.dumps({"version": "0", "timeline": timeline}))
    page = tabs(server, "open")
    page.locator("[type=file]").set_input_files(tmp_path / "old.json")
    box(page, "ask").click()
    expect(region(page, "Outputs")).to_contain_text("from before")
    expect_status(page, "Completed")


def test_markup_stays_text(tabs, server):
    ask = {"question": MARKUP, "schema": {"enum": [MARKUP], "description": MARKUP}}
    flow = steps((MARKUP, "SetValues", {"values": {MARKUP: {MARKUP: MARKUP}}}), ("ask", "AskUser", ask), key=MARKUP)
    page = opened(tabs, server, server.run(flow, session_id=MARKUP), "?at=1")
    for part in ("h1", ".question", ".graph", ".timeline", ".details dl.members"):
        expect(page.locator(part).first).to_contain_text(MARKUP)
    expect(page.locator("main :is(img, script)")).to_have_count(0)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("tbody tr")).to_contain_text([MARKUP])
    expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_a_long_run_builds_only_what_is_in_view(tabs, server):
    page = opened(tabs, server, server.run(steps(*((f"s{n}", "SetValues") for n in range(2000)))), "?at=2000")
    expect(row(page, "s1999")).to_be_in_viewport()
    expect(box(page, "s1999")).to_be_in_viewport()
    assert page.locator(".box, [role=treeitem]").count() < 100


def test_the_page_goes_on_after_the_service_is_killed(tabs, root, tmp_path):
    tabs.expected += ["ERR_CONNECTION", "ERR_INCOMPLETE_CHUNKED_ENCODING", "ERR_EMPTY_RESPONSE"]
    with Server("serve", root, "--store", f"sqlite:///{tmp_path}/runs.db") as mortal:
        page = opened(tabs, mortal, mortal.run("order.json", {"gate": str(tmp_path / "gate")}, wait=False))
        expect(box(page, "wait")).to_have_attribute(STATE, "running")
        mortal.kill()
        expect(page.locator("#offline")).to_be_visible()
        (tmp_path / "gate").touch()
        mortal.start()
        expect_status(page, "Completed")
        expect(row(page, "check")).to_be_visible()
        expect(row(page, "wait")).to_have_count(1)
        expect(page.locator("#offline")).to_be_hidden()
        page.close()


def test_an_interrupted_run_can_be_resumed(tabs, root, tmp_path):
    turn = {"flow": "talk.yaml", "session_id": "s", "message": "hi", "inputs": {"gate": str(tmp_path / "gate")}}
    with Server("serve", root, "--store", f"sqlite:///{tmp_path}/runs.db") as mortal:
        run = mortal.post("/chat", turn).json["run"]
        mortal.stream(f"/runs/{run}/events").until("chunk")
        page = tabs(mortal.restart(), f"runs/{run}")
        expect(box(page, "talk")).to_have_attribute(STATE, "interrupted")
        press(page, "Resume")
        expect(box(page, "talk")).to_have_attribute(STATE, "running")
        (tmp_path / "gate").touch()
        expect(box(page, "talk")).to_have_attribute(STATE, "completed")
        page.close()


def test_a_model_call_shows_its_messages_and_tokens(model, tabs, root):
    config = {"system": "Be brief.", "prompt": "Name a colour.", "parameters": {"max_tokens": 8}}
    with Server("serve", root, "--store", "none") as served:
        run = served.run(steps(("answer", "Agent", config)))
        page = opened(tabs, served, run)
        row(page, "chat").click()
        expect(region(page, "Messages").locator(".message")).to_have_text(["systemBe brief.", "userName a colour."])
        expect(region(page, "Reply")).to_contain_text(run["outputs"]["response"])
        expect(region(page, "Details")).to_contain_text(
            "{prompt_tokens} in, {completion_tokens} out".format(**run["usage"])
        )
        page.close()
