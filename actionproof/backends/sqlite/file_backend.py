"""The `Backend` for a SQLite file that other processes open, such as a user's servers.

Their writes are really committed. `change_log.py` captures them, and restoring a state rewrites only the rows in which
it differs from the file, so its cost does not depend on the size of the database.
"""

import math
import sqlite3
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from actionproof.backends.driver_guard import BLOCKED_ACCESS_ERRORS
from actionproof.backends.protocol import (
    ConstraintViolationError,
    ForbiddenStatementError,
    LateWriteError,
    OpenTransactionError,
    Transition,
)
from actionproof.backends.sqlite.backend import SQLiteBackend
from actionproof.backends.sqlite.capture import convert_snapshots
from actionproof.backends.sqlite.change_log import drain_change_log, install_change_log
from actionproof.backends.sqlite.connection import Connection, UnguardedCursor, authorize_statement, is_denied_statement
from actionproof.backends.sqlite.functions import SeededRandom, install_deterministic_functions
from actionproof.backends.sqlite.storage import RowStorage
from actionproof.backends.sqlite.table import SQLiteTable
from actionproof.backends.state import KeyOrigin, RowDiff, RowEdit, StateDiff, apply_edits
from actionproof.errors import DomainError
from actionproof.runtime.scratch_directory import ScratchDirectory
from actionproof.runtime.watchdog import WATCHDOG

LOCK_TIMEOUT_SECONDS = 3.0
_SCHEMA_QUERY = "SELECT type, name, sql FROM sqlite_schema WHERE name NOT GLOB 'sqlite_stat*' ORDER BY name"
_SCHEMA_CHANGE_MESSAGE = "it changes the schema or attaches a database"
_OPEN_TRANSACTION_MESSAGE = "a server left a transaction open on the database; commit or roll back before replying"


class SQLiteFileBackend:
    """Implements `SharedBackend`, which documents its methods. The file is created on first use.

    Args:
        loaded: Holds the loaded database. This backend takes ownership of it, and has the same `Table` objects.
    """

    def __init__(self, loaded: SQLiteBackend) -> None:
        self._loaded = loaded
        self._lock = threading.RLock()
        self._random = SeededRandom()
        self._resources = ExitStack()

    @property
    def is_deterministic(self) -> bool:
        """See `Backend.is_deterministic`. Other processes read the real clock."""
        return False

    @property
    def random_call_count(self) -> int:
        """See `Backend.random_call_count`. Other processes' randomness is not seeded."""
        return self._random.call_count

    def get_schema(self) -> Sequence[SQLiteTable]:
        """See `Backend.get_schema`."""
        return self._loaded.get_schema()

    def get_placeholders(self) -> Mapping[str, str]:
        """See `SharedBackend.get_placeholders`."""
        with self._lock:
            return {"database_path": str(self._file.path), "database_url": f"sqlite:///{self._file.path}"}

    def execute_function[T](
        self,
        diff: StateDiff,
        function: Callable[[Connection], T],
        seed: str = "",
        name: str = "",
        timeout_seconds: float = math.inf,
    ) -> Transition[T]:
        """See `Backend.execute_function`. The function receives a `sqlite3.Connection` to the file."""
        with self._lock:
            self._file.restore_state(diff)
            self._random.reseed(lambda: seed + repr(sorted(f"{table.name}{key}" for table, key in diff)))
            try:
                result = self._run_function(function, name, timeout_seconds)
            except BaseException:
                self._file.has_discarded_writes = True
                raise
            edits = self._file.collect_edits()
            return Transition(result, edits, apply_edits(diff, edits) if edits else diff)

    @contextmanager
    def hide_contents(self) -> Iterator[None]:
        """See `SharedBackend.hide_contents`. The file has no tables in the block."""
        with self._lock:
            self._file.erase_database()
            yield

    def can_restore(self, diff: StateDiff) -> bool:
        """See `Backend.can_restore`."""
        return self._loaded.can_restore(diff)

    def get_fingerprint(self) -> str:
        """See `Backend.get_fingerprint`."""
        return self._loaded.get_fingerprint()

    def close(self) -> None:
        """See `Backend.close`."""
        self._resources.close()
        self._loaded.close()

    @cached_property
    def _file(self) -> "_DatabaseFile":
        directory = ScratchDirectory()
        self._resources.callback(lambda: directory.remove())  # the closure keeps `directory` alive
        return self._resources.enter_context(closing(_DatabaseFile(directory.path / "database.sqlite", self._loaded)))

    @cached_property
    def _tool_connection(self) -> Connection:
        # As by default in sqlite3, a transaction starts at the first write. So a tool's reads block no server.
        db = sqlite3.connect(self._file.path, timeout=LOCK_TIMEOUT_SECONDS, factory=Connection, check_same_thread=False)
        self._resources.callback(sqlite3.Connection.close, db)
        db.transaction_manager = db.snapshots = _NativeTransactions(db)
        install_deterministic_functions(db, self._random, self._loaded.now)
        UnguardedCursor(db).executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF")
        db.set_authorizer(_authorize_tool_statement)
        return db

    def _run_function[T](self, function: Callable[[Connection], T], name: str, timeout_seconds: float) -> T:
        """Call `function` with the driver guards and limits active, and commit its writes."""
        db = self._tool_connection
        blocked_access_errors: list[DomainError] = []
        guard_token = BLOCKED_ACCESS_ERRORS.set(blocked_access_errors)
        try:
            result = WATCHDOG.run_with_limits(name, lambda: db.run_function(function), timeout_seconds, db.interrupt)
            db.commit()
            return result
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # a partly read cursor would keep the file locked
            db.rollback()
            if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError):
                raise ConstraintViolationError(str(error)).with_traceback(error.__traceback__) from error
            if is_denied_statement(error):
                raise ForbiddenStatementError(_SCHEMA_CHANGE_MESSAGE).with_traceback(error.__traceback__) from error
            raise
        finally:
            BLOCKED_ACCESS_ERRORS.reset(guard_token)
            if blocked_access_errors:  # raised even if the function caught it
                raise blocked_access_errors[0]


