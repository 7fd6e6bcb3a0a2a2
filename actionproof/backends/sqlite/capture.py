"""Turn the reports of the capture triggers into an ordered list of row edits."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from actionproof.backends.schema import Row
from actionproof.backends.sqlite import triggers
from actionproof.backends.sqlite.storage import RowStorage
from actionproof.backends.sqlite.table import SQLiteTable, translate_table_errors
from actionproof.backends.state import KeyOrigin, RowEdit, RowKey
from actionproof.errors import DomainError

type Snapshot = tuple[RowKey, Row | None, KeyOrigin]


class RowCapture:
    """Records a snapshot of each row of `db` just before it is written, once `install_triggers` has run.

    Attributes:
        is_active: Whether writes are recorded. False while the backend restores a state.
        snapshots: For each write since the last commit: the row's key, its previous values, and its key origin.
        explicit_keys: The keys that statements have supplied for inserts in progress.
        errors: The errors raised during this call. SQLite discards those that a trigger's function raises.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self.is_active = False
        self.snapshots: list[Snapshot] = []
        self.explicit_keys: set[RowKey] = set()
        self.errors: list[DomainError] = []
        self._db = db

    def install_triggers(self, tables: Sequence[SQLiteTable], storage: RowStorage) -> None:
        """Start to receive reports of the writes to `tables`, whose rows are read through `storage`.

        Raises:
            DomainError: A table cannot be written or cannot have triggers.
        """
        db = self._db
        self._tables = tables
        self._storage = storage
        db.create_function(triggers.BEFORE_CHANGE_FUNCTION, -1, self._record_change)
        db.create_function(triggers.EXPLICIT_KEY_FUNCTION, -1, self._record_explicit_key)
        db.create_function(triggers.AFTER_INSERT_FUNCTION, -1, self._record_insert)
        for table in tables:
            with translate_table_errors(table.name):
                triggers.install_capture_triggers(db, table)
                storage.require_writable(table)

    def collect_edits(self) -> list[RowEdit]:
        """Convert the snapshots to edits, and clear them.

        Raises:
            sqlite3.IntegrityError: The edits violate a deferred foreign key. The snapshots are kept.
        """
        edits = convert_snapshots(self.snapshots, self._storage)
        self._storage.check_deferred_foreign_keys(edits)
        self.snapshots.clear()
        return edits

    def discard_undone_snapshots(self, start_index: int) -> None:
        """Drop the snapshots from `start_index` on, if all of their rows have their previous values again."""
        earliest_rows = {row_key: row for row_key, row, _ in reversed(self.snapshots[start_index:])}
        if all(self._storage.read_row(*row_key) == row for row_key, row in earliest_rows.items()):
            del self.snapshots[start_index:]

    def _record_change(self, table_position: int, *key: Any) -> None:
        if self.is_active:
            table = self._tables[table_position]
            try:
                row = self._storage.read_row(table, key)
            except DomainError as error:
                self.errors.append(error)
                raise
            self._add_snapshot((table, key), row, KeyOrigin.EXISTING)

    def _record_explicit_key(self, table_position: int, *key: Any) -> None:
        if self.is_active:
            self.explicit_keys.add((self._tables[table_position], key))

    def _record_insert(self, table_position: int, *key: Any) -> None:
        if self.is_active:
            row_key = (self._tables[table_position], key)
            key_origin = KeyOrigin.EXPLICIT if row_key in self.explicit_keys else KeyOrigin.GENERATED
            self._add_snapshot(row_key, None, key_origin)
            self.explicit_keys.discard(row_key)

    def _add_snapshot(self, row_key: RowKey, row: Row | None, key_origin: KeyOrigin) -> None:
        if not self._db.in_transaction:  # the write would be committed, and so leak into other episodes
            self.errors.append(DomainError("it wrote through a custom cursor class after a rollback"))
            raise self.errors[-1]
        self.snapshots.append((row_key, row, key_origin))


def convert_snapshots(snapshots: Sequence[Snapshot], storage: RowStorage) -> list[RowEdit]:
    """Return the edits that `snapshots` precede.

    The result of a write is the next snapshot of the same row or, if there is none, the row's value in `storage`.
    """
    earliest_rows: dict[RowKey, Row | None] = {}
    final_rows: dict[RowKey, Row | None] = {}
    edits = []
    for row_key, old_row, key_origin in reversed(snapshots):
        if row_key in earliest_rows:
            new_row = earliest_rows[row_key]
        else:
            new_row = final_rows[row_key] = storage.read_row(*row_key)
        if new_row != old_row:
            edits.append(RowEdit(row_key, old_row, new_row, key_origin))
        earliest_rows[row_key] = old_row
    edits.reverse()
    if len(earliest_rows) < len(snapshots):
        edits = _drop_reverted_edits(edits, earliest_rows, final_rows)
    return edits


def _drop_reverted_edits(
    edits: list[RowEdit], initial_rows: dict[RowKey, Row | None], final_rows: dict[RowKey, Row | None]
) -> list[RowEdit]:
    """Drop the edits of rows that end with their initial values.

    They are kept in a table where a changed row had intermediate values. It may have held a unique value of theirs,
    and every prefix of the edits must be a valid state.
    """
    changed_keys = {row_key for row_key, row in final_rows.items() if row != initial_rows[row_key]}
    tables_with_intermediate_rows = {
        edit.table
        for edit in edits
        if edit.row_key in changed_keys and edit.new_row and edit.new_row != final_rows[edit.row_key]
    }
    return [edit for edit in edits if edit.row_key in changed_keys or edit.table in tables_with_intermediate_rows]
