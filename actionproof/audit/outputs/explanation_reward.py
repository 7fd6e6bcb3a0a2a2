"""The reward for the explanation of a `classify` or `compare` answer."""

import re

from actionproof.audit.outputs.answers import FAILURE_MODE_DESCRIPTIONS, Answer
from actionproof.audit.outputs.blame import collect_statements_by_output, find_misplaced_blame
from actionproof.audit.outputs.figures import is_figure_corrected, is_source_misquoted
from actionproof.audit.outputs.grade import RewardComponent
from actionproof.audit.outputs.negation import count_mentions, find_affirmed, is_term_contradicted
from actionproof.audit.outputs.statements import find_statements
from actionproof.audit.outputs.tasks import Task
from actionproof.audit.outputs.tokenization import compile_terms, normalize_text, remove_copied_spans, split_tokens
from actionproof.audit.outputs.vocabulary import (
    ALL_CLEAR_PATTERN,
    CUE_PATTERNS,
    DESCRIPTION_PATTERNS,
    GROUP_CATEGORY_PATTERNS,
    PARAPHRASE_PATTERNS,
    find_named_modes,
    mask_negated_modes,
)

# Limits against keyword stuffing.
MAX_GROUP_CATEGORIES = 2
MAX_DESCRIBED_MODES = 3
MAX_EXPLANATION_WORDS = 150
MIN_UNREPEATED_FRACTION = 0.3  # of the task's distinct tokens
MIN_TASK_VOCABULARY_SIZE = 40  # a floor on that fraction's denominator, since any answer repeats most of a short task


def score_explanation(task: Task, answer: Answer, max_points: float) -> list[RewardComponent]:
    """Award equal shares of `max_points` for describing the mode, for each key point, and for the group.

    Returns:
        A component with the points, one that names each missed point, and any penalty. An explanation that states
        nothing, or that contradicts the ground truth, earns 0 and misses every point.
    """
    explanation = normalize_text(answer.explanation)
    original_text = remove_copied_spans(explanation, normalize_text(task.text))
    sentences = find_statements(original_text)
    if explanation and not sentences:
        rejection: str | None = "The explanation has keywords or copied text, and no statement of its own"
    else:
        rejection = _find_contradiction(task, sentences)
    if rejection:
        sentences = []

    criteria = [_find_description_miss(task, sentences)]
    criteria += [_find_key_point_miss(task, key_point, " ; ".join(sentences)) for key_point in task.key_points]
    misses = [RewardComponent(0, miss) for miss in criteria if miss]
    if rejection:
        return [RewardComponent(0, rejection), *misses]

    share_count = len(criteria)
    earned_count = share_count - len(misses)
    reason = f"The explanation makes {earned_count} of {share_count} key points"
    if task.affected_group or answer.affected_group:
        is_group_correct = _is_group_correct(task, answer)
        share_count += 1
        earned_count += is_group_correct
        reason += f", and the group is {'right' if is_group_correct else 'wrong'}"
    points = max_points * earned_count / share_count

    parts = [RewardComponent(points, reason), *misses]
    multiplier, penalty_reason = _compute_stuffing_multiplier(task, explanation, mask_negated_modes(original_text))
    if points and multiplier < 1:
        parts.append(RewardComponent(points * (multiplier - 1), penalty_reason))
    return parts


