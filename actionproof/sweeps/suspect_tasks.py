"""Detect the tasks that are the likely cause of a policy's failures. Memory grows only with the number of task kinds.

A task is suspect if, in every episode without faults, the policy writes the expected rows with another value in the
same columns. The task then probably grades a value that it leaves open.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from actionproof.records import Episode, RowChange, Verdict

MIN_EPISODE_COUNT = 2
MAX_COMPARED_CHANGES = 200  # pairing is quadratic, and so many differences are not a near miss
MAX_VALUE_CHARS = 200


class ValueDifference(NamedTuple):
    """A cell in which an episode differs from the goal. `column` is `table.column`, and the values are `repr` text."""

    column: str
    expected: str
    actual: str


class FaultFreeResult(NamedTuple):
    """An episode in which no fault fired. It has `differences` only if wrong values are its only failure."""

    task: str
    seed: int
    differences: tuple[ValueDifference, ...]

    @classmethod
    def from_episode(cls, episode: Episode) -> Self | None:
        """Return the result of `episode`, or None if a fault fired."""
        if episode.fired:
            return None
        return cls(episode.task, episode.scenario.seed, _find_differences(episode.verdict))


@dataclass(slots=True)
class _TaskRecord:
    common_columns: set[str]  # those that differ in every episode
    example: FaultFreeResult  # the one with the lowest seed, so that the order of episodes does not matter
    episode_count: int = 0


class SuspectTaskDetector:
    """Accumulates one policy's fault-free results by domain and task function."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, str], _TaskRecord] = {}

    def add_result(self, domain: str, result: FaultFreeResult) -> None:
        """Count one episode of `domain`."""
        columns = {difference.column for difference in result.differences}
        record = self._records.setdefault((domain, result.task), _TaskRecord(columns, result))
        record.common_columns &= columns
        record.example = min(record.example, result)
        record.episode_count += 1

    def list_suspect_tasks(self) -> list[dict[str, Any]]:
        """Return the summary's entry for each suspect task."""
        return [
            {
                "domain": domain,
                "task": task,
                "episodes": record.episode_count,
                "seed": record.example.seed,
                "differences": [
                    difference._asdict()
                    for difference in record.example.differences
                    if difference.column in record.common_columns
                ],
            }
            for (domain, task), record in sorted(self._records.items())
            if record.common_columns and record.episode_count >= MIN_EPISODE_COUNT
        ]


def _find_differences(verdict: Verdict) -> tuple[ValueDifference, ...]:
    """Pair each missing change with the nearest stray change to the same row, and return one difference a column."""
    if verdict.duplicate or not 0 < len(verdict.missing) == len(verdict.stray) <= MAX_COMPARED_CHANGES:
        return ()
    unpaired_changes = list(verdict.stray)
    differences: dict[str, ValueDifference] = {}
    for expected in verdict.missing:
        candidates = [
            (_compare_rows(expected, actual), index)
            for index, actual in enumerate(unpaired_changes)
            if (actual.table, actual.kind, actual.before) == (expected.table, expected.kind, expected.before)
        ]
        if not candidates:
            return ()
        row_differences, index = min(candidates, key=lambda candidate: len(candidate[0]))
        del unpaired_changes[index]
        for difference in row_differences:
            differences.setdefault(difference.column, difference)
    return tuple(differences.values())


def _compare_rows(expected: RowChange, actual: RowChange) -> list[ValueDifference]:
    expected_row, actual_row = expected.after or {}, actual.after or {}
    return [
        ValueDifference(f"{expected.table}.{column}", _format_value(value), _format_value(actual_row.get(column)))
        for column, value in expected_row.items()
        if actual_row.get(column) != value
    ]


def _format_value(value: object) -> str:
    text = repr(value)
    return text if len(text) <= MAX_VALUE_CHARS else f"{text[:MAX_VALUE_CHARS]}..."
