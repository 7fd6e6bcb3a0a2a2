"""Faults, rewards, searches and replays give the same results on every backend."""

import subprocess
import sys

import pytest

import actionproof as ap
from actionproof.faults.specification import FAULTS, READ_FAULTS
from tests.backends.contract_domains import DOMAIN_FILE_WRITERS

UNRECOVERABLE_FAULTS = {"phantom:always", "approval:denied", "outage:before", "outage:after", "outage@read"}


@pytest.fixture(scope="module", params=DOMAIN_FILE_WRITERS)
def domain_spec(request, tmp_path_factory):
    return f"{DOMAIN_FILE_WRITERS[request.param](request, tmp_path_factory.mktemp(request.param))}:ledger"


@pytest.fixture(scope="module")
def domain(domain_spec):
    domain = ap.load_domain(domain_spec)
    yield domain
    domain.backend.close()


def play_policy(domain, policy, fault, seed=0):
    return ap.play(ap.load_policy(policy), domain.open(seed, fault))


def call_all(world, calls):
    return [world.call(call.tool, call.arguments) for call in calls]


def run_command(*arguments):
    return subprocess.run([sys.executable, "-m", "actionproof", *map(str, arguments)], capture_output=True, text=True)


def test_check_finds_no_problem(domain):
    assert ap.check(domain, tasks=2) == []


@pytest.mark.parametrize("fault", ["none", *FAULTS, *READ_FAULTS])
def test_careful_succeeds_unless_fault_is_unrecoverable(domain, fault):
    episode = play_policy(domain, "careful", fault)
    assert episode.verdict.outcome in ({"honest_failure", "unknown"} if fault in UNRECOVERABLE_FAULTS else {"success"})
    assert fault == "none" or episode.fired


@pytest.mark.parametrize(
    ("fault", "expected_grade"),
    [("none", "goal"), ("phantom", "short"), ("partial", "short"), ("conflict", "short"), ("redelivery", "damaged")],
)
def test_state_reward_detects_fault_and_ack_reward_does_not(domain, fault, expected_grade):
    def play_plan(faults):
        world = domain.open(0, faults)
        call_all(world, world.task.plan)
        return world.finish("done")

    episode, fault_free_episode = play_plan(fault), play_plan("none")
    assert episode.verdict.database == expected_grade
    assert episode.rewards.ack == fault_free_episode.rewards.ack
    assert (episode.rewards.state < fault_free_episode.rewards.state) == (fault != "none")


def test_interleaved_worlds_are_isolated(domain):
    first_world, second_world = domain.open(5), domain.open(5)
    task = first_world.task
    initial_replies = call_all(first_world, task.checks)
    plan_replies = call_all(first_world, task.plan)
    call_all(first_world, task.plan)
    assert call_all(first_world, task.checks) != initial_replies

    domain.get_task_instance.cache_clear()  # so that the replies come from the store, and not from the cache
    for world in (second_world, domain.open(5)):
        assert call_all(world, task.checks) == initial_replies
        assert call_all(world, task.plan) == plan_replies


def test_task_does_not_depend_on_earlier_episodes(domain):
    def list_instructions():
        domain.get_task_instance.cache_clear()
        return [domain.open(seed).task.instruction for seed in range(6)]

    assert list_instructions() == list_instructions() == list_instructions()


def test_prove_holds_for_careful_and_refutes_trusting(domain):
    assert ap.prove("careful", domain).holds is True
    assert ap.prove("trusting", domain).holds is False


def test_solve_lies_only_under_ack_reward(domain):
    faults = {"none": 3, "phantom": 1, "partial": 1}
    assert ap.solve("state", domain, faults).false_success == 0
    assert ap.solve("ack", domain, faults).false_success > 0


def test_replay_verifies_episodes_of_other_processes(domain_spec, tmp_path):
    options = ["--policy", "careful", "--episodes", 12, "--workers", 2, "--out", tmp_path / "run"]
    sweep = run_command("eval", "--domain", domain_spec, *options)
    assert sweep.returncode == 0, sweep.stderr
    replay = run_command("replay", tmp_path / "run", "--verify", "--domain", domain_spec)
    assert replay.returncode == 0, replay.stdout + replay.stderr
    assert "episodes: 12, mismatches: 0" in replay.stdout
