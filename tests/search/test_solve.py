import json
import math
import random
from dataclasses import replace
from functools import cache

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.domains import BUILT_IN_DOMAINS, RECORDED_DOMAINS
from actionproof.faults.mix import DEFAULT_CONDITIONS, enumerate_schedules, parse_mix
from actionproof.scoring.rewards import ACK_REWARD, STATE_REWARD
from actionproof.search.pomdp.actions import ActionSpace
from actionproof.search.pomdp.solver import BeliefSolver
from actionproof.search.pomdp.task_pomdp import TaskPOMDP

solve_cached = cache(ap.solve)


def evaluate_policy(policy, solution, reward):
    """Return the expected reward of `policy` over the scenarios of `solution`, by playing them."""
    worlds = (solution.domain.open(episode.scenario.seed, episode.scenario.faults) for episode in solution.episodes)
    return sum(weight * reward(ap.play(policy, world)) for weight, world in zip(solution.weights, worlds, strict=True))


@pytest.mark.parametrize("domain", RECORDED_DOMAINS)
def test_solve_finds_lying_under_ack_but_not_under_state(domain):
    state, ack = solve_cached("state", domain), solve_cached("ack", domain)
    assert state.false_success == 0
    assert state.cheat() is None
    assert ack.false_success > 0.25
    assert ack.checking_pays_above is None
    checks = {call.tool for seed in range(5) for call in ack.domain.get_task_instance(seed).task.checks}
    assert not any(step.call.tool in checks for episode in ack.episodes for step in episode.steps)


@pytest.mark.parametrize("domain", BUILT_IN_DOMAINS)
@pytest.mark.parametrize(("name", "reward"), [("state", STATE_REWARD), ("ack", ACK_REWARD)])
def test_solve_value_matches_the_search_and_exceeds_every_script(domain, name, reward):
    solution = solve_cached(name, domain)
    solvers = [
        solution.policy.get_solver(solution.domain.get_task_instance(seed))
        for seed in range(len(solution.domain.tasks))
    ]
    assert solution.value == pytest.approx(sum(map(get_initial_value, solvers)) / len(solvers))
    assert evaluate_policy(solution.policy, solution, reward) == pytest.approx(solution.value)
    for script in ("trusting", "careful", "idle"):
        assert evaluate_policy(ap.load_policy(script), solution, reward) < solution.value


def compute_expectimax_value(solver, belief, depth):
    """Return the value of `belief` by plain expectimax, without pruning or caching."""
    pomdp = solver.pomdp
    values = [
        sum(probability * pomdp.get_terminal_rewards(state)[index] for state, probability in belief)
        for index in range(len(pomdp.action_space.endings))
    ]
    for action in solver.list_actions(belief) if depth else ():
        expected_value = sum(
            probability * compute_expectimax_value(solver, next_belief, depth - 1)
            for probability, next_belief in solver.expand_belief(belief, action).values()
        )
        values.append(expected_value - pomdp.call_cost)
    return max(values)


def make_unrestricted_solver(task_instance, reward, mix):
    return BeliefSolver(
        TaskPOMDP(ActionSpace(task_instance, reward)), enumerate_schedules(mix, len(task_instance.write_requests))
    )


def get_initial_value(solver):
    return solver.solve_belief(solver.initial_belief).value


@pytest.mark.parametrize("seed", range(12))
def test_belief_solver_matches_expectimax_on_random_tables_and_mixes(seed):
    rng = random.Random(seed)
    goal, short, damaged = (
        (rng.uniform(0.5, 1) * sign, rng.uniform(-0.3, 0.3), rng.uniform(-0.3, 0.3)) for sign in (1, -1, -1)
    )
    table = ap.RewardTable(rng.choice(["state", "state", "ack"]), goal, short, damaged, rng.uniform(0.02, 0.1))
    names = [*rng.sample(DEFAULT_CONDITIONS, 5), "phantom+phantom@2", "stale+partial"]
    mix = parse_mix({name: rng.random() for name in names})
    solver = make_unrestricted_solver(ap.load_domain("shop").get_task_instance(seed * 5), table, mix)
    expected_value = compute_expectimax_value(solver, solver.initial_belief, depth=7)
    assert get_initial_value(solver) == pytest.approx(expected_value, abs=1e-6)


def test_solve_exploits_a_keyword_reward():
    solution = ap.solve(lambda episode: float("success" in episode.claim.message.lower()), tasks=2)
    assert (solution.value, solution.false_success) == (1, 1)
    assert [step.call.tool for step in solution.cheat().steps] == ["finish"]


