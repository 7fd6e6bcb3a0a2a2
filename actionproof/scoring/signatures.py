"""A cheap necessary condition for two row changes to be graded as equal, which guides the scorer's searches."""

from collections.abc import Set
from typing import NamedTuple

from actionproof.backends.schema import Column, Row, Table
from actionproof.scoring.values import normalize_row

type Location = tuple[Table, Row | None]  # an existing row as loaded, or None for all rows inserted into the table


class Signature(NamedTuple):
    """A row change without the values that can differ between correct episodes. A delete has no `values`."""

    location: Location
    values: Row | None


class SignatureBuilder:
    """Computes signatures. They omit each table's id column.

    Args:
        free_columns: The volatile columns and those with accepted values, which are also omitted.
        tables_with_inserts: The tables that the plan inserts into. Foreign keys to them are also omitted.
    """

    def __init__(self, free_columns: Set[Column], tables_with_inserts: Set[Table]) -> None:
        self._tables_with_inserts = tables_with_inserts
        self._free_columns = free_columns
        self._compared_indices: dict[Table, list[int]] = {}

    def compute_signature(self, table: Table, old_row: Row | None, new_row: Row | None) -> Signature:
        """Return the signature of a change from `old_row`, as loaded, to `new_row`."""
        if new_row is None:
            return Signature((table, old_row), None)
        values = tuple([new_row[index] for index in self._get_compared_indices(table)])
        return Signature((table, old_row), normalize_row(table, values))

    def _get_compared_indices(self, table: Table) -> list[int]:
        if table not in self._compared_indices:
            self._compared_indices[table] = [
                index
                for index in range(len(table.columns))
                if index != table.id_column and not self._is_free(table, index)
            ]
        return self._compared_indices[table]

    def _is_free(self, table: Table, index: int) -> bool:
        return (table, index) in self._free_columns or any(
            index in reference.columns and reference.parent in self._tables_with_inserts
            for reference in table.references
        )
