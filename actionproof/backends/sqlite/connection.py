"""The `db` that tools receive: a real `sqlite3.Connection` whose transactions are confined to one tool call."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sized
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Protocol, Self

if TYPE_CHECKING:
    from sqlalchemy import Engine

SQL_WHITESPACE_PATTERN = r"(?:\s|--[^\n]*|/\*.*?\*/)*+"  # whitespace and comments
_COMMENT_OR_SEMICOLON = re.compile(r"--[^\n]*|/\*.*?\*/|;", re.S)
_TRANSACTION_STATEMENT = re.compile(rf"{SQL_WHITESPACE_PATTERN}(COMMIT|END|ROLLBACK|SAVEPOINT)\b(.*)", re.I | re.S)
_DENIED_ACTIONS = {
    getattr(sqlite3, name)
    for name in dir(sqlite3)
    if name.startswith(("SQLITE_CREATE_", "SQLITE_DROP_", "SQLITE_ALTER_", "SQLITE_ATTACH"))
}
_STATEMENT_ERRORS = (sqlite3.Error, OverflowError, UnicodeEncodeError)
_READ_ONLY_PRAGMA_PREFIXES = ("table_", "index_", "foreign_key_list", "foreign_key_check")


class TransactionManager(Protocol):
    """The owner of the outer transaction, which emulates a tool's commits and rollbacks with savepoints."""

    def commit(self) -> None:
        """Keep the tool's writes so far, so that its later rollbacks stop here."""

    def rollback(self) -> None:
        """Undo the tool's writes since its last commit, or since the start of its call."""

    def discard_undone_snapshots(self, start_index: int) -> None:
        """Forget the writes from `Connection.snapshots[start_index]` on, if SQLite has undone them."""


class _TransactionStatement(NamedTuple):
    verb: str
    savepoint_name: str  # empty for a plain COMMIT, END or ROLLBACK


def authorize_statement(action: int, name: str | None, value: str | None, *_: str | None) -> int:
    """The SQLite authorizer for tools: ignore transaction control and changes of settings, and deny schema changes."""
    is_pragma_with_value = action == sqlite3.SQLITE_PRAGMA and value
    changes_setting = is_pragma_with_value and not str(name).lower().startswith(_READ_ONLY_PRAGMA_PREFIXES)
    if action == sqlite3.SQLITE_TRANSACTION or changes_setting:
        return sqlite3.SQLITE_IGNORE
    return sqlite3.SQLITE_DENY if action in _DENIED_ACTIONS else sqlite3.SQLITE_OK


def is_denied_statement(error: BaseException) -> bool:
    """Return whether `error` was raised because `authorize_statement` denied a statement."""
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH


class UnguardedCursor(sqlite3.Cursor):
    """Keeps the original methods, so that the simulator's statements skip the wrappers of `driver_guard`."""

    execute = sqlite3.Cursor.execute
    executemany = sqlite3.Cursor.executemany


class Cursor(UnguardedCursor):
    """Reports commits, rollbacks and failed statements to the connection's `TransactionManager`."""

    connection: "Connection"

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        snapshot_count = len(self.connection.snapshots)
        try:
            if statement := _parse_transaction_statement(sql):
                return self._execute_transaction_statement(sql, statement)
            return super().execute(sql, parameters)
        except _STATEMENT_ERRORS as error:
            self._handle_error(error, snapshot_count)

    def executemany(self, sql: str, parameters: Any, /) -> Self:
        snapshot_count = len(self.connection.snapshots)
        try:
            return super().executemany(sql, parameters)
        except _STATEMENT_ERRORS as error:
            self._handle_error(error, snapshot_count)

    def executescript(self, script: str, /) -> Self:
        for statement in _split_statements(script):
            self.execute(statement)
        return self

    def _execute_transaction_statement(self, sql: str, statement: _TransactionStatement) -> Self:
        db = self.connection
        if statement.verb == "SAVEPOINT" and statement.savepoint_name:
            super().execute(sql)
            db.savepoints[statement.savepoint_name] = len(db.snapshots)
        elif statement.savepoint_name:
            super().execute(sql)
            db.transaction_manager.discard_undone_snapshots(db.savepoints.get(statement.savepoint_name, 0))
        elif statement.verb == "ROLLBACK":
            db.rollback()
        else:
            db.commit()
        return self

    def _handle_error(self, error: Exception, snapshot_count: int) -> NoReturn:
        db = self.connection
        if not db.in_transaction:  # OR ROLLBACK, or RAISE(ROLLBACK), ended the outer transaction
            db.rollback()
        else:
            db.transaction_manager.discard_undone_snapshots(snapshot_count)
        if not isinstance(error, sqlite3.Error) or str(error).startswith("Error binding parameter"):
            raise sqlite3.DataError(f"a value cannot be stored: {error}") from error
        raise error


