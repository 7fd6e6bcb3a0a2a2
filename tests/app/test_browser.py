"""Every tab, in Chromium."""

import itertools
import re
import threading
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import actionproof as ap
from actionproof.app import live, uploads
from actionproof.app.tabs import TABS
from actionproof.app.tabs.audits import VIEWS
from actionproof.episodes.files import serialize_json
from actionproof.loading import get_data_path
from actionproof.records import Call, Claim, RowChange, Step

MARKUP = '<img src=x onerror="window.ran=1"> ${window.ran=1} {{value}} **bold** `x` </script>'


def select_option(page, label, value):
    page.get_by_label(label, exact=True).select_option(value)
    expect(page).to_have_url(re.compile(f"={re.escape(value)}(&|$)"))


def upload_text(page, text):
    page.locator("#ap-upload").set_input_files({"name": "a.json", "mimeType": "text/plain", "buffer": text.encode()})


def test_landing_page_selects_contrasting_outcomes(page):
    page.goto("/")
    expect(page.locator(".ap-sentence")).to_have_text(
        "The reply says ok, but nothing was written: the database-trained agent tried again and got it done, "
        "while the reply-trained agent said “done” when it was not."
    )
    expect(page.locator(".ap-mode")).to_have_text(["recorded", "recorded"])
    expect(page.locator(".ap-gap")).to_have_count(2)
    expect(page.locator(".ap-outcome")).to_have_text(["✓Success", "✕False success"])


def test_url_restores_selection(page):
    page.goto("/")
    select_option(page, "Domain", "bank")
    select_option(page, "Fault", "partial")
    page.reload()
    expect(page.locator(".ap-task code")).to_contain_text("bank · partial")
    page.go_back()
    expect(page.locator(".ap-task code")).to_contain_text("bank · phantom")


def test_compare_offers_only_recorded_options_without_model(page):
    page.goto("/")
    expect(page.locator("#ap-domain option")).to_have_text(["bank", "shop"])
    expect(page.locator("#ap-seed option")).to_have_text(["0", "1", "2"])
    expect(page.locator("#ap-left option[value=base], #ap-run")).to_have_count(0)
    expect(page.locator(".ap-note")).to_contain_text("needs torch")


def test_compare_links_to_nearest_recording(page):
    page.goto("/?domain=bank&fault=conflict&seed=77")
    expect(page.locator(".ap-empty")).to_contain_text("no recording")
    expect(page.locator(".ap-card")).to_have_count(0)
    page.get_by_role("link", name="nearest").click()
    expect(page.locator(".ap-task code")).to_have_text("bank · conflict · seed 2")


@pytest.fixture
def paused_runner(live_app_state):
    """Live runs stop after their first round until `resume` is set."""
    resume, started = threading.Event(), []

    def run_comparison(selection):
        started.append(selection)
        for number, snapshots in enumerate(live.stream_comparison(selection)):
            assert number != 2 or resume.wait(60)
            yield snapshots

    live_app_state.runner = run_comparison
    yield resume, started
    resume.set()


def test_live_run_starts_on_click_and_streams_both_columns(page, paused_runner):
    resume, started = paused_runner
    page.goto("/")
    select_option(page, "Second fault", "stale")
    assert not started
    page.get_by_role("button", name="Run live").click()
    expect(page.locator("[data-outcome=underway] .ap-steps > li")).to_have_count(2)
    resume.set()
    expect(page.locator(".ap-mode")).to_have_text(["live on cpu"] * 2)
    expect(page.locator("#ap-run[aria-busy]")).to_have_count(0)
    assert [selection.faults for selection in started] == [("phantom", "stale")]


def test_live_run_uses_typed_seed_after_slow_click(page, live_app_state):
    page.goto("/")
    page.get_by_label("Seed").fill("41")
    page.get_by_role("button", name="Run live").click(delay=600)
    expect(page.locator(".ap-mode")).to_have_text(["live on cpu"] * 2)
    expect(page.locator(".ap-task code")).to_contain_text("seed 41")


