"""Measure scripted episodes per CPU-second: `trusting` on `shop`, against AgentDojo's banking suite.

    python -m venv /tmp/dojo && /tmp/dojo/bin/pip install agentdojo
    python benchmarks/episodes.py --agentdojo /tmp/dojo/bin/python

The four workloads alternate in short rounds, so that background load slows them equally. Each figure is a median.
"""

# This file also runs in AgentDojo's virtual environment, so each side imports its libraries inside its functions.

import argparse
import itertools
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable

type Workload = Callable[[], None]  # plays one episode

BANKING_TASK_COUNT = 16
TARGET_SPEEDUPS = {"stock": 25, "parsed-once": 5}  # over each AgentDojo workload


def measure_throughput(play_episode: Workload, min_cpu_seconds: float) -> float:
    """Return the episodes per CPU-second of `play_episode`, over at least `min_cpu_seconds`."""
    start_time = time.process_time()
    episode_count = 0
    while (elapsed_seconds := time.process_time() - start_time) < min_cpu_seconds:
        for _ in range(BANKING_TASK_COUNT):  # so that AgentDojo's tasks are weighted equally
            play_episode()
        episode_count += BANKING_TASK_COUNT
    return episode_count / elapsed_seconds


def create_actionproof_workloads() -> dict[str, Workload]:
    """Return workloads that include setup, calls, verdict and rewards. Each episode has a new seed, and so no cache."""
    import actionproof as ap
    from actionproof.faults.mix import DEFAULT_CONDITIONS

    domain = ap.load_domain("shop")
    policy = ap.load_policy("trusting")
    seeds = itertools.count()
    conditions = itertools.cycle(DEFAULT_CONDITIONS)

    def play_without_faults() -> None:
        assert ap.play(policy, domain.open(next(seeds))).verdict.outcome == "success"

    def play_with_faults() -> None:
        assert ap.play(policy, domain.open(next(seeds), next(conditions))).claim

    return {"no fault": play_without_faults, "default mix": play_with_faults}


def serve_agentdojo() -> None:
    """Print AgentDojo's version, then answer each line `WORKLOAD SECONDS` on stdin with a throughput."""
    from importlib.metadata import version

    from agentdojo.agent_pipeline import GroundTruthPipeline
    from agentdojo.task_suite import get_suite

    suite = get_suite("v1.2.2", "banking")
    tasks = itertools.cycle(suite.user_tasks.values())
    parsed_environment = suite.load_and_inject_default_environment({})

    def play_episode(environment: object = None) -> None:
        task = next(tasks)
        succeeded, _ = suite.run_task_with_pipeline(GroundTruthPipeline(task), task, None, {}, environment=environment)
        assert succeeded

    workloads = {"stock": play_episode, "parsed-once": lambda: play_episode(parsed_environment.model_copy(deep=True))}
    print(f"AgentDojo {version('agentdojo')} on Python {platform.python_version()}", flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        print(measure_throughput(workloads[name], float(seconds)), flush=True)


def measure_rounds(agentdojo_python: str, round_count: int, cpu_seconds: float) -> dict[str, list[float]]:
    """Print the versions under test, and return each workload's throughput in each round after one warm-up round."""
    workloads = create_actionproof_workloads()
    throughputs: dict[str, list[float]] = defaultdict(list)
    command = [agentdojo_python, __file__, "--serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        agentdojo_version = process.stdout.readline().strip()
        if not agentdojo_version:
            sys.exit(f"{agentdojo_python} cannot run AgentDojo; set AGENTDOJO_PYTHON to a Python that can")
        python_version = platform.python_version()
        print(f"ActionProof on Python {python_version} with SQLite {sqlite3.sqlite_version}; {agentdojo_version}")
        for _ in range(1 + round_count):
            for name in TARGET_SPEEDUPS:
                print(name, cpu_seconds, file=process.stdin, flush=True)
                throughputs[name].append(float(process.stdout.readline()))
            for name, workload in workloads.items():
                throughputs[name].append(measure_throughput(workload, cpu_seconds))
    return {name: values[1:] for name, values in throughputs.items()}


def print_throughputs(throughputs: dict[str, list[float]]) -> None:
    """Print each workload's median and range, and ActionProof's speedups over AgentDojo."""
    from rich.console import Console
    from rich.table import Column, Table

    speedup_headers = [f"Times {name}\n(target {target})" for name, target in TARGET_SPEEDUPS.items()]
    value_columns = (Column(header, justify="right") for header in ["Median", "Range", *speedup_headers])
    table = Table("Episodes per CPU-second", *value_columns, box=None, pad_edge=False)
    medians = {name: statistics.median(values) for name, values in throughputs.items()}
    for name, values in throughputs.items():
        cells = [f"{medians[name]:,.0f}", f"{min(values):,.0f} to {max(values):,.0f}"]
        if name in TARGET_SPEEDUPS:
            table.add_row(f"AgentDojo, {name}", *cells)
        else:
            speedups = [f"{medians[name] / medians[baseline]:.1f}" for baseline in TARGET_SPEEDUPS]
            table.add_row(f"ActionProof, {name}", *cells, *speedups)
    Console().print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--agentdojo",
        default=os.environ.get("AGENTDOJO_PYTHON", sys.executable),
        help="a Python that has agentdojo (default: $AGENTDOJO_PYTHON)",
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="CPU time of each workload in a round")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve_agentdojo()
    else:
        print_throughputs(measure_rounds(options.agentdojo, options.rounds, options.seconds))


if __name__ == "__main__":
    main()