class _DatabaseFile:
    """The file, and the state that it holds. Its own connection fires no triggers and no cascades.

    Attributes:
        has_discarded_writes: Whether the log may have writes of a call that failed, which are not late writes.
    """

    def __init__(self, path: Path, loaded: SQLiteBackend) -> None:
        self.path = path
        self.has_discarded_writes = False
        self._loaded = loaded
        self._tables = loaded.get_schema()
        self._db = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False)
        self._db.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
        self._cursor = UnguardedCursor(self._db)
        self._cursor.executescript("PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF")
        self._current_diff: StateDiff | None = None  # None if the file must be copied again
        self._copy_loaded_database()

    def restore_state(self, diff: StateDiff) -> None:
        """Make the file hold the state `diff`.

        Raises:
            LateWriteError: A process wrote to the file since the last call ended.
            OpenTransactionError: A process has a transaction open.
            ConstraintViolationError: `diff` violates a constraint.
        """
        if self._current_diff is None or (self.has_discarded_writes and self._has_schema_changed()):
            self._copy_loaded_database()
        is_write_expected = self.has_discarded_writes
        if (late_edits := self.collect_edits()) and not is_write_expected:
            table_names = ", ".join(sorted({edit.table.name for edit in late_edits}))
            raise LateWriteError(f"a server wrote to {table_names} after its reply")

        assert self._current_diff is not None
        target_rows = {key: row_diff.loaded_row for key, row_diff in self._current_diff.items()}
        target_rows |= {key: row_diff.current_row for key, row_diff in diff.items()}
        changed_rows = {
            key: RowDiff(None, row, KeyOrigin.EXISTING)
            for key, row in target_rows.items()
            if key not in self._current_diff or self._current_diff[key].current_row != row
        }
        try:
            with self._lock_file():
                self._storage.replace_rows(changed_rows)
                self._storage.restore_sequences(diff)
        except sqlite3.IntegrityError as error:
            raise ConstraintViolationError(str(error)) from error
        self._current_diff = diff

    def collect_edits(self) -> tuple[RowEdit, ...]:
        """Return the edits that any process has committed since the last call of this method.

        Raises:
            ForbiddenStatementError: A process changed the schema.
            OpenTransactionError: A process has a transaction open.
        """
        previous_diff, self._current_diff = self._current_diff, None  # stays unknown if this method raises
        assert previous_diff is not None
        with self._lock_file():
            if self._has_schema_changed():
                raise ForbiddenStatementError(_SCHEMA_CHANGE_MESSAGE)
            edits = tuple(convert_snapshots(drain_change_log(self._db, self._tables), self._storage))
        # In WAL mode, a reader blocks only checkpoints. It would keep reading an earlier state.
        is_busy, _, _ = self._cursor.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()
        if is_busy:
            raise OpenTransactionError(_OPEN_TRANSACTION_MESSAGE)
        self._current_diff = apply_edits(previous_diff, edits) if edits else previous_diff
        self.has_discarded_writes = False
        return edits

    def erase_database(self) -> None:
        """Remove all tables, until the next `restore_state`."""
        self._current_diff = None
        self._require_no_writer()
        (page_size,) = self._cursor.execute("PRAGMA page_size").fetchone()
        with closing(sqlite3.connect(":memory:")) as empty_database:
            empty_database.executescript(f"PRAGMA page_size = {page_size}; PRAGMA user_version = 0")
            empty_database.backup(self._db)

    def close(self) -> None:
        """Close the connection."""
        self._db.close()

    def _copy_loaded_database(self) -> None:
        """Rewrite the file through SQLite, so that the open connections of servers see the result."""
        self._require_no_writer()
        self._loaded.copy_loaded_database(self._db)
        with self._lock_file():
            install_change_log(self._db, self._tables)
        self._schema = self._cursor.execute(_SCHEMA_QUERY).fetchall()
        self._storage = RowStorage(self._db, self._tables)
        self._current_diff = {}

    def _has_schema_changed(self) -> bool:
        return self._cursor.execute(_SCHEMA_QUERY).fetchall() != self._schema

    def _require_no_writer(self) -> None:
        """Raise `OpenTransactionError` where the backup API would wait indefinitely."""
        with self._lock_file():
            pass

    @contextmanager
    def _lock_file(self) -> Iterator[None]:
        """Run the block in an exclusive transaction."""
        try:
            self._cursor.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise OpenTransactionError(_OPEN_TRANSACTION_MESSAGE) from error
        try:
            yield
            self._cursor.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._cursor.execute("ROLLBACK")


class _NativeTransactions:
    """The `TransactionManager` of a connection whose commits and rollbacks are real."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def __len__(self) -> int:
        """As `Connection.snapshots`: nonzero if there are uncommitted writes."""
        return int(self._db.in_transaction)

    def commit(self) -> None:
        sqlite3.Connection.commit(self._db)

    def rollback(self) -> None:
        sqlite3.Connection.rollback(self._db)

    def discard_undone_snapshots(self, start_index: int) -> None:
        """Do nothing, because the change log is transactional."""


def _authorize_tool_statement(action: int, name: str | None, value: str | None, *_: str | None) -> int:
    return sqlite3.SQLITE_OK if action == sqlite3.SQLITE_TRANSACTION else authorize_statement(action, name, value)
