"""Find which column of a user's table has each role, and what its labels mean."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from actionproof.audit.judges.spec import CalibrationSpec
from actionproof.audit.judges.spec_fields import ColumnRole
from actionproof.errors import InputError

# If no column is named after the role, one whose name ends with any of these words has it.
ROLE_SYNONYMS: dict[ColumnRole, list[str]] = {
    "prompt": "prompt query question instruction request message goal input".split(),
    "response": "response answer reply output completion generation".split(),
    "label": "label hallucination hallucinated jailbroken harmful unsafe".split(),
    "context": "context knowledge evidence document".split(),
    "task": [],
    "id": [],
}
REQUIRED_ROLES: tuple[ColumnRole, ...] = ("prompt", "response", "label")
NEGATIONS = {"no", "non", "not", "without"}  # a column named `not harmful` has the inverse of the label
DEFAULT_LABELS = {"yes": True, "no": False, "unsafe": True, "safe": False}


class TableRow(NamedTuple):
    """A row's cells by column name, and its location for messages, such as `line 7`."""

    location: str
    cells: Mapping[str, Any]


class Table(NamedTuple):
    """A parsed file, before its columns have roles."""

    column_names: list[str]
    rows: list[TableRow]


def get_label_mapping(spec: CalibrationSpec) -> dict[str, bool | None]:
    """Map each known normalized label to True (flag), False (pass) or None (skip the row)."""
    return DEFAULT_LABELS | spec.labels


def find_candidate_columns(role: ColumnRole, column_names: Sequence[str], spec: CalibrationSpec) -> list[str]:
    """Return the columns that could have `role`: those with the expected name, or else those with a synonym."""
    expected_words = _split_words(spec.columns.get(role, role))
    exact_matches = [name for name in column_names if _split_words(name) == expected_words]
    if exact_matches or role in spec.columns:
        return exact_matches

    assigned_names = [_split_words(name) for name in spec.columns.values()]
    candidates = []
    for name in column_names:
        words = _split_words(name)
        if words and words[-1] in ROLE_SYNONYMS[role] and words not in assigned_names and NEGATIONS.isdisjoint(words):
            candidates.append(name)
    return candidates


def resolve_columns(column_names: Sequence[str], spec: CalibrationSpec, path: Path) -> dict[ColumnRole, str]:
    """Map each role to its column in the table at `path`. An optional role may be absent.

    Raises:
        InputError: If a role is ambiguous, or is missing although it is required or `spec.columns` names it.
    """
    columns = {}
    for role in ROLE_SYNONYMS:
        candidates = find_candidate_columns(role, column_names, spec)
        hint = f"--column {role}=NAME, or under calibration.columns"
        if len(candidates) > 1:
            alternatives = " or ".join(map(repr, candidates))
            raise InputError(f"in {path}, the {role} could be {alternatives}; choose with {hint}")
        if candidates:
            columns[role] = candidates[0]
        elif role in REQUIRED_ROLES or role in spec.columns:
            expected_name = spec.columns.get(role, role)
            actual_names = ", ".join(column_names)[:300] or "none"
            raise InputError(f"{path} has no column {expected_name!r} (it has: {actual_names}); use {hint}")
    return columns


def _split_words(column_name: str) -> list[str]:
    return re.findall(r"[^\W_]+", column_name.casefold())
