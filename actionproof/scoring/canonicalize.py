"""Reduce a state to a multiset of canonical changes, by which two episodes can be compared.

A canonical change is (table, loaded row, label). The label is the current row without volatile values, rounding
error, JSON formatting and generated ids. In a label, a reference to an inserted row is a digest of that row's label,
so it does not depend on the generated id.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from actionproof.backends.schema import Row, Table, get_foreign_key
from actionproof.backends.state import KeyOrigin, RowKey, StateDiff
from actionproof.scoring.verdict import CanonicalDiff
from actionproof.scoring.volatile import VolatileColumns


def canonicalize_diff(diff: StateDiff, volatile: VolatileColumns, rank_duplicates: bool = False) -> CanonicalDiff:
    """Return the canonical changes of a state.

    Args:
        diff: The state.
        volatile: The columns whose values are not compared.
        rank_duplicates: Whether to distinguish equal inserted rows by the rows that refer to them.

    Returns:
        The changes in a deterministic order: updates, then inserts, then deletes.
    """
    labeler = _RowLabeler(diff, volatile)
    labels = labeler.compute_ranked_labels() if rank_duplicates else labeler.compute_labels()
    changes: CanonicalDiff = {}
    deleted_rows: dict[tuple[Table, Row], list[Row]] = {}  # by table and non-volatile values
    inserted_rows = []
    for row_key in sorted(diff, key=_get_sort_key):
        table, row_diff = row_key[0], diff[row_key]
        old_row, new_row = row_diff.loaded_row, row_diff.current_row
        if old_row is not None and new_row is not None and not row_diff.key_origin:
            label = labels[row_key]
            if volatile.label_row(table, old_row, old_row) != label:
                changes.setdefault((table, old_row, label), []).append((table, old_row, new_row))
            continue
        if old_row is not None:
            deleted_rows.setdefault((table, volatile.strip_row(table, old_row)), []).append(old_row)
        if new_row is not None:
            inserted_rows.append((table, new_row, labels[row_key]))

    for table, new_row, label in inserted_rows:
        equal_rows = deleted_rows.get((table, volatile.strip_row(table, new_row))) if deleted_rows else None
        if not equal_rows:
            changes.setdefault((table, None, label), []).append((table, None, new_row))
            continue
        # The row was deleted and inserted again, so only its volatile columns can have changed.
        old_row = equal_rows.pop(equal_rows.index(new_row) if new_row in equal_rows else -1)
        reinserted_label = volatile.label_reinserted_row(table, old_row, new_row)
        if reinserted_label != volatile.label_row(table, old_row, old_row):
            changes.setdefault((table, old_row, reinserted_label), []).append((table, old_row, new_row))

    for (table, _), rows in deleted_rows.items():
        for old_row in rows:
            changes.setdefault((table, old_row, None), []).append((table, old_row, None))
    return changes


def _get_sort_key(row_key: RowKey) -> tuple[int, Any]:
    table, key = row_key
    return table.position, key if table.has_integer_key else repr(key)  # other keys can mix types


class _RowLabeler:
    """Computes the label of each row of a state."""

    def __init__(self, diff: StateDiff, volatile: VolatileColumns) -> None:
        self._diff = diff
        self._volatile = volatile
        self._tables_with_inserts = {table for (table, _), row in diff.items() if row.key_origin and row.current_row}
        self._ranks: dict[RowKey, int] = {}  # the position of a row among those with the same label
        self._links: dict[RowKey, list[tuple[int, RowKey]]] = {}  # for a row: (column, inserted row that it refers to)
        self._insert_indexes: dict[tuple[Table, tuple[int, ...]], dict[Row | None, RowKey]] = {}

    def compute_labels(self) -> dict[RowKey, Row]:
        """Return the label of each row that was inserted or updated."""
        labels: dict[RowKey, Row] = {}
        for row_key, row_diff in self._diff.items():
            row, key_origin = row_diff.current_row, row_diff.key_origin
            if row is None:
                continue
            table = row_key[0]
            label = self._volatile.label_row(table, None if key_origin else row_diff.loaded_row, row)
            if key_origin is KeyOrigin.GENERATED and (id_column := table.id_column) is not None:
                label = (*label[:id_column], None, *label[id_column + 1 :])
            labels[row_key] = label
            for reference in table.references:
                if reference.parent in self._tables_with_inserts:
                    self._links[row_key] = list(self._iterate_links(table, row))
                    break
        if self._links:
            self._substitute_digests(labels)
        return labels

    def compute_ranked_labels(self) -> dict[RowKey, Row]:
        """As `compute_labels`, but references to two equal rows differ. Equal rows are ranked by their children."""
        labels = self.compute_labels()
        child_labels = defaultdict(list)
        for row_key, links in self._links.items():
            for _, parent_key in links:
                child_labels[parent_key].append(repr(labels[row_key]))
        equal_rows = defaultdict(list)
        for row_key in sorted(labels, key=_get_sort_key):  # a diff's own order depends on the episode that created it
            equal_rows[row_key[0], labels[row_key]].append(row_key)
        for row_keys in equal_rows.values():
            row_keys.sort(key=lambda row_key: sorted(child_labels[row_key]), reverse=True)
            self._ranks |= {row_key: rank for rank, row_key in enumerate(row_keys)}
        return self.compute_labels()

    def _substitute_digests(self, labels: dict[RowKey, Row]) -> None:
        """Replace each link in `labels` with the digest and rank of its parent, in depth-first post-order."""
        digests: dict[RowKey, bytes | None] = {}  # None while a row is in progress, which terminates a cycle
        stack = [(row_key, False) for row_key in sorted(self._links, key=_get_sort_key)]
        while stack:
            row_key, are_parents_done = stack.pop()
            links = self._links.get(row_key, ())
            if are_parents_done:
                values = list(labels[row_key])
                for column, parent_key in links:
                    values[column] = (digests[parent_key], self._ranks.get(parent_key, 0))
                labels[row_key] = tuple(values)
                digests[row_key] = hashlib.blake2b(repr(labels[row_key]).encode(), digest_size=16).digest()
            elif row_key not in digests:
                digests[row_key] = None
                stack.append((row_key, True))
                stack += [(parent_key, False) for _, parent_key in links]

    def _iterate_links(self, table: Table, row: Row) -> Iterator[tuple[int, RowKey]]:
        """Yield each column of `row` that refers to an arbitrary value of an inserted row, with that row's key."""
        for columns, parent, parent_columns in table.references:
            if parent not in self._tables_with_inserts:
                continue
            if parent_key := self._find_inserted_row(parent, parent_columns, get_foreign_key(row, columns)):
                for column, parent_column in zip(columns, parent_columns, strict=True):
                    if self._is_arbitrary(parent_key, parent_column) and (table, column) not in self._volatile.columns:
                        yield column, parent_key

    def _is_arbitrary(self, row_key: RowKey, column: int) -> bool:
        """Return whether `column` of an inserted row can differ between two correct episodes."""
        table = row_key[0]
        if column == table.id_column and self._diff[row_key].key_origin is KeyOrigin.GENERATED:
            return True
        return (table, column) in self._volatile.columns or any(
            column in reference.columns and reference.parent in self._tables_with_inserts
            for reference in table.references
        )

    def _find_inserted_row(self, table: Table, columns: tuple[int, ...], values: Row | None) -> RowKey | None:
        if values is None:
            return None
        if (table, columns) not in self._insert_indexes:
            self._insert_indexes[table, columns] = {
                get_foreign_key(row, columns): row_key
                for row_key, (_, row, key_origin) in self._diff.items()
                if row_key[0] is table and key_origin and row
            }
        return self._insert_indexes[table, columns].get(values)
