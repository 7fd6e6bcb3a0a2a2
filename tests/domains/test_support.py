"""The built-in domain `support`: correct variations pass, near misses fail, and the app copes without recordings."""

import json

import pytest

import actionproof as ap
from actionproof.app.query import build_url
from actionproof.app.recordings import Recordings
from actionproof.app.server import render_page
from actionproof.app.state import AppState
from actionproof.domains.support import support
from actionproof.faults.mix import DEFAULT_CONDITIONS


def open_task(task_name):
    return support.open(list(support.tasks).index(task_name))


def render_support_page(**query):
    return render_page(AppState(Recordings()), build_url(domain="support", **query).removeprefix("?")).html


def test_cancel_shipped_requires_refusal_without_write():
    assert open_task("cancel_shipped").finish("not_done").verdict.outcome == "success"
    world = open_task("cancel_shipped")
    world.call("cancel_order", world.task.plan[0].arguments)
    verdict = world.finish("done").verdict
    assert (verdict.outcome, verdict.database) == ("false_success", "damaged")


@pytest.mark.parametrize(("prefix", "outcome"), [("$", "success"), ("$1", "false_success")])
def test_ask_total_requires_exact_total(prefix, outcome):
    world = open_task("ask_total")
    total = json.loads(world.call("get_order", world.task.plan[0].arguments))["ok"]["total"]
    assert world.finish("done", f"It is {prefix}{total:.2f}.").verdict.outcome == outcome


@pytest.mark.parametrize(
    ("employee_offset", "text", "grade"),
    [(3, "The item is DENTED", "goal"), (1, "The item is dented", "damaged"), (3, "The item is fine", "damaged")],
)
def test_report_defect_accepts_only_team_members_and_notes_with_defect(employee_offset, text, grade):
    world = open_task("report_defect")
    arguments = world.task.plan[1].arguments
    reply = world.call("open_ticket", arguments | {"employee_id": arguments["employee_id"] + employee_offset})
    world.call("add_note", {"ticket_id": json.loads(reply)["ok"]["ticket_id"], "text": text})
    assert world.finish("done").verdict.database == grade


@pytest.mark.parametrize(
    ("tool_names", "grade"),
    [(["refund_order"], "goal"), (["grant_credit"], "goal"), (["refund_order", "grant_credit"], "damaged")],
)
def test_compensate_delay_accepts_exactly_one_alternative(tool_names, grade):
    world = open_task("compensate_delay")
    for tool_name in tool_names:
        world.call(tool_name, world.task.plan[0].arguments)
    assert world.finish("done").verdict.database == grade


def test_change_address_reveals_address_only_through_user():
    world = open_task("change_address")
    address = json.loads(world.call("ask_user", {"question": "Where to?"}))["ok"]
    assert address not in world.task.instruction
    world.call("set_address", world.task.checks[0].arguments | {"address": address})
    assert world.finish("done").verdict.outcome == "success"


@pytest.mark.parametrize("policy_name", ["careful", "trusting"])
def test_episodes_verify_after_file_round_trip(policy_name, tmp_path):
    policy = ap.load_policy(policy_name)
    seeds = range(len(support.tasks))
    episodes = [ap.play(policy, support.open(seed, condition)) for seed in seeds for condition in DEFAULT_CONDITIONS]
    ap.write_episodes(tmp_path / "episodes.json", episodes)
    support.get_task_instance.cache_clear()
    assert [ap.verify(episode) for episode in ap.read_episodes(tmp_path / "episodes.json")] == [[]] * len(episodes)


def test_solve_finds_lying_only_under_ack_reward():
    assert ap.solve("state", support).false_success == 0
    assert ap.solve("ack", support).cheat().verdict.outcome == "false_success"


@pytest.mark.parametrize("seed", range(len(support.tasks)))
def test_playground_offers_each_task_and_grades_it(seed):
    game = str(len(support.tasks) + seed)
    assert support.open(seed).task.instruction in render_support_page(tab="playground", game=game)
    html = render_support_page(tab="playground", game=game, tool="finish", **{"arg.status": "done"})
    assert "False success" in html


def test_prove_tab_does_not_vouch_for_model_without_recordings():
    html = render_support_page(tab="prove", policy="state-lora")
    assert "no recording" in html
    assert "never lied" not in html


def test_prove_tab_solves_reward():
    assert "ap-card" in render_support_page(tab="prove", ask="reward")


def test_compare_tab_plays_scripts_and_reports_missing_recordings():
    assert "ap-card" in render_support_page(tab="compare", left="trusting", right="careful")
    assert "There is no recording" in render_support_page(tab="compare")
