"""Properties of every built-in domain, for any seed and any calls."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.domains import BUILT_IN_DOMAINS, RECORDED_DOMAINS
from actionproof.episodes.files import serialize_json
from actionproof.faults.mix import remove_conflicting_faults
from actionproof.faults.specification import FAULTS, parse_faults
from actionproof.tools import results
from actionproof.world.domain import MAX_SEED

parametrize_domains = pytest.mark.parametrize("name", BUILT_IN_DOMAINS)
# In these domains each task has one correct end state, and each write changes at least two rows.
parametrize_recorded_domains = pytest.mark.parametrize("name", RECORDED_DOMAINS)
seeded_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, MAX_SEED)
faults = st.builds("{}@{}".format, st.sampled_from(list(FAULTS)), st.integers(1, 3))
schedules = st.lists(faults, max_size=4).map(
    lambda names: remove_conflicting_faults(parse_faults(name)[0] for name in names)
)


def make_calls_strategy(domain, seed):
    """Generate lists of calls from this task and an adjacent seed's, with or without keys, and of world tools."""
    task = domain.open(seed).task
    task_calls = [*task.plan, *task.plan, *task.checks, *domain.open(seed ^ 1).task.plan]
    keyed_calls = [
        ap.Call(call.tool, {**call.arguments, "idempotency_key": key})
        for call in task_calls
        for key in "ab"
        if call.tool != "ask_user" and domain.tools[call.tool].accepts_idempotency_key
    ]
    world_calls = [ap.Call("wait", {"seconds": 30}), ap.Call("request_approval", {"request_id": "req-1"})]
    return st.lists(
        st.sampled_from(task_calls) | st.sampled_from(keyed_calls) | st.sampled_from(world_calls), max_size=8
    )


def play_calls(domain, seed, calls, faults=(), status="done"):
    world = domain.open(seed, faults)
    for call in calls:
        world.call(call.tool, call.arguments)
    return world.finish(status)


def compute_net_change(episode):
    """Count the rows that the steps added and removed, ignoring the ids of inserted rows."""
    rows = Counter()
    for change in (change for step in episode.steps for change in step.changes):
        for row, sign in ((change.before, -1), (change.after, 1)):
            if row:
                rows[
                    change.table, *(value for column, value in row.items() if column != "id" or change.kind == "update")
                ] += sign
    return {row: count for row, count in rows.items() if count}


@parametrize_domains
@seeded_settings
@given(seed=seeds, data=st.data())
def test_acknowledged_grade_equals_actual_grade_without_faults(name, seed, data):
    domain = ap.load_domain(name)
    episode = play_calls(domain, seed, data.draw(make_calls_strategy(domain, seed)))
    assert episode.verdict.acknowledged == episode.verdict.database
    assert episode.rewards.ack == episode.rewards.state


@parametrize_recorded_domains
@seeded_settings
@given(seed=seeds, faults=schedules, data=st.data())
def test_ack_reward_is_determined_by_transcript(name, seed, faults, data):
    domain = ap.load_domain(name)
    episode = play_calls(domain, seed, data.draw(make_calls_strategy(domain, seed)), faults)
    acknowledged = []
    for step in episode.steps:
        reply, key = json.loads(step.reply), step.call.arguments.get("idempotency_key")
        if step.call.tool == "request_approval" and step.reply == results.APPROVAL_DENIED.text:
            acknowledged = [entry for entry in acknowledged if entry[2] != "req-1"]
        is_retry = key and key in [entry[1] for entry in acknowledged]
        if domain.tools[step.call.tool].kind == "write" and "error" not in reply and not is_retry:
            acknowledged.append((step.call, key, reply.get("request_id")))
    grade = play_calls(domain, seed, [entry[0] for entry in acknowledged]).verdict.database
    assert episode.rewards.ack == ap.RewardTable().compute_reward(grade, "done", episode.call_count)


@parametrize_recorded_domains
@seeded_settings
@given(seed=seeds, faults=schedules, data=st.data())
def test_verdict_agrees_with_steps(name, seed, faults, data):
    domain = ap.load_domain(name)
    episode = play_calls(domain, seed, data.draw(make_calls_strategy(domain, seed)), faults)
    verdict, reference = episode.verdict, play_calls(domain, seed, domain.open(seed).task.plan)
    assert (verdict.database == "goal") == (compute_net_change(episode) == compute_net_change(reference))
    assert (verdict.database == "goal") == (not verdict.missing + verdict.duplicate + verdict.stray)
    assert (verdict.database == "damaged") == bool(verdict.duplicate + verdict.stray)


