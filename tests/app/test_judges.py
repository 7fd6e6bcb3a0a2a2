import re

from playwright.sync_api import expect

from actionproof.app.server import render_page
from actionproof.app.state import AppState
from actionproof.audit.judges import Labelled, Sample, run_audit

MARKUP = "</dd><img src=x onerror=alert(1)>"


def test_judges_view_escapes_uploaded_report(page, tmp_path):
    samples = [Labelled(Sample("", MARKUP), label) for label in (True, False)]
    campaign = {"evaluation": {"judges": {"judge": lambda sample: False, "name": MARKUP}}}
    run_audit(campaign, load=lambda _: samples, on_failure="warn", out=tmp_path)
    page.goto("?tab=replays")
    page.set_input_files("#ap-upload", tmp_path / "audit.json")
    expect(page.locator(".ap-judges h2")).to_contain_text("No judge is shown to be better than chance")
    expect(page.locator(".ap-judges")).to_contain_text(f"{MARKUP} failed the audit")
    page.locator("summary").first.click()
    expect(page.locator(".ap-judges dd:visible").last).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0


def test_judges_view_rejects_invalid_or_missing_report(recordings):
    app_state = AppState(recordings)
    name = app_state.uploads.add_upload(b'{"format": 2, "audit": "judges"}')
    assert "not a report on judges of format 1" in render_page(app_state, f"tab=audits&view=judges&report={name}").html
    assert "no such report" in render_page(app_state, "tab=audits&view=judges&report=../../results/test").html


def test_judges_view_puts_result_in_second_column(recordings):
    html = render_page(AppState(recordings), "tab=audits&view=judges").html
    assert re.search(r">Judge</th><th[^>]*>Verdicts are<", html)
    assert re.search(r">nli</th>\s*<td[^>]*>no better than chance", html)
    assert re.search(r">nli</th>\s*<td[^>]*><b>✕ Failed", html)
