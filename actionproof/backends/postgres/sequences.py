"""Derive the value of each sequence from a state, so that failed inserts and other episodes leave no gaps."""

from collections.abc import Iterable
from typing import cast

from actionproof.backends.postgres.schema import PostgresTable, Schema
from actionproof.backends.schema import Row
from actionproof.backends.state import KeyOrigin, RowEdit, RowKey, StateDiff


class SequenceTracker:
    """Computes the next value of each sequence of `schema`, which has `loaded_values` in the loaded database."""

    def __init__(self, schema: Schema, loaded_values: list[int]) -> None:
        self._increments = [sequence.increment for sequence in schema.sequences]
        self._loaded_values = loaded_values
        # No row shows how far a sequence has advanced if a tool calls nextval() itself, as for an invoice number.
        # Such values are stored here, by sequence index, for the rows that the call wrote.
        self._values_by_row: dict[tuple[RowKey, Row | None], dict[int, int]] = {}
        self._id_sequences = {
            table.sequence_indices[table.id_column] for table in schema.tables if table.id_column is not None
        }

    def compute_next_values(self, diff: StateDiff) -> list[int]:
        """Return the value that each sequence must generate next in the state `diff`."""
        next_values = self._loaded_values.copy()
        for row_key, (_, row, key_origin) in diff.items():
            table, key = cast(PostgresTable, row_key[0]), row_key[1]
            lower_bounds = list(self._values_by_row.get((row_key, row), {}).items())
            if key_origin is KeyOrigin.GENERATED and (id_column := table.id_column) is not None:
                index = table.sequence_indices[id_column]
                row_id = key[table.primary_key.index(id_column)] if table.primary_key else row and row[id_column]
                if isinstance(row_id, int):
                    lower_bounds.append((index, row_id + self._increments[index]))
            for index, value in lower_bounds:
                select_later = max if self._increments[index] > 0 else min
                next_values[index] = select_later(next_values[index], value)
        return next_values

    def record_values(self, edits: Iterable[RowEdit], next_values: list[int]) -> None:
        """Associate the rows of `edits` with the `next_values` of the sequences that generate no table's ids."""
        advanced_values = {
            index: value
            for index, value in enumerate(next_values)
            if value != self._loaded_values[index] and index not in self._id_sequences
        }
        if advanced_values:
            for edit in edits:
                self._values_by_row.setdefault((edit.row_key, edit.new_row), advanced_values)

    def has_generated_id(
        self, values_before: list[int], values_after: list[int], table: PostgresTable, row: Row
    ) -> bool:
        """Return whether the id of `row` is among those that its sequence generated between two readings."""
        assert table.id_column is not None
        index, row_id = table.sequence_indices[table.id_column], row[table.id_column]
        generated_ids = range(values_before[index], values_after[index], self._increments[index])
        return isinstance(row_id, int) and row_id in generated_ids
