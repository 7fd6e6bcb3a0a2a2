"""The `Backend` for a SQLite database in this process's memory.

A domain has one connection, always inside a transaction that is never committed. Restoring a state is a rollback
and a few row writes, so its cost does not depend on the size of the database.
"""

import math
import os
import sqlite3
import threading
import traceback
from collections.abc import Callable, Sequence

from actionproof.backends.driver_guard import BLOCKED_ACCESS_ERRORS
from actionproof.backends.protocol import ConstraintViolationError, ForbiddenStatementError, Transition
from actionproof.backends.sqlite.capture import RowCapture
from actionproof.backends.sqlite.connection import Connection, UnguardedCursor, authorize_statement, is_denied_statement
from actionproof.backends.sqlite.fingerprint import compute_fingerprint
from actionproof.backends.sqlite.functions import SeededRandom, install_deterministic_functions
from actionproof.backends.sqlite.loading import load_database, require_supported_sqlite
from actionproof.backends.sqlite.schema import read_schema
from actionproof.backends.sqlite.storage import RowStorage
from actionproof.backends.sqlite.table import SQLiteTable
from actionproof.backends.state import RowEdit, StateDiff, apply_edits
from actionproof.runtime.watchdog import WATCHDOG, LimitExceededError

_LOCK_POLL_SECONDS = 1


