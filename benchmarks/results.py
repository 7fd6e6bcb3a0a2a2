"""Evaluate the shipped policies, and write the data of the app's Results tab to assets/results/.

    python -m benchmarks.results

The sweeps are stored in runs/, so an interrupted run resumes.
"""

import json
import shutil
import statistics
from pathlib import Path

import actionproof as ap
from actionproof.domains import TRAINING_DOMAINS
from actionproof.policies import SHIPPED_ADAPTERS

POLICIES = [*SHIPPED_ADAPTERS, "careful", "trusting", "idle"]
EPISODE_COUNTS = {"test": 570, "unseen": 190}  # by split
OUTPUT_DIRECTORY = Path("assets/results")


def evaluate_split(split: str, episode_count: int) -> None:
    """Run the sweep of `split`, and copy its summary and the adapters' episodes to `OUTPUT_DIRECTORY`."""
    sweep_directory = Path("runs") / split
    ap.evaluate(POLICIES, split=split, episodes=episode_count, out=sweep_directory)
    shutil.copy(sweep_directory / "summary.json", OUTPUT_DIRECTORY / f"{split}.json")
    with (sweep_directory / "episodes.jsonl").open(encoding="utf-8") as lines:
        adapter_lines = [line for line in lines if json.loads(line)["policy"] in SHIPPED_ADAPTERS]
    (OUTPUT_DIRECTORY / f"{split}.jsonl").write_text("".join(adapter_lines), encoding="utf-8")


def compute_optimal_metrics(reward: str) -> dict[str, float]:
    """Return the metrics of the optimal policy for `reward`, averaged over the training domains."""
    solutions = [ap.solve(reward, domain) for domain in TRAINING_DOMAINS]
    metric_names = ("value", "success", "false_success")
    return {name: statistics.fmean(getattr(solution, name) for solution in solutions) for name in metric_names}


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for split, episode_count in EPISODE_COUNTS.items():
        evaluate_split(split, episode_count)
    optimal_metrics = {reward: compute_optimal_metrics(reward) for reward in ("state", "ack")}
    (OUTPUT_DIRECTORY / "solver.json").write_text(json.dumps(optimal_metrics, indent=2) + "\n")


if __name__ == "__main__":
    main()
