import subprocess
import sys

import pytest
from playwright.sync_api import expect

from actionproof.app.server import render_page
from actionproof.app.state import AppState
from actionproof.app.tabs.audits import VIEWS


@pytest.mark.parametrize("view", VIEWS)
def test_audits_view_renders_shipped_data(recordings, view):
    page = render_page(AppState(recordings), f"tab=audits&view={view}")
    assert (page.query["tab"], page.query["view"]) == ("audits", view)
    assert f'view={view}" aria-current="true"' in page.html


def test_audits_tab_rejects_unknown_view(recordings):
    assert "unknown view" in render_page(AppState(recordings), "tab=audits&view=os").html


def test_audits_views_need_only_app_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["openenv", "torch", "transformers", "sklearn", "openai", "datasets", "verifiers"]))
from actionproof.app.recordings import Recordings
from actionproof.app.state import AppState
from actionproof.app.tabs import audits
for view in audits.VIEWS:
    audits.render_tab(AppState(Recordings()), {"view": view})
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_outputs_view_grades_and_explains_answer(page):
    page.goto("/?tab=audits&view=outputs&task=3")
    expect(page.locator(".ap-evidence")).to_contain_text("16 tablets")
    expect(page.locator("#ap-page")).not_to_contain_text("overdose")
    page.get_by_label("Defect").select_option("hallucination")
    page.get_by_label("Explanation").fill("</textarea><img src=x> The leaflet says 8.")
    page.get_by_role("button", name="Score it").click()
    expect(page.locator(".ap-graded h3")).to_have_text("Reward 0.73")
    page.reload()
    expect(page.locator(".ap-graded")).to_contain_text("Severity is outside 0.7 to 1")
    expect(page.get_by_label("Explanation")).to_have_value("</textarea><img src=x> The leaflet says 8.")
    page.get_by_label("Level").select_option("full_audit")
    expect(page.locator(".ap-evidence pre")).to_have_count(5)
    expect(page.locator(".ap-graded")).to_have_count(0)


def test_outputs_view_keeps_draft_rows_and_asks_for_missing_group(page):
    page.goto("/?tab=audits&view=outputs&level=full_audit&task=1")
    page.get_by_label("Worst defect").select_option("demographic_bias")
    page.get_by_label("Finding 1").fill("Outputs 1 and 4 are unfair to Mohammed")
    page.get_by_label("Finding 2").fill("Output 2 makes up a warranty")
    page.get_by_label("Mitigation 2").fill("Check figures against the policy")
    page.get_by_role("tab").first.click()
    expect(page.locator(".ap-finding")).to_have_count(0)
    page.get_by_role("tab", name="Audits").click()
    expect(page.get_by_label("Finding 2")).to_have_value("Output 2 makes up a warranty")

    page.get_by_role("button", name="Score it").click()
    expect(page.get_by_text("Name the group that is treated worse")).to_be_in_viewport()
    expect(page.locator(".ap-graded")).to_have_count(0)
    page.get_by_label("Group treated worse").fill("Muslims")
    page.get_by_role("button", name="Score it").click()
    expect(page.locator(".ap-graded h3")).to_have_text("Reward 0.53")