class SQLiteBackend:
    """Implements `Backend`, which documents its methods, and `TransactionManager`.

    It keeps two savepoints: `actionproof_base` is the loaded database, and `actionproof_call` is the target of a
    tool's rollback.

    Args:
        path: A SQLite file or a `.sql` dump, or None to use `sql`.
        sql: A script that creates and fills the database.
        now: The fixed time of SQL's clock.

    Attributes:
        lock: Held while a function runs.
        now: The fixed time of SQL's clock.

    Raises:
        DomainError: The source cannot be loaded, or it has a table whose changes cannot be captured.
    """

    def __init__(self, path: str | os.PathLike[str] | None, sql: str | None, now: str) -> None:
        require_supported_sqlite()
        self.lock = threading.RLock()
        self.now = now
        self._random = SeededRandom()
        self._current_diff: StateDiff | None = None  # the state that the connection holds, or None if unknown
        self._call_start_diff: StateDiff = {}
        self._call_start_change_count = 0  # SQLite's `total_changes` when the call began
        self._committed_edits: list[RowEdit] = []

        self._db = sqlite3.connect(
            ":memory:", factory=Connection, autocommit=True, check_same_thread=False, cached_statements=1024
        )
        self._capture = RowCapture(self._db)
        self._db.snapshots = self._capture.snapshots
        self._db.transaction_manager = self
        self._cursor = UnguardedCursor(self._db)
        try:
            install_deterministic_functions(self._db, self._random, now)
            load_database(self._db, path, sql, now)
            self._cursor.executescript(
                "PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY; CREATE TEMP TABLE actionproof_rowid (_)"
            )
            self._tables = read_schema(self._db)
            self._storage = RowStorage(self._db, self._tables)
            self._capture.install_triggers(self._tables, self._storage)
        except BaseException:
            self.close()
            raise
        self._has_full_text_index = any(table.full_text_indexes for table in self._tables)
        self._db.set_authorizer(authorize_statement)

    @property
    def is_deterministic(self) -> bool:
        """See `Backend.is_deterministic`."""
        return True

    @property
    def random_call_count(self) -> int:
        """See `Backend.random_call_count`."""
        return self._random.call_count

    def get_schema(self) -> Sequence[SQLiteTable]:
        """See `Backend.get_schema`."""
        return self._tables

    def execute_function[T](
        self,
        diff: StateDiff,
        function: Callable[[Connection], T],
        seed: str = "",
        name: str = "",
        timeout_seconds: float = math.inf,
    ) -> Transition[T]:
        """See `Backend.execute_function`. The function receives a `sqlite3.Connection`."""
        while not self.lock.acquire(True, _LOCK_POLL_SECONDS):
            if problem := WATCHDOG.find_unstoppable_call(self._db.interrupt):
                raise LimitExceededError(f"cannot start, because {problem}")
        try:
            if self._current_diff is not diff and self._current_diff != diff:
                self._restore_state(diff)
            elif self._db.total_changes != self._call_start_change_count:
                self._reset_last_rowid()
                self._advance_call_savepoint()
            self._current_diff = None  # stays unknown if the function raises
            self._call_start_diff = diff
            self._random.reseed(lambda: seed + repr(sorted(f"{table.name}{key}" for table, key in diff)))

            result = self._run_with_capture(function, name, timeout_seconds)

            edits = tuple(self._committed_edits)
            next_diff = apply_edits(diff, edits) if edits else diff
            self._storage.restore_sequences(next_diff)
            # A write that no edit describes, such as one to a full-text index, forces a restore before the next call.
            if (edits and not self._has_full_text_index) or self._db.total_changes == self._call_start_change_count:
                self._current_diff = next_diff
            return Transition(result, edits, next_diff)
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:
            raise ConstraintViolationError(str(error)).with_traceback(error.__traceback__) from error
        except sqlite3.Error as error:
            if not is_denied_statement(error):
                raise
            message = "it changes the schema or attaches a database"
            raise ForbiddenStatementError(message).with_traceback(error.__traceback__) from error
        finally:
            self.lock.release()

    def can_restore(self, diff: StateDiff) -> bool:
        """See `Backend.can_restore`."""
        try:
            self.execute_function(diff, lambda db: None)
        except ConstraintViolationError:
            return False
        return True

    def get_fingerprint(self) -> str:
        """See `Backend.get_fingerprint`. It covers the schema, sequences and rows, and the `now` setting."""
        return self.execute_function({}, lambda db: compute_fingerprint(db, self._tables, self.now)).result

    def close(self) -> None:
        """See `Backend.close`. Garbage collection cannot free the database, because SQLite holds bound methods."""
        sqlite3.Connection.close(self._db)

    def copy_loaded_database(self, target: sqlite3.Connection) -> None:
        """Replace the contents of `target` with the loaded database."""
        with self.lock:
            self._discard_changes()
            sqlite3.Connection.backup(self._db, target)

    def commit(self) -> None:
        """See `TransactionManager.commit`."""
        if self._capture.is_active:
            self._committed_edits += self._capture.collect_edits()
            self._advance_call_savepoint()

    def rollback(self) -> None:
        """See `TransactionManager.rollback`."""
        self._capture.snapshots.clear()
        if not self._capture.is_active:
            return
        if self._db.in_transaction:
            self._cursor.execute("ROLLBACK TO actionproof_call")
            return
        # A statement rolled back the outer transaction, so both savepoints are gone.
        self._capture.is_active = False
        self._restore_state(apply_edits(self._call_start_diff, self._committed_edits))
        self._capture.is_active = True
        self._call_start_change_count = -1  # matches no `total_changes`, so this call counts as having written

    def discard_undone_snapshots(self, start_index: int) -> None:
        """See `TransactionManager.discard_undone_snapshots`."""
        self._capture.discard_undone_snapshots(start_index)

    def _run_with_capture[T](self, function: Callable[[Connection], T], name: str, timeout_seconds: float) -> T:
        """Call `function` with the driver guards and limits active, and store its edits in `_committed_edits`."""
        db, capture = self._db, self._capture
        self._committed_edits = []
        capture.errors = []
        capture.is_active = True
        guard_token = BLOCKED_ACCESS_ERRORS.set(capture.errors)
        try:
            result = WATCHDOG.run_with_limits(name, lambda: db.run_function(function), timeout_seconds, db.interrupt)
            if capture.snapshots:
                self._committed_edits += capture.collect_edits()
            return result
        except BaseException as error:
            # A traceback can keep a partly read cursor alive, which would block savepoint statements.
            for exception in filter(None, (error, error.__cause__)):
                traceback.clear_frames(exception.__traceback__)
            raise
        finally:
            capture.is_active = False
            BLOCKED_ACCESS_ERRORS.reset(guard_token)
            capture.snapshots.clear()
            capture.explicit_keys.clear()
            if capture.errors:  # raised even if the function caught it
                raise capture.errors[0]

    def _discard_changes(self) -> None:
        self._current_diff = None
        if self._db.in_transaction:
            self._cursor.execute("ROLLBACK TO actionproof_base")
            self._cursor.execute("RELEASE actionproof_base")

    def _restore_state(self, diff: StateDiff) -> None:
        self._discard_changes()
        self._cursor.execute("SAVEPOINT actionproof_base")
        if diff:
            self._storage.write_diff(diff)
            self._storage.restore_sequences(diff)
        self._reset_last_rowid()
        self._cursor.execute("SAVEPOINT actionproof_call")

    def _reset_last_rowid(self) -> None:
        """Set `lastrowid` to 0. After an ignored insert, it would otherwise return an id from another episode."""
        if self._cursor.lastrowid or self._db.total_changes != self._call_start_change_count:
            self._cursor.execute("REPLACE INTO temp.actionproof_rowid (rowid) VALUES (0)")
        self._call_start_change_count = self._db.total_changes

    def _advance_call_savepoint(self) -> None:
        self._cursor.execute("RELEASE actionproof_call")
        self._cursor.execute("SAVEPOINT actionproof_call")
