"""Complete a partial write on retry, when other writes may have changed the database in between.

The write is rerun on the current state with its committed edits reverted. The rerun's edits, minus those that
correspond to committed ones, remain to be applied.
"""

from collections.abc import Iterable, Sequence

from actionproof.backends.schema import Row, Table, get_foreign_key
from actionproof.backends.state import KeyOrigin, RowDiff, RowEdit, RowKey, StateDiff, apply_edits
from actionproof.scoring.volatile_values import VolatileValues


def revert_edits(diff: StateDiff, edits: Sequence[RowEdit], diff_before: StateDiff) -> StateDiff:
    """Return `diff` without `edits`, keeping what later writes changed in other columns of the same rows.

    Args:
        diff: The current state.
        edits: The committed edits of a partial write.
        diff_before: The state before that write.
    """
    for row_key, old_row, new_row, _ in reversed(edits):
        loaded_row, current_row, _ = diff.get(row_key, (old_row, old_row, KeyOrigin.EXISTING))
        if old_row and new_row and current_row and current_row != new_row:  # a later write updated the row too
            reverted_row = _apply_column_changes(current_row, new_row, old_row)
            diff = apply_edits(diff, [RowEdit(row_key, current_row, reverted_row, KeyOrigin.EXISTING)])
        elif row_key in diff_before:
            diff = diff | {row_key: RowDiff(loaded_row, old_row, diff_before[row_key].key_origin)}
        elif loaded_row == old_row:
            diff = {key: row_diff for key, row_diff in diff.items() if key != row_key}
        else:
            diff = apply_edits(diff, [RowEdit(row_key, current_row, old_row, KeyOrigin.EXISTING)])
    return diff


def has_dependent_writes(edits: Sequence[RowEdit], diff: StateDiff, volatile_values: VolatileValues) -> bool:
    """Return whether, in the state `diff`, a later write changed a row of `edits` or references one they inserted."""
    written_rows = {edit.row_key: edit.new_row for edit in edits if not volatile_values.is_clock_refresh(edit)}
    for row_key, row in written_rows.items():
        if row_key not in diff:
            return True
        later_edit = RowEdit(row_key, row, diff[row_key].current_row, KeyOrigin.EXISTING)
        if later_edit.new_row != row and not volatile_values.is_clock_refresh(later_edit):
            return True
    inserted_rows = [(edit.table, edit.new_row) for edit in edits if edit.new_row and not edit.old_row]
    return any(
        _has_reference(row_key[0], row_diff.current_row, parent_table, parent_row)
        for row_key, row_diff in diff.items()
        if row_diff.current_row and row_key not in written_rows
        for parent_table, parent_row in inserted_rows
    )


def compute_remaining_edits(
    committed_edits: Sequence[RowEdit], rerun_edits: Sequence[RowEdit], diff: StateDiff
) -> tuple[RowEdit, ...]:
    """Return the edits that complete a partial write.

    The rerun may have generated other ids for the committed rows, so keys and references are remapped to the
    rows that exist.

    Args:
        committed_edits: The edits that earlier attempts committed.
        rerun_edits: All edits of the write, when rerun on `diff` with `committed_edits` reverted.
        diff: The current state, to which the result applies.
    """
    remapping = _KeyRemapping(edit.table for edit in rerun_edits)
    unmatched_edits = list(rerun_edits)
    for committed in committed_edits:
        if (match := _find_matching_edit(committed, unmatched_edits)) is not None:
            unmatched_edits.remove(match)
            if match.old_row is None and match.new_row and committed.new_row:
                remapping.add_row(match.row_key, match.new_row, committed.row_key, committed.new_row)

    current_rows = {row_key: row_diff.current_row for row_key, row_diff in diff.items()}
    remaining_edits = []
    for edit in unmatched_edits:
        table, old_row = edit.table, edit.old_row
        row_key = remapping.row_keys.get(edit.row_key, edit.row_key)
        new_row = edit.new_row and remapping.remap_references(table, edit.new_row)
        if old_row is None and new_row and edit.new_row:
            row_key, new_row = _assign_insert_key(edit, new_row, current_rows, rerun_edits)
            remapping.add_row(edit.row_key, edit.new_row, row_key, new_row)
        elif old_row and row_key in current_rows:
            current_row = current_rows[row_key]
            if current_row is None:
                continue  # a later write deleted the row
            if new_row:
                new_row = _apply_column_changes(current_row, remapping.remap_references(table, old_row), new_row)
            old_row = current_row
        current_rows[row_key] = new_row
        remaining_edits.append(RowEdit(row_key, old_row, new_row, edit.key_origin))
    return tuple(remaining_edits)


