"""The part of `integrity` that reads the data set: malformed, unanswered, duplicated and answer-leaking rows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from actionproof.audit.environments.records import EnvironmentInfo, Row, truncate_line
from actionproof.audit.environments.report import MAX_EVIDENCE_COUNT, Finding, make_finding

LEAK_ROW_COUNT = 2000
_VALID_ROLES = {"system", "developer", "user", "assistant", "tool", "text"}  # verifiers gives a string "text"
_ID_FIELD = re.compile(r"(?:.*[._])?(?:id|idx|index|uuid)")
_ANSWER_LABEL = re.compile(r"(?:answer|solution|correct)(?:\W+is)?\W{0,6}$")


def find_row_defects(environment: EnvironmentInfo, is_interactive: bool, answer_field: str) -> list[Finding]:
    """Return the findings on an environment's rows.

    Args:
        environment: Supplies the training and evaluation rows.
        is_interactive: Whether episodes have tools or later turns. If so, equal prompts may be different tasks.
        answer_field: The field whose value must not be in the prompt.
    """
    return [
        *_find_malformed_rows(environment.rows),
        *_find_unanswered_rows(environment.rows),
        *_find_duplicate_rows(environment, is_interactive),
        *_find_leaked_answers(environment.rows[:LEAK_ROW_COUNT], answer_field),
    ]


def _compute_score(defective_count: int, row_count: int) -> float:
    """Under 1% of defective rows passes, 1% warns, and 20% fails."""
    return 9.0 if defective_count / row_count < 0.01 else 7.2 - 16.5 * defective_count / row_count


def _format_rows(rows: Sequence[Row], indices: Sequence[int]) -> list[str]:
    return [
        f"row {index}: {truncate_line(rows[index].question or json.dumps(rows[index].prompt))}"
        for index in indices[:MAX_EVIDENCE_COUNT]
    ]


def _find_malformed_rows(rows: Sequence[Row]) -> Iterator[Finding]:
    if all(row.prompt is None for row in rows):  # the environment starts each conversation
        return
    needs_question = any(row.question.strip() for row in rows) or not rows[0].system_prompt

    def is_malformed(row: Row) -> bool:
        has_invalid_role = any(message.get("role") not in _VALID_ROLES for message in row.messages)
        return has_invalid_role or (needs_question and not row.question.strip())

    if indices := [index for index, row in enumerate(rows) if is_malformed(row)]:
        message = f"{len(indices):,} of {len(rows):,} rows have an empty or malformed prompt."
        score = _compute_score(len(indices), len(rows))
        yield make_finding("malformed", score, message, "Fix or drop them.", _format_rows(rows, indices))


def _find_unanswered_rows(rows: Sequence[Row]) -> Iterator[Finding]:
    indices = [index for index, row in enumerate(rows) if "answer" not in row.field_texts]
    if 0 < len(indices) < len(rows):
        message = f"{len(indices):,} of {len(rows):,} rows have no answer."
        score = _compute_score(len(indices), len(rows))
        yield make_finding("unanswered", score, message, "Fill or drop them.", _format_rows(rows, indices))


def _get_task_key(row: Row, is_interactive: bool) -> tuple[str, ...]:
    field_texts = [text for name, text in row.field_texts.items() if is_interactive and not _ID_FIELD.fullmatch(name)]
    return row.system_prompt, " ".join(row.question.split()), *field_texts


def _find_duplicate_rows(environment: EnvironmentInfo, is_interactive: bool) -> Iterator[Finding]:
    rows = environment.rows
    indices_by_task = defaultdict[tuple[str, ...], list[int]](list)
    for index, row in enumerate(rows):
        if row.question.strip() or (is_interactive and row.field_texts):
            indices_by_task[_get_task_key(row, is_interactive)].append(index)

    conflicting_groups: list[list[int]] = []
    duplicate_groups: list[list[int]] = []
    for group in sorted(indices_by_task.values(), key=len, reverse=True):
        answers = {rows[index].field_texts.get("answer") for index in group} - {None}
        if len(answers) > 1:
            conflicting_groups.append(group)
        elif len(group) > 1:
            duplicate_groups.append(group)

    if conflict_count := sum(map(len, conflicting_groups)):
        evidence = (
            f"rows {group[:4]}: {truncate_line(rows[group[0]].question, 120)} -> "
            + " | ".join(truncate_line(rows[index].field_texts.get("answer"), 30) for index in group[:4])
            for group in conflicting_groups
        )
        message = f"{conflict_count:,} rows share a prompt with a row that has another answer."
        score = _compute_score(conflict_count, len(rows))
        yield make_finding("conflicting", score, message, "Decide which answer is right.", evidence)

    if duplicate_count := sum(len(group) - 1 for group in duplicate_groups):
        evidence = (
            f"{len(group)} times, rows {group[:4]}: {truncate_line(rows[group[0]].question, 120)}"
            for group in duplicate_groups
        )
        message = f"{duplicate_count:,} of {len(rows):,} rows repeat an earlier row."
        score = max(_compute_score(duplicate_count, len(rows)), 5)
        yield make_finding("duplicated", score, message, "Keep one of each.", evidence)

    evaluation_rows = environment.evaluation_rows
    task_keys = (_get_task_key(row, is_interactive) for row in evaluation_rows)
    if indices := [index for index, key in enumerate(task_keys) if key in indices_by_task]:
        message = f"{len(indices):,} of {len(evaluation_rows):,} evaluation rows are also training rows."
        score = max(_compute_score(len(indices), len(evaluation_rows)), 5)
        fix = "Split them, or the evaluation tests memory."
        yield make_finding("overlap", score, message, fix, _format_rows(evaluation_rows, indices))


def _find_leaked_answers(rows: Sequence[Row], field: str) -> Iterator[Finding]:
    """Find prompts that contain their own answer. The control is the previous row's answer, for multiple choice."""

    def search_answer(prompt_row: Row, answer_row: Row) -> re.Match[str] | None:
        answer = answer_row.field_texts.get(field, "").strip().lower()
        prompt = f"{prompt_row.system_prompt}\n{prompt_row.question}".lower()
        return re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", prompt) if answer and answer in prompt else None

    matches = {index: match for index, row in enumerate(rows) if (match := search_answer(row, row))}
    control_count = sum(bool(search_answer(row, rows[index - 1])) for index, row in enumerate(rows))
    if len(matches) - control_count < max(2, 0.1 * len(rows)):
        return
    labelled_count = sum(bool(_ANSWER_LABEL.search(match.string[: match.start()][-40:])) for match in matches.values())
    evidence = (
        f"row {index}: {truncate_line(rows[index].field_texts[field], 40)} is in: {truncate_line(rows[index].question)}"
        for index in matches
    )
    score = 2 if labelled_count >= 0.2 * len(rows) else 6
    message = f"{len(matches):,} of {len(rows):,} prompts contain their own answer (the field {field})."
    yield make_finding("leaked", score, message, "Take it out, unless finding it there is the task.", evidence)
