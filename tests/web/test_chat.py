"""Chat, with every kind of flow."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest
from browser_support import MARKUP, PRINTING, address_opened_by, expect_status, press, region
from playwright.sync_api import expect
from service_support import Server
from support import PROJECT


def say(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".said").last).to_have_text(text)


def gated(gate):
    return f"chat/talk.yaml?inputs={quote(json.dumps({'gate': str(gate)}))}"


@pytest.mark.parametrize("flow", ["keeper.json", "parrot.json", "graph/flow.dag.yaml"])
def test_every_kind_chats_and_survives_a_reload(tabs, server, flow):
    page = tabs(server, "chat")
    page.get_by_role("link", name=flow).click()
    say(page, "one")
    expect(page.locator(".prose")).to_have_text(["Heard one"])
    say(page, "two")
    expect(page.locator(".prose")).to_have_text(["Heard one", "Heard two"])
    page.reload()
    expect(page.locator(".prose")).to_have_text(["Heard one", "Heard two"])
    press(page, "New chat")
    expect(page.locator(".turn")).to_have_count(0)


def test_two_tabs_see_one_reply_stream(tabs, server, tmp_path):
    first = tabs(server, gated(tmp_path / "gate"))
    expect(first).to_have_url(re.compile("session="))
    second = tabs(server, first.url.partition("#/")[2])
    say(first, "- a\n- b")
    for page in (first, second):
        expect(page.locator(".prose strong")).to_have_text("Turn 1")
        expect(page.get_by_role("button", name="Stop the reply")).to_be_visible()
    (tmp_path / "gate").touch()
    expect(second.locator(".prose li")).to_have_text(["a", "b"])
    say(second, "more")
    expect(first.locator(".prose strong")).to_have_text(["Turn 1", "Turn 2"])
    first.get_by_role("link", name="View run").last.click()
    expect_status(first, "Completed")
    expect(region(first, "Inputs")).to_contain_text("questionmore")


def test_stopped_and_failed_turns_are_left_out_of_the_history(tabs, server, tmp_path):
    page = tabs(server, gated(tmp_path / "gate"))
    say(page, "slow")
    press(page, "Stop the reply")
    expect(page.locator(".turn")).to_contain_text("Cancelled")
    say(page, "fail")
    expect(page.locator(".problem")).to_contain_text("No such luck.")
    (tmp_path / "gate").touch()
    say(page, "fine")
    expect(page.locator(".prose").last).to_have_text("Turn 1fine")


def test_a_reply_cannot_bring_markup_scripts_or_images(tabs, server):
    page = tabs(server, "chat/talk.yaml")
    say(page, f"{MARKUP} [a](javascript:alert(3)) ![b]({server.url}/leak) `<i>`")
    expect(page.locator(".prose")).to_contain_text(f"{MARKUP} [a](javascript:alert(3)) Image: b <i>")
    expect(page.locator("main :is(img, script, i)")).to_have_count(0)
    expect(page.locator(".prose a")).to_have_attribute("rel", "noopener noreferrer")


def test_questions_are_asked_in_the_chat_and_a_key_only_once(tabs, server):
    page = tabs(server, "chat/talk.yaml")
    say(page, "order")
    page.get_by_label("Which size?").fill("large")
    press(page, "Answer")
    expect(page.locator(".prose")).to_contain_text("One large.")
    say(page, "key")
    page.get_by_label("CHAT_KEY").fill("twelve-chars")
    page.keyboard.press("Enter")
    expect(page.locator(".prose").last).to_have_text("Turn 2The key has 12 letters.")
    say(page, "key")
    expect(page.locator(".prose").last).to_have_text("Turn 3The key has 12 letters.")
    assert "twelve" not in page.evaluate("JSON.stringify([localStorage, sessionStorage, location.href])")


def test_flow_test_opens_a_bare_class_with_its_inputs_and_init(tabs, root):
    given = ("--init", "greeting=Ahoy", "--inputs", "name=Ada", "mark=!")
    with Server("flow", "test", "--flow", "parts:Greeter", *given, "--ui", cwd=root, env=PRINTING) as served:
        page = tabs(served, address_opened_by(served))
        expect(page.get_by_label("Message")).to_have_value("Ada")
        page.keyboard.press("Enter")
        expect(page.locator(".prose")).to_have_text("Ahoy, Ada!")
        page.get_by_text("Other inputs").click()
        page.get_by_label("mark").fill("?")
        say(page, "Bo")
        expect(page.locator(".prose").last).to_have_text("Ahoy, Bo?")
        page.close()


def example(**env):
    server = Server(PROJECT / "examples" / "chat.py", command=[sys.executable], env=PRINTING | env)
    server.env["NODE_ENGINE_PORT"] = str(server.port)
    return server


def test_the_example_chats_with_a_model(model, tabs):
    with example() as served:
        page = tabs(served, address_opened_by(served))
        say(page, "Say hello in one word.")
        expect(page.locator(".prose")).to_contain_text(re.compile(r"\w"))
        page.close()


def test_the_example_asks_for_a_missing_key(tabs):
    keys = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refusing) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        with example(OPENAI_BASE_URL=f"http://127.0.0.1:{provider.server_port}/v1", OPENAI_MODEL="any") as served:
            page = tabs(served, address_opened_by(served))
            say(page, "Hello")
            page.get_by_label("OPENAI_API_KEY").fill("a-wrong-key")
            press(page, "Continue")
            expect(page.locator(".turn")).to_have_attribute("data-state", "failed")
            say(page, "Again")
            expect(page.get_by_label("OPENAI_API_KEY")).to_be_visible()  # the wrong one was forgotten
            page.close()
        provider.shutdown()
    assert keys == [None, "Bearer a-wrong-key", None]