def _assign_insert_key(
    edit: RowEdit, row: Row, current_rows: dict[RowKey, Row | None], rerun_edits: Sequence[RowEdit]
) -> tuple[RowKey, Row]:
    """Return the key and the values to insert for `edit`, whose new row is `row` after remapping."""
    table, row_key = edit.table, edit.row_key
    if row != edit.new_row and not table.has_hidden_key:  # a remapped reference can be part of the primary key
        row_key = (table, tuple(row[index] for index in table.primary_key))

    is_generated = edit.key_origin is KeyOrigin.GENERATED or table.has_hidden_key
    if not is_generated or not current_rows.get(row_key):
        return row_key, row
    # An existing row already has the generated id.
    used_keys = [*current_rows, *(rerun_edit.row_key for rerun_edit in rerun_edits)]
    id_column = None if table.has_hidden_key else table.id_column
    id_index = 0 if id_column is None else table.primary_key.index(id_column)
    free_id = 1 + max(key[id_index] for key_table, key in used_keys if key_table is table)
    key = tuple(free_id if index == id_index else value for index, value in enumerate(row_key[1]))
    return (table, key), tuple(free_id if index == id_column else value for index, value in enumerate(row))


def _has_reference(table: Table, row: Row, parent_table: Table, parent_row: Row) -> bool:
    for reference in table.references:
        foreign_key = get_foreign_key(row, reference.columns) if reference.parent is parent_table else None
        if foreign_key and foreign_key == get_foreign_key(parent_row, reference.parent_columns):
            return True
    return False


def _apply_column_changes(row: Row, old_row: Row, new_row: Row) -> Row:
    """Return `row` with the values of `new_row` in the columns where `old_row` and `new_row` differ."""
    return tuple(value if old == new else new for value, old, new in zip(row, old_row, new_row, strict=True))


def _find_matching_edit(committed: RowEdit, rerun_edits: list[RowEdit]) -> RowEdit | None:
    """Return the rerun's counterpart of `committed`: an edit of the same row, or else the most similar insert."""
    if committed.old_row is not None:
        return next((edit for edit in rerun_edits if edit.row_key == committed.row_key and edit.old_row), None)
    table = committed.table
    ignored_column = None if committed.key_origin is KeyOrigin.EXPLICIT else table.id_column

    def count_equal_columns(edit: RowEdit) -> int:
        value_pairs = zip(edit.new_row or (), committed.new_row or (), strict=True)
        return sum(first == second for index, (first, second) in enumerate(value_pairs) if index != ignored_column)

    inserts = [edit for edit in rerun_edits if edit.table is table and edit.old_row is None]
    return max(inserts, key=count_equal_columns, default=None)


class _KeyRemapping:
    """Maps the keys that a rerun gave its inserted rows to the keys that those rows actually have."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self.row_keys: dict[RowKey, RowKey] = {}
        # For each table and columns that a foreign key refers to: the actual values, by the rerun's values.
        self._referenced_values: dict[tuple[Table, tuple[int, ...]], dict[Row | None, Row]] = {
            (reference.parent, reference.parent_columns): {} for table in tables for reference in table.references
        }

    def add_row(self, rerun_key: RowKey, rerun_row: Row, actual_key: RowKey, actual_row: Row) -> None:
        self.row_keys[rerun_key] = actual_key
        for (table, columns), actual_values in self._referenced_values.items():
            if table is actual_key[0]:
                rerun_values = get_foreign_key(rerun_row, columns)
                if rerun_values not in (None, get_foreign_key(actual_row, columns)):
                    actual_values[rerun_values] = tuple(actual_row[index] for index in columns)

    def remap_references(self, table: Table, row: Row) -> Row:
        values = list(row)
        for reference in table.references:
            actual_values = self._referenced_values[reference.parent, reference.parent_columns]
            if actual := actual_values.get(get_foreign_key(row, reference.columns)):
                for column, value in zip(reference.columns, actual, strict=True):
                    values[column] = type(row[column])(value)  # the child column may store another type
        return tuple(values)