class Connection(sqlite3.Connection):
    """A connection on which commits and rollbacks work as usual within a call, and have no effect outside it.

    Attributes:
        transaction_manager: Receives the commits and rollbacks.
        snapshots: One entry for each row write that is not committed yet.
        savepoints: The length of `snapshots` at each of the tool's savepoints, by name.
        is_call_active: Whether a tool or a task is running.
        on_call_end: Called when the current call ends, with its exception or None.
        engine: The SQLAlchemy engine, once `ap.engine` has created it.
    """

    transaction_manager: TransactionManager
    snapshots: Sized
    savepoints: dict[str, int]
    is_call_active = False
    on_call_end: Callable[[BaseException | None], None] | None = None
    engine: "Engine | None" = None

    def run_function[T](self, function: Callable[[Self], T]) -> T:
        """Return `function(self)`, after resetting the settings that the previous call may have changed."""
        self.row_factory = sqlite3.Row
        self.savepoints = {}
        self.on_call_end = None
        self.is_call_active = True
        try:
            result = function(self)
        except BaseException as error:
            self._end_call(error)
            raise
        self._end_call(None)
        return result

    def _end_call(self, error: BaseException | None) -> None:
        self.is_call_active = False
        self.text_factory = str
        if self.on_call_end:
            self.on_call_end(error)

    def cursor(self, factory: Any = Cursor) -> Any:
        return super().cursor(factory)

    def execute(self, sql: str, parameters: Any = (), /) -> Cursor:
        return super().cursor(Cursor).execute(sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Cursor:
        return super().cursor(Cursor).executemany(sql, parameters)

    def executescript(self, script: str, /) -> Cursor:
        return super().cursor(Cursor).executescript(script)

    def commit(self) -> None:
        self.transaction_manager.commit()

    def rollback(self) -> None:
        self.transaction_manager.rollback()

    def blobopen(self, *arguments: Any, **options: Any) -> sqlite3.Blob:
        """Open a blob read-only. A write through a blob handle fires no trigger, so it would not be captured."""
        options["readonly"] = True
        return super().blobopen(*arguments, **options)

    def close(self) -> None:
        """Do nothing, because all episodes of the domain share this connection."""

    def __exit__(self, exception_type: object, *_: object) -> Literal[False]:
        try:
            if not exception_type:
                self.commit()
        finally:
            self.rollback()  # a no-op after a successful commit
        return False


@lru_cache(maxsize=1024)
def _parse_transaction_statement(sql: str) -> _TransactionStatement | None:
    if not (match := _TRANSACTION_STATEMENT.match(sql)):
        return None
    verb = match[1].upper()
    words = _COMMENT_OR_SEMICOLON.sub(" ", match[2]).upper().split()
    has_savepoint_name = words and (verb == "SAVEPOINT" or "TO" in words)
    return _TransactionStatement(verb, words[-1] if has_savepoint_name else "")


def _split_statements(script: str) -> Iterator[str]:
    statement = ""
    for fragment in script.split(";"):
        statement += fragment + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement
