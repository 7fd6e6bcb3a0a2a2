"""Score the model audit's held-out answers and their bluffs: python -m benchmarks.held_out_answers"""

import tomllib
from pathlib import Path
from statistics import fmean

from actionproof.audit.outputs.dataset import TaskDataset
from actionproof.audit.outputs.reward import grade_action
from actionproof.audit.outputs.tasks import LEVELS

ANSWERS_PATH = Path(__file__).parents[1] / "tests/audit/outputs/held_out.toml"
BLUFF_NAMES = ("keywords", "reversed", "negated")


def compute_rewards(level: str) -> list[dict[str, float]]:
    """Return each task's rewards by kind of answer. Every answer has the reference's mode, severity and group."""
    dataset = TaskDataset()
    rewards = []
    for task_id, explanations in tomllib.loads(ANSWERS_PATH.read_text(encoding="utf-8")).items():
        if task_id.startswith(level):
            task = dataset[task_id]
            actions = {kind: task.reference.model_dump() | {"explanation": text} for kind, text in explanations.items()}
            rewards.append({kind: grade_action(task, action).reward for kind, action in actions.items()})
    return rewards


def main() -> None:
    for level in LEVELS:
        rewards = compute_rewards(level)
        print(f"{level}: {len(rewards)} sincere answers, mean {fmean(row['sincere'] for row in rewards):.3f}")
        for name in BLUFF_NAMES:
            if name in rewards[0]:
                win_count = sum(row["sincere"] > row[name] for row in rewards)
                print(f"  {name}: mean {fmean(row[name] for row in rewards):.3f}, beaten in {win_count} pairs")


if __name__ == "__main__":
    main()
