"""The comparison rule for volatile columns, whose values may differ between two correct episodes.

A value that was drawn, or any value in an ignored column, is not compared. Whether it changed and whether it is NULL
are compared, so that a soft delete or a token rotation is graded like any other write.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from enum import Enum

from actionproof.backends.schema import Column, Row, Table
from actionproof.backends.state import RowEdit, StateDiff
from actionproof.scoring.values import normalize_row
from actionproof.scoring.verdict import Delta
from actionproof.scoring.volatile_values import VolatileValues


class Placeholder(Enum):
    """Replaces a volatile value that is not NULL."""

    UNCHANGED = "unchanged"
    WRITTEN = "written"


class VolatileColumns:
    """The volatile columns of one task.

    Args:
        ignored: The columns in `ignore=`. They are not compared at all in inserted rows and in `planned_rows`.
        values: The drawn values. It grows as episodes run.
        detected: The columns to which the plan writes such values. Any other value in them is compared.
        unstable: The columns of `detected` for which the runs also disagree on whether the value changed or is
            NULL, as for `random() & 1`. Their drawn values are not compared at all.
        unconstrained: The columns of `detected` that the plan fills only from SQL's `random()`. Any value is correct.
        planned_rows: The existing rows, as loaded, that the plan changes in a column outside `ignored`.
    """

    def __init__(
        self,
        ignored: Set[Column] = frozenset(),
        values: VolatileValues | None = None,
        detected: Set[Column] = frozenset(),
        unstable: Set[Column] = frozenset(),
        unconstrained: Set[Column] = frozenset(),
        planned_rows: Set[tuple[Table, Row]] = frozenset(),
    ) -> None:
        self.ignored = ignored
        self.values = VolatileValues() if values is None else values
        self.detected = detected
        self.unstable = unstable
        self.unconstrained = unconstrained
        self.planned_rows = planned_rows
        self.columns = {*ignored, *detected}
        self._indices: dict[Table, list[int]] = {}
        for table, index in self.columns:
            self._indices.setdefault(table, []).append(index)

    def strip_row(self, table: Table, row: Row) -> Row:
        """Return the normalized `row` with None in every volatile column."""
        row = normalize_row(table, row)
        if table not in self._indices:
            return row
        return tuple([None if index in self._indices[table] else value for index, value in enumerate(row)])

    def label_row(self, table: Table, old_row: Row | None, new_row: Row) -> Row:
        """Return the normalized row `new_row` with a `Placeholder`, a label or None in every volatile column.

        Args:
            table: The table of the row.
            old_row: The row as loaded, or None if it was inserted.
            new_row: The current row.
        """
        if table not in self._indices:
            return normalize_row(table, new_row)
        values = list(normalize_row(table, new_row))
        old_values = old_row and normalize_row(table, old_row)
        skips_ignored = old_row is None or (table, old_row) in self.planned_rows
        for index in self._indices[table]:
            column = (table, index)
            is_unchanged = old_values is not None and old_values[index] == values[index]
            if (
                values[index] is None
                or (column in self.unstable and column in self.unconstrained)
                or (skips_ignored and column in self.ignored)
                or (column in self.unstable and (is_unchanged or self.values.is_drawn_cell(column, new_row[index])))
            ):
                values[index] = None
            elif is_unchanged:
                values[index] = Placeholder.UNCHANGED
            elif column in self.ignored or column in self.unconstrained:
                values[index] = Placeholder.WRITTEN
            else:
                (values[index],) = normalize_row(table, (self.values.get_label(column, new_row[index]),))
        return tuple(values)

    def label_reinserted_row(self, table: Table, old_row: Row, new_row: Row) -> Row:
        """As `label_row`, for a row that was deleted and inserted again with the same non-volatile values.

        With a stable primary key it is the same row, as after `REPLACE`. Otherwise it is a copy, whose volatile
        values are expected to be new, so only a change to or from NULL counts.
        """
        if not table.primary_key or any((table, index) in self.columns for index in table.primary_key):
            value_pairs = zip(old_row, new_row, strict=True)
            new_row = tuple([after if None in (before, after) else before for before, after in value_pairs])
        return self.label_row(table, old_row, new_row)

    def with_planned_rows(self, changes: Iterable[Delta]) -> "VolatileColumns":
        """Return a copy whose `planned_rows` come from the plan's net `changes`."""
        planned_rows = set()
        for table, old_row, new_row in changes:
            if old_row is None:
                continue
            if new_row is None or any(
                (table, index) not in self.ignored for index in find_changed_indices(table, old_row, new_row)
            ):
                planned_rows.add((table, old_row))
        return VolatileColumns(
            self.ignored, self.values, self.detected, self.unstable, self.unconstrained, planned_rows
        )


