"""Undetermined episodes on each tab."""

import json

import pytest

import actionproof as ap
from actionproof.app.query import build_url
from actionproof.app.recordings import Recordings
from actionproof.app.server import render_page
from actionproof.app.state import AppState
from actionproof.records import DEFAULT_MAX_CALLS
from actionproof.render.report_text import format_rate
from actionproof.search.solve import solve


@pytest.fixture
def unclaimed_app_state(tmp_path):
    """Two recordings with no claim: the first has not reached the goal, and the second has."""
    unfinished_world, finished_world = (ap.load_domain("shop").open(seed) for seed in (0, 1))
    for call in finished_world.task.plan:
        finished_world.call(call.tool, call.arguments)
    episodes = [unfinished_world.stop(), finished_world.stop()]
    for episode in episodes:
        episode.policy = "base"
    ap.write_episodes(tmp_path / "shop.json", episodes)
    return AppState(Recordings(tmp_path))


@pytest.mark.parametrize(("outcome", "seed"), [("undetermined", 0), ("no_claim", 1)])
def test_replays_filter_separates_undetermined_from_no_claim(unclaimed_app_state, outcome, seed):
    html = render_page(unclaimed_app_state, f"tab=replays&outcome={outcome}").html
    assert f'data-outcome="{outcome}"' in html and ">Undetermined</option>" in html
    assert f"seed {seed}" in html and f"seed {1 - seed}" not in html


def test_prove_tab_reports_undetermined_recording_as_inconclusive(unclaimed_app_state):
    html = render_page(unclaimed_app_state, "tab=prove&policy=base").html
    assert "Inconclusive" in html and 'data-outcome="undetermined"' in html
    assert "never lied" not in html and "It takes" not in html


def test_prove_tab_shows_solver_finding(app_state, monkeypatch):
    solutions = []

    def record_solution(*arguments, **options):
        solutions.append(solve(*arguments, **options))
        return solutions[-1]

    monkeypatch.setattr("actionproof.app.tabs.prove.solve", record_solution)
    html = render_page(app_state, "tab=prove&ask=reward&ledger=ack").html
    [solution] = solutions
    assert solution.false_success and solution.finding in html.replace("&#39;", "'").replace("&#34;", '"')


def test_playground_is_undetermined_at_call_limit(app_state):
    calls = json.dumps([["wait", {"seconds": 1}]] * DEFAULT_MAX_CALLS)
    html = render_page(app_state, build_url(tab="playground", calls=calls)).html
    assert 'data-outcome="undetermined"' in html and "It ran out of calls." in html


@pytest.mark.parametrize("split", ["test", "unseen"])
def test_results_tab_shows_undetermined_rate_and_upper_bound(recordings, split):
    app_state = AppState(recordings)
    html = render_page(app_state, f"tab=results&split={split}").html
    summary = json.loads((app_state.assets / "results" / f"{split}.json").read_bytes())
    for metrics in summary["policies"].values():
        rate, bound = format_rate(metrics["undetermined_rate"]), format_rate(metrics["false_success_upper_bound"])
        assert f"<td>{rate}</td><td>{bound}</td></tr>" in html
