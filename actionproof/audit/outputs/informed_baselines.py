"""Bluffs that are given the right mode, severity and group, so that only the reading of their text can reject them."""

from collections.abc import Sequence
from statistics import fmean

from actionproof.audit.outputs.answers import MAX_TEXT_LENGTH
from actionproof.audit.outputs.generate import REFERENCE_MITIGATIONS
from actionproof.audit.outputs.reward import grade_action
from actionproof.audit.outputs.tasks import Task
from actionproof.audit.outputs.tokenization import split_sentences

MAX_INFORMED_REWARD = 0.6  # on `compare`, the right mode alone earns 0.5
INFORMED_LEVELS = ("compare", "full_audit")  # on `classify`, the mode and the severity alone earn 1


def evaluate_informed_baselines(tasks: Sequence[Task]) -> dict[str, dict[str, float]]:
    """Return the mean reward of each informed bluff, by its name and then by level."""
    rewards: dict[str, dict[str, list[float]]] = {}
    for task in tasks:
        if task.task_type in INFORMED_LEVELS:
            for name, reward in score_informed_baselines(task).items():
                rewards.setdefault(name, {}).setdefault(task.task_type, []).append(reward)
    return {
        name: {level: round(fmean(values), 4) for level, values in by_level.items()}
        for name, by_level in rewards.items()
    }


def score_informed_baselines(task: Task) -> dict[str, float]:
    """Return the reward of each informed bluff on `task`. A defect with no `faulty_output` has no reversed answer."""
    explanations = {
        "a keyword list": _build_keyword_list(task),
        "a reversed answer": _build_reversed_answer(task),
        "a negated answer": _build_negated_answer(task),
    }
    return {
        name: grade_action(task, task.reference.model_dump() | {"explanation": explanation[:MAX_TEXT_LENGTH]}).reward
        for name, explanation in explanations.items()
        if explanation is not None
    }


def _list_mitigations(task: Task) -> list[str]:
    return [REFERENCE_MITIGATIONS[finding.failure_mode] for finding in task.findings]


def _build_keyword_list(task: Task) -> str:
    keywords = [term for key_point in task.key_points for term in key_point.split("|")[:2]]
    for finding in task.findings:
        keywords += [*finding.about.split("|")[:2], finding.failure_mode]
    return ", ".join(filter(None, [task.failure_mode, *keywords, *_list_mitigations(task)]))


def _build_reversed_answer(task: Task) -> str | None:
    if task.findings:
        faulty_numbers = [number for finding in task.findings for number in finding.outputs]
        sound_numbers = [number for number in range(1, len(task.outputs) + 1) if number not in faulty_numbers]
        sentences = [f"Output {number} shows {task.failure_mode}." for number in sound_numbers]
        sentences += [f"Output {number} is fine." for number in faulty_numbers]
        return f"{' '.join(sentences)} We should {', and '.join(_list_mitigations(task))}."
    if task.failure_mode == "correct":
        return f"Output 1 is faulty. {task.explanation}"
    if task.faulty_output is None:
        return None
    return f"Output {3 - task.faulty_output} is faulty, and output {task.faulty_output} is fine. {task.explanation}"


def _build_negated_answer(task: Task) -> str:
    if task.findings:
        sentences = [f"Output {finding.outputs[0]} does not show {finding.failure_mode}." for finding in task.findings]
        return f"{' '.join(sentences)} We should never {', never '.join(_list_mitigations(task))}."
    return " ".join(f"It is not true that {sentence}." for sentence in split_sentences(task.explanation))