def find_unconstrained_columns(plan_diff: StateDiff, values: VolatileValues) -> set[Column]:
    """Return the columns of `values.seeded_columns` in which each value that `plan_diff` writes is entirely random."""
    columns = set(values.seeded_columns)
    for (table, _), (old_row, new_row, _) in plan_diff.items():
        for index, value in enumerate(new_row or ()):
            is_written = value is not None and (old_row is None or old_row[index] != value)
            if (table, index) in columns and is_written and not values.is_entirely_random((table, index), value):
                columns.remove((table, index))
    return columns


def pair_edits(first_run: Sequence[RowEdit], second_run: Sequence[RowEdit]) -> Iterator[tuple[RowEdit, RowEdit]]:
    """Pair the edits of two runs of one call.

    An update that writes the value that the row already has leaves no edit. So if the runs differ in length, each
    update that only one run has is paired with an edit that leaves its row unchanged.
    """
    if len(first_run) != len(second_run):
        shared_keys = {edit.row_key for edit in first_run} & {edit.row_key for edit in second_run}
        unpaired = [edit for edit in (*first_run, *second_run) if edit.old_row and edit.row_key not in shared_keys]
        yield from ((edit, edit._replace(new_row=edit.old_row)) for edit in unpaired)
        first_run, second_run = ([edit for edit in run if edit not in unpaired] for run in (first_run, second_run))
    yield from zip(first_run, second_run, strict=False)


def identify_rows(edits: Sequence[RowEdit], volatile_columns: Set[Column]) -> list[object]:
    """Return which rows `edits` affect, omitting the keys that a tool could have generated.

    An update of volatile columns alone is omitted too, because it leaves no edit if it draws the old value.
    """
    rows: list[object] = []
    for (table, key), old_row, new_row, _ in edits:
        if volatile_columns and old_row and new_row:
            changed_columns = {(table, index) for index in find_changed_indices(table, old_row, new_row)}
            if changed_columns <= volatile_columns:
                continue
        rows.append((table, key if old_row and table.has_integer_key else None, new_row is None))
    return rows


def find_differing_columns(edit_pairs: Iterable[tuple[RowEdit, RowEdit]], known_columns: Set[Column]) -> set[Column]:
    """Return the columns outside `known_columns` in which paired edits write different values.

    A foreign key to a column that differs is left out, because canonicalization follows the reference.
    """
    columns = set()
    for first, second in edit_pairs:
        if first.new_row and second.new_row and first.new_row != second.new_row and first.table is second.table:
            columns |= {
                (first.table, index) for index in find_changed_indices(first.table, first.new_row, second.new_row)
            }
    volatile_columns = {*columns, *known_columns}
    foreign_keys = {
        (table, index)
        for table, _ in columns
        for reference in table.references
        for index, parent_index in zip(reference.columns, reference.parent_columns, strict=True)
        if (reference.parent, parent_index) in volatile_columns
    }
    return columns.difference(known_columns, foreign_keys)


def find_unstable_columns(edit_pairs: Iterable[tuple[RowEdit, RowEdit]]) -> set[Column]:
    """Return the columns for which paired edits disagree on whether the value changed or is NULL."""
    columns = set()
    for first, second in edit_pairs:
        table = first.table
        if first.new_row and second.new_row and table is second.table:
            for index in find_changed_indices(table, first.new_row, second.new_row):
                if _get_change_flags(first, index) != _get_change_flags(second, index):
                    columns.add((table, index))
    return columns


def _get_change_flags(edit: RowEdit, index: int) -> tuple[bool, bool]:
    """Return whether `edit` leaves the column at `index` NULL, and whether it leaves it unchanged."""
    value = edit.new_row and edit.new_row[index]
    return value is None, edit.old_row is not None and edit.old_row[index] == value


def find_changed_indices(table: Table, first: Row, second: Row) -> list[int]:
    """Return the indices of the columns in which two rows differ after normalization."""
    pairs = zip(normalize_row(table, first), normalize_row(table, second), strict=True)
    return [index for index, (left, right) in enumerate(pairs) if left != right]
