"""The pages of batches."""

import json
import re
import subprocess

import pytest
from browser_support import MARKUP, PRINTING, address_opened_by, box, expect_status, press, region
from playwright.sync_api import expect
from service_support import Server
from support import BIN, wait_until

TEXTS = ["apple", "broken", "banana", MARKUP, *(f"cherry {n}" for n in range(56))]


def start(root, name, rows, bonus=0):
    data = root / f"{name}.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = ["--flow", "parts:Scorer", "--data", data, "--init", f"bonus={bonus}", "--name", name]
    store = ["--store", f"sqlite:///{root.parent}/runs.db"]
    return subprocess.Popen([BIN / "node-engine", "run", "create", *options, *store], cwd=root)


@pytest.fixture(scope="module")
def batches(root, server):
    for name, bonus in [("plain", 0), ("generous", 100)]:
        start(root, name, [{"text": text} for text in TEXTS], bonus).wait(120)


def test_lines_are_sorted_filtered_and_paged(tabs, server, batches):
    page = tabs(server, "batches")
    page.get_by_role("link", name="plain").click()
    expect(page.locator(".tile").last).to_have_text(f"largest{len(MARKUP)}")
    expect(page.locator("figcaption")).to_have_text(["Latency", "size"])
    expect(page.locator(".plot").last).to_contain_text("Median9")
    numbers = page.locator("tbody td:first-child")
    press(page, "Next")
    expect(numbers).to_have_text([str(n) for n in range(50, 60)])

    page.get_by_role("button", name="size").click()
    expect(numbers.nth(1)).to_have_text("2")
    page.keyboard.press("Enter")  # the heading has kept the focus
    expect(numbers.first).to_have_text("3")
    page.reload()
    expect(page.locator("tbody tr").first).to_contain_text(MARKUP)
    page.get_by_label("Search the lines").fill("BANANA")
    expect(numbers).to_have_text(["2"])
    press(page, "Failed")
    expect(page.get_by_text("No line matches")).to_be_visible()
    page.get_by_label("Search the lines").fill("")
    expect(page.locator("tbody tr")).to_have_text([re.compile("This row is broken")])


def test_a_line_opens_its_trace(tabs, server, batches):
    page = tabs(server, "batches/plain")
    page.get_by_role("link", name="2", exact=True).click()
    box(page, "measure").click()
    expect(region(page, "Arguments")).to_contain_text("banana")
    page.goto(f"{server.url}/#/batches/plain/lines/1")
    expect_status(page, "Failed")
    expect(region(page, "Details")).to_contain_text("This row is broken.")


def test_two_batches_are_compared_row_by_row(tabs, server, batches):
    page = tabs(server, "batches")
    for name in ("generous", "plain"):
        page.get_by_label(f"Compare {name}").check()
    press(page, "Compare")
    lines = region(page, "Lines")
    expect(lines.locator(".cell[data-side]")).to_have_text(["6", "106"])
    expect(page.locator(".tile").last).to_have_text(f"largest{len(MARKUP)} → 106+{106 - len(MARKUP)}")
    expect(region(page, "Numeric outputs")).to_contain_text("No clear difference")
    press(page, "All")
    expect(lines.locator("tbody tr")).to_have_count(50)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator("main").evaluate("main => main.scrollWidth") == 360
    lines.get_by_role("link", name="B").first.click()
    expect(page).to_have_url(re.compile("generous/lines/0$"))


def test_visualize_opens_the_comparison(tabs, root, batches):
    store = f"sqlite:///{root.parent}/runs.db"
    with Server("run", "visualize", "--names", "plain,generous", "--store", store, env=PRINTING) as served:
        page = tabs(served, address_opened_by(served))
        expect(page.locator(".tile").first).to_have_text("Changed lines1 of 60")
        page.close()


def test_progress_is_live(tabs, server, root, tmp_path):
    gate = tmp_path / "gate"
    with start(root, "live", [{"text": "quick", "gate": ""}, {"text": "slow", "gate": str(gate)}]):
        try:
            wait_until(lambda: server.get("/batches/live").status == 200)
            page = tabs(server, "batches/live")
            expect(page.locator(".tile").first).to_have_text("Lines1 of 2")
            expect_status(page, "Running")
        finally:
            gate.touch()
    expect_status(page, "Completed")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator(".plot").last).to_contain_text("Mean4.5")
