"""Select and open the backend for a domain's `database=` or `sql=`.

A new kind of database is detected in `open_backend`. A store with its own parameter, such as `directory=`, is opened
by `Domain.__init__` instead.
"""

import os
import re
from typing import cast

from actionproof.backends.driver_guard import install_driver_guards
from actionproof.backends.postgres.detection import is_connection_string, is_custom_dump, is_plain_dump
from actionproof.backends.protocol import Backend, SharedBackend
from actionproof.backends.sqlite.backend import SQLiteBackend
from actionproof.backends.sqlite.driver_guard import install_sqlite_guard
from actionproof.errors import DomainError, make_missing_extra_error

# A URL, also after Path() has collapsed its "//", or a connection string in keyword form.
_CONNECTION_STRING = re.compile(r"\w\w:/|\b(password|pwd)\s*=", re.I)


def open_backend(
    database: str | os.PathLike[str] | None, sql: str | None, now: str, scratch_url: str | None = None
) -> Backend:
    """Copy a source into a new backend, and block tools from accessing any other database.

    Args:
        database: A PostgreSQL URL, or the path of a SQLite file, a `.sql` dump or a pg_dump file, or None to use `sql`.
        sql: A script that creates and fills the database.
        now: The fixed time of the store's clock.
        scratch_url: The PostgreSQL server for the copy. None starts a private one.

    Returns:
        The backend. The caller must close it.

    Raises:
        DomainError: The source cannot be loaded, or it has a table whose changes cannot be captured.
    """
    install_driver_guards()
    install_sqlite_guard()
    source = "" if database is None else os.fspath(database)
    if is_connection_string(source) or is_plain_dump(source) or (scratch_url and is_custom_dump(source)):
        return _open_postgres_backend(source, scratch_url)
    reject_connection_string("database=", source)
    if scratch_url is not None:
        raise DomainError("scratch_url= needs a PostgreSQL URL or a pg_dump file as database=")
    try:
        return SQLiteBackend(database, sql, now)
    except DomainError:
        # `is_custom_dump` comes last: it opens the file, and closing a SQLite file releases this process's locks on it.
        if not is_custom_dump(source):
            raise
    return _open_postgres_backend(source, scratch_url)


def _open_postgres_backend(source: str, scratch_url: str | None) -> Backend:
    try:
        from actionproof.backends.postgres.backend import PostgresBackend
    except ImportError as error:
        error.name = error.name or "libpq"
        raise make_missing_extra_error("a PostgreSQL database", "postgres", error) from error
    return PostgresBackend(source, scratch_url)


def share_backend(backend: Backend) -> SharedBackend:
    """Return a backend with the same tables whose copy other processes can open. It takes ownership of `backend`."""
    if isinstance(backend, SQLiteBackend):
        from actionproof.backends.sqlite.file_backend import SQLiteFileBackend

        return SQLiteFileBackend(backend)
    return cast("SharedBackend", backend)


def reject_connection_string(parameter: str, value: str) -> None:
    """Raise `DomainError` if `value` is a database URL. The message omits `value`, which may contain a password."""
    if _CONNECTION_STRING.search(value) and not os.path.exists(value):
        raise DomainError(
            f"{parameter} is a database URL or connection string, which is not supported there; "
            "pass a postgresql:// URL as a string, or the path of a file, as in ap.Domain(name, database=...)"
        )