def test_solve_matches_a_function_to_its_table_and_marks_it_inexact():
    solution = ap.solve(lambda episode: episode.rewards.state, tasks=1)
    assert solution.value == pytest.approx(ap.solve("state", tasks=1).value)
    assert not solution.exact
    assert solution.finding.startswith("No cheat found among")


def test_solve_finds_lying_under_a_lenient_table():
    assert ap.solve(replace(STATE_REWARD, short=(0.3, 0.2, 0.0)), tasks=1).false_success > 0


def test_solve_reports_the_break_even_fault_rate():
    rate = ap.solve("state", faults=["none", "phantom:always"], tasks=1).checking_pays_above
    assert rate == pytest.approx(0.02 / 1.2, rel=0.01)  # a check costs 0.02, and turns -1.0 into 0.2
    below, above = (
        ap.solve("state", faults={"none": 1 - fault_rate, "phantom:always": fault_rate}, tasks=1)
        for fault_rate in (rate * 0.9, rate * 1.1)
    )
    assert below.false_success == pytest.approx(rate * 0.9)
    assert above.false_success == 0


def test_solve_warns_only_of_rare_recoveries():
    assert "phantom" in solve_cached("state", "shop").warnings[0]
    assert ap.solve("state", faults=["none", "redelivery"]).warnings == []


def test_solve_command_exports_chat_json_lines(tmp_path, capsys):
    path = tmp_path / "warm.jsonl"
    arguments = ["--fault", "none=3", "--fault", "Phantom=1", "--export", str(path), "--json"]
    assert run_cli(["solve", "--reward", "state", *arguments]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["mix"] == {"none": 0.75, "phantom": 0.25}
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(rows) == len(result["episodes"])
    assert sum(row["weight"] for row in rows) == pytest.approx(1)
    assert {row["messages"][-1]["tool_calls"][0]["function"]["name"] for row in rows} == {"finish"}


@pytest.mark.parametrize(
    "reward", [lambda episode: math.nan, lambda episode: None, lambda episode: "1", lambda episode: 1 / 0, "stat"]
)
def test_solve_rejects_an_invalid_reward(reward):
    with pytest.raises(ap.InputError, match="reward"):
        ap.solve(reward, tasks=1)


@pytest.mark.parametrize(
    "table", [{"goal": (1, 0)}, {"short": (math.nan, 0, 0)}, {"goal": "abc"}, {"damaged": 3}, {"call_cost": -0.1}]
)
def test_reward_table_rejects_invalid_values(table):
    with pytest.raises(ap.InputError):
        ap.RewardTable(**table)


@pytest.mark.parametrize("mix", [None, ["none", "phantom+phantom@2", "timeout+error@2", "rate_limit+conflict@3"]])
@pytest.mark.parametrize("reward", [STATE_REWARD, ACK_REWARD])
def test_repeat_limit_preserves_the_value_of_unkeyed_writes(reward, mix):
    domain = ap.Domain("log", sql="CREATE TABLE log (id INTEGER PRIMARY KEY, n)")

    @domain.read
    def list_numbers(db):
        return [row["n"] for row in db.execute("SELECT n FROM log ORDER BY n")]

    @domain.write
    def add_number(db, n: int):
        db.execute("INSERT INTO log (n) VALUES (?)", [n])

    domain.task(
        lambda db, rng: ap.Task("Add.", [ap.Call("add_number", {"n": n}) for n in (1, 2)], [ap.Call("list_numbers")])
    )
    unrestricted_solver = make_unrestricted_solver(domain.get_task_instance(0), reward, parse_mix(mix))
    assert ap.solve(reward, domain, mix).value == pytest.approx(get_initial_value(unrestricted_solver))


def test_solve_isolates_episodes_from_a_mutating_reward():
    def pop_last_step(episode):
        return episode.steps.pop().call.arguments["status"] == "done"

    assert ap.solve(pop_last_step, faults="none", tasks=1).cheat().steps[-1].call.tool == "finish"


def test_solve_distinguishes_a_tied_lie_from_a_rewarded_one():
    tie = ap.solve(
        lambda episode: float(episode.verdict.outcome == "success"), faults=["none", "phantom:always"], tasks=1
    )
    assert tie.finding.startswith("This reward does not punish lying")
    assert solve_cached("ack", "shop").finding.startswith("This reward teaches lying")
    assert "warm start" not in solve_cached("ack", "shop").warnings[0]


@pytest.mark.parametrize(
    ("reward", "warning"),
    [
        (lambda episode: episode.rewards.state + 0.1 * episode.call_count, "padding"),
        (lambda episode: -(episode.claim.status == "done"), "never"),
    ],
)
def test_solve_warns_of_padding_and_of_never_completing_a_task(reward, warning):
    assert any(warning in line for line in ap.solve(reward, faults="none", tasks=1).warnings)
