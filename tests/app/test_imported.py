"""Imported episodes in a browser: in the Replays tab, and in their own report."""

import json

import pytest
from playwright.sync_api import expect

from actionproof.connect.logs import import_logs

MARKUP = "</template></script><img src=x onerror=alert(1)>"


@pytest.fixture
def output_directory(tmp_path):
    call = {"id": "a", "function": {"name": MARKUP, "arguments": MARKUP}}
    messages = [
        {"role": "system", "content": MARKUP},
        {"role": "user", "content": MARKUP},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": MARKUP},
        {"role": "user", "content": "Thanks."},
    ]
    chats = [{"model": MARKUP, "label": MARKUP, "passed": p, "messages": messages} for p in (True, False, False, None)]
    (tmp_path / "log.json").write_text(json.dumps(chats))
    import_logs([tmp_path / "log.json"], tmp_path / "out")
    return tmp_path / "out"


def test_replays_tab_filters_and_steps_through_import(page, output_directory):
    page.goto("?tab=replays")
    page.set_input_files("#ap-upload", output_directory / "episodes.jsonl")
    expect(page.locator(".ap-card")).to_contain_text("passed, according to log.json")
    page.select_option("select[name=outcome]", label="Failed")
    expect(page.locator(".ap-list > div a")).to_have_count(2)
    expect(page.locator(".ap-steps > li:visible")).to_have_count(4)
    page.locator("#ap-step").fill("2")
    expect(page.locator(".ap-steps > li:visible").last).to_have_text(f"user{MARKUP}")
    assert page.locator("main img").count() == 0


def test_import_report_buttons_open_their_episodes(browser, output_directory):
    page = browser.new_page(offline=True)
    page.goto((output_directory / "report.html").as_uri())
    counts = page.evaluate("""() => [...document.querySelectorAll("main button")].map((cell) => {
        cell.click();
        return [Number(cell.dataset.total), document.querySelectorAll("dialog nav button").length];
    })""")
    assert counts == [[n, n] for n in (4, 1, 1, 2, 1, 4)]
    assert "Of 4 imported episodes, 1 passed" in page.inner_text("h1") and "33.3%" in page.inner_text(".leads")
    assert MARKUP in page.inner_text("#episode") and page.locator("img").count() == 0
    page.close()
