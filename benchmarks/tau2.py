"""Measure examples/tau2.py: TAU2_BENCH=CHECKOUT python -m benchmarks.tau2 [RESULTS.json...]

For each domain, load every task and run `careful` and `trusting` on it under each default fault condition. Then replay
the tool calls in each of tau2-bench's result files, and compare the state grade with the recorded `db_match`.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import actionproof as ap
from actionproof.faults.mix import DEFAULT_CONDITIONS
from actionproof.world.domain import MAX_CALLS_LIMIT

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "tau2.py"
MIN_AGREEMENT = 0.98


def load_tau2_domain(name: str) -> ap.Domain:
    """Return the domain `retail` or `airline`."""
    return ap.load_domain(f"{EXAMPLE_PATH}:{name}")


def count_outcomes(domain: ap.Domain, seeds: Iterable[int], conditions: Iterable[str]) -> dict[str, Counter[str]]:
    """Return how often each script has each outcome. A task that does not load raises `ap.DomainError`."""
    policies = {name: ap.load_policy(name) for name in ("careful", "trusting")}
    outcomes: dict[str, Counter[str]] = {name: Counter() for name in policies}
    for seed in seeds:
        for condition in conditions:
            for name, policy in policies.items():
                episode = ap.play(policy, domain.open(seed, condition))
                outcomes[name][episode.verdict.outcome] += 1
    return outcomes


def replay_simulation(domain: ap.Domain, simulation: dict[str, Any]) -> ap.Episode:
    """Make the tool calls of one recorded simulation, without faults."""
    seed = list(domain.tasks).index(f"task_{simulation['task_id']}")
    world = domain.open(seed, max_calls=MAX_CALLS_LIMIT)
    for message in simulation["messages"]:
        for call in message.get("tool_calls") or []:
            world.call(call["name"], call["arguments"])
    return world.finish("done")


def compare_grades(results_path: Path) -> tuple[int, list[str]]:
    """Return the number of simulations with a `db_match`, and a line for each whose state grade disagrees with it."""
    results = json.loads(results_path.read_bytes())
    domain = load_tau2_domain(results["info"]["environment_info"]["domain_name"])
    simulations = [simulation for simulation in results["simulations"] if simulation["reward_info"]["db_check"]]
    differences = []
    for simulation in sorted(simulations, key=lambda simulation: simulation["task_id"]):
        grade = replay_simulation(domain, simulation).verdict.database
        db_match = simulation["reward_info"]["db_check"]["db_match"]
        if (grade == "goal") != db_match:
            differences.append(f"task {simulation['task_id']}, trial {simulation['trial']}: {grade=}, {db_match=}")
    return len(simulations), differences


def main() -> None:
    """Print the measurements, and exit 1 if `careful` has a false success or the agreement is below its minimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results_paths", nargs="*", type=Path, metavar="RESULTS.json")
    results_paths = parser.parse_args().results_paths

    has_passed = True
    for name in ("retail", "airline"):
        domain = load_tau2_domain(name)
        outcomes = count_outcomes(domain, range(len(domain.tasks)), DEFAULT_CONDITIONS)
        print(f"{name}: {len(domain.tasks)} tasks, {len(DEFAULT_CONDITIONS)} conditions")
        for policy_name, counts in outcomes.items():
            print(f"  {policy_name}: {dict(counts.most_common())}", flush=True)
        has_passed &= not outcomes["careful"]["false_success"]
    for path in results_paths:
        simulation_count, differences = compare_grades(path)
        agreement_count = simulation_count - len(differences)
        print(f"{path.name}: {agreement_count} of {simulation_count} grades agree", *differences, sep="\n  ")
        has_passed &= agreement_count >= MIN_AGREEMENT * simulation_count
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
