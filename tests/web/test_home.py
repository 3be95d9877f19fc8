"""Home, starting flows, and what all pages share: the token, themes, narrow screens and errors."""

import json
import re

from browser_support import box, expect_status, press, region
from playwright.sync_api import expect
from service_support import Server
from support import steps


def test_runs_appear_live_and_filters_are_in_the_address(tabs, server):
    page = tabs(server, "?session=home")
    runs = region(page, "Runs").locator("tbody tr")
    expect(page.get_by_text("No run matches")).to_be_visible()
    server.run("order.json", session_id="home")
    server.run(steps(("ask", "AskUser", {"question": "Well?"})), session_id="home")
    server.run("order.json", session_id="elsewhere")
    expect(runs).to_have_text([re.compile("Paused.*test"), re.compile("Completed.*order")])

    page.get_by_label("Status").select_option("Paused")
    expect(runs).to_have_count(1)
    page.reload()
    expect(runs).to_contain_text(["waits for an answer"])
    page.get_by_label("Status").select_option("Any status")
    page.get_by_label("Flow", exact=True).select_option("order")
    expect(runs).to_contain_text(["Completed"])
    press(page, "Session home")
    page.keyboard.press("/")
    page.keyboard.type("ELSEW")
    expect(runs).to_contain_text(["elsewhere"])
    expect(runs).to_have_count(1)
    runs.get_by_text("Completed").click()
    expect_status(page, "Completed")


def test_older_runs_are_a_page_away(tabs, server):
    first, *_ = [server.run(steps(), session_id="many") for _ in range(51)]
    page = tabs(server, "?session=many")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile(first["id"][-8:])])


def test_a_flow_starts_from_a_form_of_its_signature(tabs, server):
    page = tabs(server)
    region(page, "Flows").get_by_role("link", name="order.json").click()
    expect(box(page, "wrap")).to_be_visible()
    page.get_by_label("item").fill("coffee")
    page.get_by_label("count").fill("9007199254740993")
    page.get_by_label("Yes").check()
    page.get_by_label("notes").fill("{not json")
    press(page, "Run")
    expect(page.get_by_label("notes")).to_be_focused()  # where the browser says what is wrong
    page.get_by_label("notes").fill('["mine"]')
    page.get_by_label("Session").fill("form")
    page.keyboard.press("Control+Enter")
    expect_status(page, "Completed")
    expect(region(page, "Outputs")).to_contain_text("count9007199254740994")
    (run,) = server.get("/runs?session_id=form").json
    given = {"item": "coffee", "count": 9007199254740993, "gift": True, "notes": ["mine"]}
    assert server.events(run)[0]["data"]["inputs"] == given


def test_edited_json_runs_at_once_and_leaves_the_file(tabs, server, root):
    before = (root / "order.json").read_text()
    page = tabs(server, "flows/order.json")
    press(page, "Edit JSON")
    editor = page.get_by_label("Definition")
    expect(editor).to_have_value(re.compile('"key": "order"'))
    edited = editor.input_value().replace('"wrap"', '"ribbon"').replace('"tea"', '"cocoa"')

    editor.fill(edited[:-1])
    press(page, "Run")
    expect(page.locator(".problem")).to_contain_text("This is not JSON yet")
    tabs.expected.append("422")
    editor.fill(edited.replace('"Wait"', '"Wiat"'))
    press(page, "Run")
    expect(page.locator(".problem")).to_contain_text("Did you mean 'Wait'?")

    editor.fill(edited)
    expect(box(page, "ribbon")).to_be_visible()
    press(page, "Run")
    expect(region(page, "Outputs")).to_contain_text("2 of cocoa")
    page.go_back()
    expect(editor).to_have_value(edited)
    press(page, "Undo all edits")
    assert json.loads(editor.input_value())["context"]["item"] == "tea"
    assert (root / "order.json").read_text() == before


def test_an_empty_folder_leads_to_a_first_run(tabs, tmp_path):
    with Server("serve", tmp_path, "--store", "none") as empty:
        page = tabs(empty, "batches")
        expect(page.get_by_text("No batches yet")).to_be_visible()
        page.get_by_role("link", name="Chat").click()
        expect(page.get_by_text("No flow here is a chat")).to_be_visible()
        page.get_by_role("link", name="Home").click()
        expect(page.get_by_text("No runs yet")).to_be_visible()
        page.get_by_role("link", name="New").click()
        press(page, "Run")
        page.get_by_label("What is your name?").fill("Ada")
        press(page, "Answer")
        expect(region(page, "Outputs")).to_contain_text("Hello, Ada.")
        page.close()


def test_the_token_is_asked_for_and_then_used_everywhere(tabs, root):
    with Server("serve", root, "--store", "none", env={"NODE_ENGINE_TOKEN": "open-sesame-123"}) as guarded:
        page = tabs(guarded, "chat/keeper.json")
        page.get_by_label("Token").fill("wrong")
        press(page, "Continue")
        expect(page.locator(".problem")).to_contain_text("not this service's token")
        page.get_by_label("Token").fill("open-sesame-123")
        page.keyboard.press("Enter")
        page.get_by_label("Message").fill("hello")
        page.keyboard.press("Enter")
        expect(page.locator(".prose")).to_have_text("Heard hello")
        page.get_by_role("link", name="View run").click()
        page.reload()
        expect(box(page, "say")).to_have_attribute("data-state", "completed")
        with page.expect_download() as download:
            press(page, "Export")
        assert json.loads(download.value.path().read_text())["run"]["flow"] == "keeper"
        assert "sesame" not in page.url
        page.close()


def test_what_is_missing_is_explained(tabs, server):
    tabs.expected.append("404")
    page = tabs(server, "nowhere")
    expect(page.get_by_text("There is no page at this address.")).to_be_visible()
    for address, message in [
        ("runs/gone", "There is no run 'gone'"),
        ("flows/ordre.json", "Did you mean 'order.json'?"),
        ("batches/gone", "There is no batch 'gone'"),
        ("chat/keeper.json?inputs=%7B", "is not JSON"),
    ]:
        page.goto(f"{server.url}/#/{address}")
        expect(page.locator("main")).to_contain_text(message)


def test_the_theme_follows_the_system_until_it_is_switched(tabs, server):
    page = tabs(server, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 20)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_no_page_is_wider_than_a_phone(tabs, server):
    run = server.run("order.json", {"item": "x" * 500})
    page = tabs(server, viewport={"width": 360, "height": 700})
    for address, part in [
        ("", "tbody tr"),
        (f"runs/{run['id']}", ".box"),
        ("flows/order.json?tab=json", ".editor"),
        ("chat/talk.yaml", ".composer"),
        ("open", ".dropzone"),
    ]:
        page.goto(f"{server.url}/#/{address}")
        expect(page.locator(part).first).to_be_visible()
        assert page.locator("main").evaluate("main => main.scrollWidth") == 360, address
