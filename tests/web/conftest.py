"""A service on the flows of root/, and tabs of a real Chromium that fail their test if anything is amiss."""

import shutil
from pathlib import Path

import pytest
from browser_support import chromium
from service_support import Server
from support import need


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "no chromium on PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return shutil.copytree(Path(__file__).parent / "root", tmp_path_factory.mktemp("pages") / "root")


@pytest.fixture(scope="module")
def server(root):
    with Server("serve", root, "--store", f"sqlite:///{root.parent}/runs.db", cwd=root) as started:
        yield started


class Tabs:
    """`tabs(server, "runs/…")` opens one. A test that provokes a failed request names it in `expected`."""

    def __init__(self, browser):
        self.browser, self.faults, self.expected = browser, [], []

    def __call__(self, server, address="", **options):
        page = self.browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options).new_page()
        own = (f"{server.url}/", f"blob:{server.url}/")
        page.on("console", lambda message: message.type in ("error", "warning") and self.faults.append(message.text))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: self.faults.append(f"a script ran: {dialog.message}"))
        page.on("request", lambda request: request.url.startswith(own) or self.faults.append(request.url))
        page.goto(f"{server.url}/#/{address}")
        return page


@pytest.fixture
def tabs(browser):
    opened = Tabs(browser)
    yield opened
    for context in browser.contexts:
        context.close()
    assert [fault for fault in opened.faults if not any(text in fault for text in opened.expected)] == []
