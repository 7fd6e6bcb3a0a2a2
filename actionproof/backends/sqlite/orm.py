"""`ap.engine(db)`: SQLAlchemy on an episode's database.

SQLAlchemy expects many connections, each with its own transaction, but a domain has one. So each connection that it
opens is a `_ConnectionProxy`, and the proxy that writes first owns the transaction until it commits or rolls back.
"""

import re
import sqlite3
from typing import TYPE_CHECKING, Any, Self

from actionproof.backends.sqlite.connection import SQL_WHITESPACE_PATTERN, Connection, Cursor, is_denied_statement
from actionproof.errors import DomainError, ToolError, make_missing_extra_error

if TYPE_CHECKING:
    from sqlalchemy import Engine

# A savepoint counts as a write, because rolling back to it would undo the writes of other proxies.
_WRITE_PATTERN = r"SAVEPOINT|(?:WITH\b.*\b)?(?:INSERT|UPDATE|DELETE|REPLACE(?!\s*\())"
_BEGIN_OR_WRITE = re.compile(rf"{SQL_WHITESPACE_PATTERN}(?:(?P<begin>BEGIN)|{_WRITE_PATTERN})\b", re.I | re.S)


def engine(db: sqlite3.Connection) -> "Engine":
    """Return a SQLAlchemy engine on an episode's database.

    Args:
        db: The `db` parameter of a tool or a task.

    Returns:
        The same engine for every call on one domain. It works only while a tool or a task runs.

    Raises:
        DomainError: `db` is any other object.
        MissingExtraError: SQLAlchemy is not installed.
    """
    if not isinstance(db, Connection):
        raise DomainError(f"ap.engine takes the db parameter of a tool or a task, not a {type(db).__name__}")
    if db.engine is None:
        try:
            from sqlalchemy import QueuePool, create_engine
        except ImportError as error:
            raise make_missing_extra_error("ap.engine", "sqlalchemy", error) from error
        shared = _SharedConnection(db)
        db.engine = create_engine(
            "sqlite://", creator=lambda: _ConnectionProxy(shared), poolclass=QueuePool, max_overflow=-1
        )
    return db.engine


class _SharedConnection:
    """The state that all proxies of one database share."""

    def __init__(self, db: Connection) -> None:
        self.db = db
        self.transaction_owner: _ConnectionProxy | None = None
        self.open_cursors: list[Cursor] = []
        # SQLAlchemy would override SQLite's floor(), which would change the results of tools that use plain SQL.
        self.defined_functions = {name for name, *_ in db.execute("PRAGMA function_list")} & {"floor"}

    def register_cleanup(self) -> None:
        """Schedule the cleanup for the end of the current call. Raise `DomainError` if no call is active."""
        if not self.db.is_call_active:
            raise DomainError("an engine from ap.engine(db) works only while a tool or a task runs")
        self.db.on_call_end = self._end_call

    def _end_call(self, error: BaseException | None) -> None:
        """Roll back uncommitted writes, and unwrap the SQLAlchemy errors that the backend handles."""
        from sqlalchemy.exc import NoResultFound, StatementError

        while self.open_cursors:
            self.open_cursors.pop().close()
        if self.transaction_owner:
            self.transaction_owner.rollback()
        if isinstance(error, NoResultFound):
            raise ToolError("not found") from error
        if isinstance(error, StatementError) and (cause := error.orig):
            is_rejected_write = isinstance(cause, ToolError | sqlite3.IntegrityError | sqlite3.DataError)
            if is_rejected_write or is_denied_statement(cause):
                raise cause.with_traceback(error.__traceback__)


class _ConnectionProxy:
    """The subset of `sqlite3.Connection` that SQLAlchemy uses."""

    isolation_level: str | None = ""  # None is SQLAlchemy's AUTOCOMMIT, unless the code sends its own BEGIN
    autocommit: bool | int = sqlite3.LEGACY_TRANSACTION_CONTROL  # True or False overrides isolation_level

    def __init__(self, shared: _SharedConnection) -> None:
        self._shared = shared
        self._has_explicit_begin = False

    def cursor(self) -> "_ProxyCursor":
        self._shared.register_cleanup()
        cursor: _ProxyCursor = self._shared.db.cursor(_ProxyCursor)
        cursor.proxy = self
        cursor.row_factory = None
        self._shared.open_cursors.append(cursor)
        return cursor

    def execute(self, sql: str, parameters: Any = ()) -> "_ProxyCursor":
        return self.cursor().execute(sql, parameters)

    def acquire_transaction(self, sql: str) -> None:
        """Become the transaction's owner if `sql` writes. Raise `OperationalError` if another proxy owns it."""
        shared = self._shared
        if shared.transaction_owner is self or not (match := _BEGIN_OR_WRITE.match(sql)):
            return
        if match["begin"]:
            self._has_explicit_begin = True
        elif shared.transaction_owner:
            raise sqlite3.OperationalError("database is locked: another session has writes that are not committed")
        elif self._has_explicit_begin or not self._is_autocommit():
            if shared.db.snapshots:  # written through `db` or in AUTOCOMMIT, so this proxy must not roll them back
                shared.db.commit()
            shared.transaction_owner = self

    def _is_autocommit(self) -> bool:
        if self.autocommit == sqlite3.LEGACY_TRANSACTION_CONTROL:
            return self.isolation_level is None
        return bool(self.autocommit)

    def commit(self) -> None:
        try:
            if self._shared.transaction_owner is self:
                self._shared.db.commit()
                self._shared.transaction_owner = None
        finally:
            self.rollback()  # undoes nothing after a successful commit

    def rollback(self) -> None:
        self._has_explicit_begin = False
        if self._shared.transaction_owner is self:
            self._shared.transaction_owner = None
            self._shared.db.rollback()

    close = rollback

    def create_function(self, name: str, *arguments: Any, **options: Any) -> None:
        """Define each function once for all proxies, because SQLite cannot replace one while a query is open."""
        if name not in self._shared.defined_functions:
            self._shared.db.create_function(name, *arguments, **options)
            self._shared.defined_functions.add(name)


class _ProxyCursor(Cursor):
    """Acquires the transaction for its proxy before each write."""

    proxy: _ConnectionProxy

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        self.proxy.acquire_transaction(sql)
        return super().execute(sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Self:
        self.proxy.acquire_transaction(sql)
        return super().executemany(sql, parameters)
