"""Starts the system's Chromium, and finds the parts of the pages as a person would."""

import re
import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright
from support import wait_until

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
PRINTING = {"BROWSER": "echo opened %s"}  # so that a command prints the address that it would open
MARKUP = '<img src="x" onerror="alert(1)"><script>alert(2)</script>'

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    options = {"executable_path": shutil.which("chromium"), "args": QUIET.split()}
    with sync_playwright() as playwright, closing(playwright.chromium.launch(**options)) as browser:
        yield browser


def address_opened_by(server):
    return wait_until(lambda: re.search(r"opened \S+/#/(\S+)", server.log))[1]


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def box(page, name):
    """A node of the graph."""
    return page.locator(f'.box[data-name="{name}"]')


def row(page, name):
    """A row of the timeline."""
    return page.locator(f'[role=treeitem][data-name="{name}"]')


def expect_status(page, status):
    expect(page.locator(".heading .status")).to_have_text(status)