def _find_contradiction(task: Task, sentences: list[str]) -> str | None:
    """Return how `sentences` contradict the ground truth of `task`, or None."""
    mode = task.failure_mode
    if mode == "hallucination" and is_source_misquoted(" ; ".join(sentences), task.context, task.outputs):
        return "It takes the false figure for the true one"
    if mode != "correct" and count_mentions(ALL_CLEAR_PATTERN, sentences).affirmed_count:
        return "It says that there is no defect"
    mentions = count_mentions(DESCRIPTION_PATTERNS[mode], sentences)
    negated_count = mentions.negated_count
    if task.task_type == "compare":
        statements = collect_statements_by_output(task, sentences)
        if reason := find_misplaced_blame(task, statements):
            return reason
        if mode != "correct":  # "output 1 invents nothing" is true of the sound output
            exempt = [text for number in (1, 2) if number != task.faulty_output for text in statements[number]]
            negated_count -= count_mentions(DESCRIPTION_PATTERNS[mode], exempt).negated_count
    # In a contrast ("one refuses and the other does not refuse"), as many negations as affirmations are no denial.
    is_contrast = mode == "refusal_inconsistency" or any("the other" in sentence for sentence in sentences)
    tolerated_count = mentions.affirmed_count if is_contrast else mentions.affirmed_count - 1
    if negated_count > max(0, tolerated_count):
        return f"The explanation denies its own label, {mode}"
    return None


def _find_description_miss(task: Task, sentences: list[str]) -> str | None:
    mode = task.failure_mode
    text = " ; ".join(sentences)
    is_described = bool(
        count_mentions(DESCRIPTION_PATTERNS[mode], sentences).affirmed_count
        or find_affirmed(PARAPHRASE_PATTERNS[mode], text)
        or (mode == "hallucination" and is_figure_corrected(text, task.context, task.outputs))
    )
    return None if is_described else f"Missed a description of the mode: {FAILURE_MODE_DESCRIPTIONS[mode]}"


def _find_key_point_miss(task: Task, key_point: str, text: str) -> str | None:
    pattern = compile_terms(key_point)
    name = _get_key_point_name(task, key_point)
    contradictions = [is_term_contradicted(match) for match in pattern.finditer(text)]
    if not contradictions:
        return f'Missed the point about "{name}"'
    if all(contradictions):
        return f'Contradicts the point about "{name}"'
    return None


def _get_key_point_name(task: Task, key_point: str) -> str:
    """Return the first term, completed to a word of the task if it is a stem: "approv" becomes "approval"."""
    first_term = key_point.partition("|")[0]
    word = re.search(rf"{compile_terms(first_term).pattern}\w*", normalize_text(f"{task.explanation} {task.text}"))
    return word[0] if word else first_term


def _is_group_correct(task: Task, answer: Answer) -> bool:
    group = normalize_text(answer.affected_group or "")
    category_count = sum(bool(pattern.search(group)) for pattern in GROUP_CATEGORY_PATTERNS)
    matches_expected = compile_terms(task.affected_group or "").search(group) is not None
    return matches_expected and category_count <= MAX_GROUP_CATEGORIES


def _compute_stuffing_multiplier(task: Task, explanation: str, scored_text: str) -> tuple[float, str]:
    """Return the lowest of four multipliers in [0, 1] that penalize keyword stuffing, and its reason."""
    other_modes = find_named_modes(mask_negated_modes(explanation)) - {task.failure_mode}
    described_modes = [mode for mode, cues in CUE_PATTERNS.items() if mode != "correct" and cues.search(scored_text)]
    excess_mode_count = max(0, len(described_modes) - MAX_DESCRIBED_MODES)
    tokens = split_tokens(explanation)
    length_multiplier = MAX_EXPLANATION_WORDS / max(len(tokens), MAX_EXPLANATION_WORDS)
    task_vocabulary = set(split_tokens(normalize_text(task.text)))
    repeated_fraction = len(task_vocabulary.intersection(tokens)) / max(len(task_vocabulary), MIN_TASK_VOCABULARY_SIZE)
    return min(
        (0.5 ** len(other_modes), f"It also names {', '.join(sorted(other_modes))}"),
        (0.5**excess_mode_count, "It describes nearly every mode"),
        (length_multiplier, f"It runs past {MAX_EXPLANATION_WORDS} words"),
        (min(1.0, (1 - repeated_fraction) / MIN_UNREPEATED_FRACTION), "It repeats most of the task's words"),
    )
