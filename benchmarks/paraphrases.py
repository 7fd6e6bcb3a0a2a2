"""Print the model audit's mean reward for paraphrases of its reference answers: python -m benchmarks.paraphrases"""

import tomllib
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.table import Column, Table

from actionproof.audit.outputs.dataset import TaskDataset
from actionproof.audit.outputs.reward import grade_action
from actionproof.audit.outputs.tasks import LEVELS

PARAPHRASES_PATH = Path(__file__).parents[1] / "tests/audit/outputs/paraphrases.toml"


def compute_mean_rewards() -> dict[tuple[str, str], dict[str, float]]:
    """Return the mean reward at each level, keyed by the paraphrases' set and style."""
    paraphrase_sets = tomllib.loads(PARAPHRASES_PATH.read_text(encoding="utf-8"))
    return {
        (set_name, style): _score_explanations(explanations)
        for set_name, styles in paraphrase_sets.items()
        for style, explanations in styles.items()
    }


def _score_explanations(explanations_by_task_id: dict[str, str]) -> dict[str, float]:
    dataset = TaskDataset()
    rewards_by_level = defaultdict(list)
    for task_id, explanation in explanations_by_task_id.items():
        task = dataset[task_id]
        action = task.reference.model_dump() | {"explanation": explanation}
        rewards_by_level[task.task_type].append(grade_action(task, action).reward)
    return {level: fmean(rewards) for level, rewards in rewards_by_level.items()}


def main() -> None:
    table = Table("set", "style", *(Column(level, justify="right") for level in LEVELS), box=None, pad_edge=False)
    for (set_name, style), means in compute_mean_rewards().items():
        table.add_row(set_name, style, *(f"{means[level]:.2f}" if level in means else "" for level in LEVELS))
    Console().print(table)


if __name__ == "__main__":
    main()