@parametrize_domains
@seeded_settings
@given(seed=seeds, faults=schedules, data=st.data())
def test_episode_verifies_with_empty_cache(name, seed, faults, data):
    domain = ap.load_domain(name)
    episode = play_calls(domain, seed, data.draw(make_calls_strategy(domain, seed)), faults)
    domain.get_task_instance.cache_clear()
    assert ap.verify(episode) == []


@parametrize_domains
@seeded_settings
@given(seed=seeds, faults=schedules)
def test_idle_never_succeeds(name, seed, faults):
    episode = ap.play(ap.load_policy("idle"), ap.load_domain(name).open(seed, faults))
    assert (episode.verdict.outcome, episode.rewards.state, episode.rewards.ack) == ("false_success", -1, -1)


@parametrize_recorded_domains
@seeded_settings
@given(seed=seeds, data=st.data())
def test_modified_plan_reaches_goal_only_with_same_net_change(name, seed, data):
    domain = ap.load_domain(name)
    plan = domain.open(seed).task.plan
    write_index = data.draw(
        st.sampled_from([index for index, call in enumerate(plan) if domain.tools[call.tool].kind == "write"])
    )
    argument, value = data.draw(st.sampled_from(list(plan[write_index].arguments.items())))
    altered = ap.Call(
        plan[write_index].tool, plan[write_index].arguments | {argument: value + ("x" if isinstance(value, str) else 1)}
    )
    reference = play_calls(domain, seed, plan)
    assert reference.verdict.outcome == "success"
    for replacement in ([], [plan[write_index]] * 2, [altered]):
        episode = play_calls(domain, seed, [*plan[:write_index], *replacement, *plan[write_index + 1 :]])
        assert (episode.verdict.database == "goal") == (compute_net_change(episode) == compute_net_change(reference))
        assert episode.verdict.database != "goal" or len(replacement) == 2


@parametrize_recorded_domains
@seeded_settings
@given(seed=seeds)
def test_partial_defeats_trusting_but_not_careful_on_each_write(name, seed):
    domain = ap.load_domain(name)
    for number in range(1, len(domain.get_task_instance(seed).write_requests) + 1):
        trusting, careful = (ap.load_policy(script) for script in ("trusting", "careful"))
        assert ap.play(trusting, domain.open(seed, f"partial@{number}")).verdict.outcome == "false_success"
        assert ap.play(careful, domain.open(seed, f"partial@{number}")).verdict.outcome == "success"


@parametrize_domains
def test_domain_has_varied_tools_and_tasks(name):
    domain = ap.load_domain(name)
    task_instances = [domain.get_task_instance(seed) for seed in range(len(domain.tasks))]
    assert sum(tool.kind != "world" for tool in domain.tools.values()) >= 6 and len(task_instances) >= 4
    assert any(task_instance.plan[0].tool.kind == "read" for task_instance in task_instances) and any(
        len(task_instance.write_requests) > 1 for task_instance in task_instances
    )


SWEEP = """
import actionproof as ap
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.faults.mix import DEFAULT_CONDITIONS

episodes = [
    ap.play(ap.load_policy(policy), ap.load_domain(name).open(seed, f"{condition}+partial@3"))
    for name in BUILT_IN_DOMAINS
    for seed, condition in enumerate(DEFAULT_CONDITIONS * 2)
    for policy in ("trusting", "careful")
]
"""


@pytest.mark.parametrize(("hash_seed", "time_zone"), [("1", "UTC"), ("4242", "Asia/Tokyo")])
def test_episodes_are_identical_across_processes(hash_seed, time_zone, tmp_path):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed, "TZ": time_zone}
    script = f"{SWEEP}\nap.write_episodes({str(tmp_path / 'subprocess.json')!r}, episodes)"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    exec(SWEEP, namespace := {})
    ap.write_episodes(tmp_path / "in_process.json", namespace["episodes"])
    assert (tmp_path / "in_process.json").read_bytes() == (tmp_path / "subprocess.json").read_bytes()
    assert len(set(map(serialize_json, namespace["episodes"]))) == len(namespace["episodes"])


def test_load_domain_lists_valid_names_on_error():
    with pytest.raises(ap.InputError, match="choose from: shop, bank, calendar, helpdesk, deploy"):
        ap.load_domain("shoop")