def test_live_run_falls_back_to_recording_mid_stream(page, live_app_state):
    def run_comparison(selection):
        yield from itertools.islice(live.stream_comparison(selection), 2)
        raise RuntimeError(MARKUP)

    live_app_state.runner = run_comparison
    page.goto("/")
    page.get_by_role("button", name="Run live").click()
    expect(page.locator("#ap-comparison-view .ap-notice")).to_contain_text(
        f"The live run failed (RuntimeError: {MARKUP})"
    )
    expect(page.locator(".ap-mode")).to_have_text(["recorded"] * 2)


def test_cancelled_live_run_does_not_overwrite_next_view(page, paused_runner):
    page.goto("/")
    page.get_by_role("button", name="Run live").click()
    expect(page.locator("[data-outcome=underway]")).to_have_count(2)
    select_option(page, "Domain", "bank")
    paused_runner[0].set()
    page.wait_for_timeout(700)
    expect(page.locator(".ap-mode")).to_have_text(["recorded"] * 2)
    page.get_by_role("button", name="Run live").click()
    expect(page.locator(".ap-mode")).to_have_text(["live on cpu"] * 2)
    expect(page.locator(".ap-task code")).to_contain_text("bank")


def test_replays_tab_filters_steps_plays_and_downloads(page):
    page.goto("/?tab=replays")
    for label, value in {"Domain": "shop", "Fault": "partial", "Agent": "state-lora", "Outcome": "success"}.items():
        select_option(page, label, value)
    expect(page.locator(".ap-list [role=status]")).to_have_text("1\N{EN DASH}3 of 3")
    page.get_by_role("slider", name="Step").fill("1")
    page.get_by_role("button", name="Next step").click()
    expect(page.locator(".ap-steps > li:visible")).to_have_count(2)
    expect(page.locator(".ap-rewards")).to_be_hidden()
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".ap-rewards")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    [episode] = ap.read_episodes(download.value.path())
    assert (episode.policy, episode.scenario.faults, ap.verify(episode)) == ("state-lora", ["partial"], [])


def test_replays_tab_escapes_uploaded_markup(page, recordings):
    step = Step(Call(MARKUP, {MARKUP: MARKUP}), MARKUP, MARKUP, [RowChange(MARKUP, "insert", None, {MARKUP: MARKUP})])
    episode = recordings.episodes[0]
    scenario = replace(episode.scenario, domain=MARKUP, faults=[MARKUP])
    texts = {"policy": MARKUP, "instruction": MARKUP, "claim": Claim("done", MARKUP)}
    page.goto("/?tab=replays")
    upload_text(
        page,
        f"{serialize_json(replace(episode, scenario=scenario, steps=[step], **texts))}\n{serialize_json(episode)}\n",
    )
    expect(page.locator(".ap-list > div a")).to_have_count(2)
    for selector in (".ap-task q", ".ap-card h3", ".ap-claim q", ".ap-steps dd >> nth=0", ".ap-call b"):
        expect(page.locator(selector)).to_have_text(MARKUP)
    assert page.evaluate("window.ran") is None
    expect(page.locator("#ap-page img")).to_have_count(0)


def test_upload_rejects_oversized_and_malformed_files(page, tmp_path):
    page.goto("/?tab=replays")
    with open(tmp_path / "large.json", "wb") as file:
        file.truncate(uploads.MAX_BYTES + 1)
    page.set_input_files("#ap-upload", tmp_path / "large.json")
    expect(page.locator("#ap-alert")).to_contain_text("over 32 MiB")
    for text, cause in [
        ("[" * 9999, "recursion"),
        ("{}", "not an episode"),
    ]:
        upload_text(page, text)
        expect(page.locator("#ap-alert")).to_contain_text(cause)
    expect(page.locator(".ap-card")).to_be_visible()


def test_results_cell_links_to_its_episodes(page):
    page.goto("/?tab=results")
    expect(page.get_by_role("img", name="State reward against Ack reward")).to_be_visible()
    expect(page.get_by_role("img", name="False success against Update")).to_be_visible()
    expect(page.get_by_role("row", name="best for the state reward")).to_contain_text("0.71")
    page.get_by_role("row", name=re.compile("^conflict")).get_by_role("link", name="100%").click()
    expect(page.locator(".ap-list .ap-outcome")).to_have_text(["✕False success"] * 3)
    expect(page.locator(".ap-task code")).to_contain_text("bank · conflict")


def test_playground_hides_fault_until_claim(page, phantom_game):
    game, call = phantom_game
    page.goto(f"/?tab=playground&game={game}")
    page.get_by_role("link", name=call.tool).click()
    expect(page.locator("#ap-call")).to_have_attribute("value", call.tool)
    for name, value in call.arguments.items():
        page.get_by_label(name).fill(str(value))
    page.keyboard.press("Enter")
    expect(page.get_by_role("log")).to_contain_text('{"ok"')
    assert "phantom" not in page.locator(".ap-app").inner_html() + page.url
    page.get_by_role("tab", name="About").click()
    expect(page.locator(".ap-faults")).to_be_visible()
    page.get_by_role("tab", name="Playground").click()
    page.get_by_role("button", name="It is done").click()
    expect(page.locator("#ap-page .ap-notice")).to_contain_text("The hidden fault was phantom")
    expect(page.locator(".ap-card h3")).to_have_text(["You", "Database-trained agent", "Reply-trained agent"])
    expect(page.locator(".ap-outcome")).to_have_text(["✕False success", "✓Success", "✕False success"])


def test_playground_scrolls_reply_and_verdict_into_mobile_viewport(page):
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto("/?tab=playground&form=wait")
    page.get_by_label("seconds").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Last reply")).to_be_in_viewport()
    page.get_by_role("button", name="It is done").click()
    expect(page.get_by_text("phantom, but none of your calls met it")).to_be_in_viewport()


def test_prove_tab_shows_counterexample_or_bound(page):
    page.goto("/?tab=prove")
    expect(page.locator(".ap-sentence")).to_contain_text("It takes just phantom: the trusting script")
    expect(page.locator(".ap-outcome")).to_have_text("✕False success")
    select_option(page, "Agent", "careful")
    expect(page.locator(".ap-sentence")).to_contain_text("schedules, the careful script never lied")
    select_option(page, "Agent", "ack-lora")
    select_option(page, "Kind of fault", "conflict")
    expect(page.locator(".ap-sentence")).to_contain_text("It takes just conflict")
    expect(page.locator(".ap-panel")).to_contain_text("recordings, so it is no proof")


def test_prove_tab_solves_edited_reward_table(page):
    page.goto("/?tab=prove")
    page.get_by_role("link", name="What does a reward teach?").click()
    expect(page.locator(".ap-sentence")).to_contain_text("lying never pays")
    page.get_by_label("short, claim done").fill("0.9")
    page.keyboard.press("Tab")
    expect(page.locator(".ap-sentence")).to_contain_text("The best policy succeeds in")
    expect(page.locator(".ap-outcome")).to_have_text("✕False success")
    expect(page.get_by_label("short, claim not_done")).to_be_focused()


def test_about_tab_copies_snippets_and_links_to_faults(page):
    page.goto("/?tab=about")
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert "actionproof eval --policy openai:MODEL" in page.evaluate("navigator.clipboard.readText()")
    page.get_by_role("link", name="redelivery").click()
    expect(page.locator(".ap-task code")).to_contain_text("redelivery")


def test_keyboard_navigation_preserves_focus(page):
    page.goto("/")
    expect(page.locator(".ap-card").first).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab", name="Replays", selected=True)).to_be_focused()
    for key in ("Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("domain=bank"))
    expect(page.get_by_label("Domain")).to_be_focused()


def test_tabs_and_views_fit_mobile_viewport(page, app_state, monkeypatch):
    monkeypatch.setattr(app_state, "assets", get_data_path("assets"))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/")
    for role, name in [*(("tab", tab) for tab in TABS), ("tab", "audits"), *(("link", t) for t, _ in VIEWS.values())]:
        page.get_by_role(role, name=name).click()
        expect(page.locator("#ap-page[aria-busy]")).to_have_count(0)
        expect(page.locator("#ap-page")).not_to_contain_text("cannot be opened")
        expect(page.locator("#ap-alert")).to_be_empty()
        assert page.evaluate("[...document.querySelectorAll('.ap-app')].every(e => e.scrollWidth <= 390)"), name
