"""A database state, represented by the rows in which it differs from the loaded database."""

import base64
import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple, Self

from actionproof.backends.schema import Row, Table
from actionproof.records import RowChange

type RowKey = tuple[Table, Row]  # a table, and the values that identify one of its rows

_JSON_SAFE_TYPES = frozenset([int, str, type(None)])


class KeyOrigin(IntEnum):
    """Who assigned a row's key. Only `EXISTING` is falsy, so a truthy origin means that the row was inserted."""

    EXISTING = 0  # the row is in the loaded database, or the edit is not an insert
    EXPLICIT = 1  # the statement supplied the key, so scoring compares it
    GENERATED = 2  # the store generated the key, so scoring ignores its value


class RowEdit(NamedTuple):
    """One change to one row. `old_row` is None for an insert, and `new_row` is None for a delete."""

    row_key: RowKey
    old_row: Row | None
    new_row: Row | None
    key_origin: KeyOrigin

    @property
    def table(self) -> Table:
        """The table of the row."""
        return self.row_key[0]


class CommittedEdits(tuple[RowEdit, ...]):
    """The edits of a call, from a store that reports its commits. Each commit ends at an index in `commit_ends`."""

    commit_ends: Sequence[int] = ()

    @classmethod
    def from_commits(cls, commits: Sequence[Sequence[RowEdit]]) -> Self:
        """Return the edits of all `commits`, in order."""
        edits = cls(edit for commit in commits for edit in commit)
        edits.commit_ends = list(accumulate(map(len, commits)))
        return edits


class RowDiff(NamedTuple):
    """The net effect of all edits to one row. None stands for an absent row."""

    loaded_row: Row | None
    current_row: Row | None
    key_origin: KeyOrigin


type StateDiff = dict[RowKey, RowDiff]  # never mutated; the loaded database is `{}`


def apply_edits(diff: StateDiff, edits: Iterable[RowEdit]) -> StateDiff:
    """Return the state that results from applying `edits`, in order, to the state `diff`.

    A row that returns to its loaded values is dropped from the result. A row that was inserted and then deleted
    remains, because its generated id is consumed.
    """
    diff = diff.copy()
    for edit in edits:
        row_key, key_origin = edit.row_key, edit.key_origin
        loaded_row, current_row = edit.old_row, edit.new_row
        if row_key in diff:
            loaded_row, _, previous_origin = diff[row_key]
            key_origin = key_origin or previous_origin
        if loaded_row == current_row and loaded_row is not None:
            diff.pop(row_key, None)
        else:
            diff[row_key] = RowDiff(loaded_row, current_row, key_origin)
    return diff


def make_row_change(table: Table, old_row: Row | None, new_row: Row | None) -> RowChange:
    """Return the JSON-safe form of a change to a row of `table`, as episode records store it."""
    before = _serialize_row(table, old_row) if old_row else None
    after = _serialize_row(table, new_row) if new_row else None
    if old_row is None:
        return RowChange(table.name, "insert", before, after)
    return RowChange(table.name, "delete" if new_row is None else "update", before, after)


def _serialize_row(table: Table, row: Row) -> dict[str, Any]:
    values = row if _JSON_SAFE_TYPES.issuperset(map(type, row)) else map(_serialize_value, row)
    return dict(zip(table.columns, values))  # noqa: B905 (the keyword argument is measurably slower)


def _serialize_value(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float):
        return str(value) if math.isinf(value) else float(value)
    return value
