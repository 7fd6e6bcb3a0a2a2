"""Block a tool or a task from accessing a database file through sqlite3. See `backends.driver_guard`.

Each `_check_*` function runs before a sqlite3 function, with the same arguments. It does nothing unless a tool or a
task is running, which is when `BLOCKED_ACCESS_ERRORS` holds a list.
"""

import os
import re
import sqlite3
from functools import cache
from typing import Any
from urllib.parse import parse_qs, urlsplit

from actionproof.backends.driver_guard import BLOCKED_ACCESS_ERRORS, block_access
from actionproof.backends.sqlite.connection import SQL_WHITESPACE_PATTERN, Connection, UnguardedCursor
from actionproof.runtime.patching import add_precondition

_OPENS_FILE = re.compile(rf"(?:^|;){SQL_WHITESPACE_PATTERN}(?:ATTACH|VACUUM\b[^;]*\bINTO)\b", re.I | re.S)


@cache
def install_sqlite_guard() -> None:
    """Guard the sqlite3 module for the rest of the process."""
    for module in (sqlite3, sqlite3.dbapi2):
        add_precondition(module, "connect", _check_sqlite_path)
    for name in ("execute", "executemany", "executescript"):
        add_precondition(sqlite3.Connection, name, _check_sqlite_statement)
        add_precondition(sqlite3.Cursor, name, _check_sqlite_statement)
    add_precondition(sqlite3.Connection, "blobopen", _check_sqlite_connection)
    add_precondition(sqlite3.Connection, "backup", _check_sqlite_backup)


def _check_sqlite_path(database: Any = "", *_: object, **__: object) -> None:
    if BLOCKED_ACCESS_ERRORS.get() is None:
        return
    path = os.fsdecode(database)
    if path.startswith("file:"):
        uri = urlsplit(path)
        path = "" if parse_qs(uri.query).get("mode") == ["memory"] else uri.path
    if path not in ("", ":memory:"):
        block_access(f"a sqlite3 connection to {path}")


def _check_sqlite_statement(owner: sqlite3.Connection | sqlite3.Cursor, sql: object = "", *_: object) -> None:
    if BLOCKED_ACCESS_ERRORS.get() is None:
        return
    connection = owner.connection if isinstance(owner, sqlite3.Cursor) else owner
    if isinstance(connection, Connection):  # the episode's own database
        return
    _check_sqlite_connection(connection)
    if _OPENS_FILE.search(str(sql)):
        block_access("ATTACH or VACUUM INTO on a sqlite3 connection")


def _check_sqlite_backup(_source: sqlite3.Connection, target: sqlite3.Connection, **_: object) -> None:
    _check_sqlite_connection(target)


def _check_sqlite_connection(connection: sqlite3.Connection, *_: object, **__: object) -> None:
    if BLOCKED_ACCESS_ERRORS.get() is None:
        return
    for _index, _schema, path in UnguardedCursor(connection).execute("PRAGMA database_list").fetchall():
        if path:
            block_access(f"a sqlite3 connection to {os.fsdecode(path)}")
