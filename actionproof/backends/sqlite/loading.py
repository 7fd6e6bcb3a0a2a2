"""Copy the user's database into memory, without writing to the source or beside it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from actionproof.backends.sqlite.functions import SeededRandom, install_deterministic_functions
from actionproof.errors import DomainError

MAX_DATABASE_BYTES = 4 * 2**30
MIN_SQLITE_VERSION = (3, 37)  # for PRAGMA table_list
_WRITE_VERSION_OFFSET = 18  # in the file header
_WAL_WRITE_VERSION = b"\x02"


def require_supported_sqlite() -> None:
    """Raise `DomainError` if Python's SQLite library is older than `MIN_SQLITE_VERSION`."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        minimum, actual = (".".join(map(str, parts)) for parts in (MIN_SQLITE_VERSION, sqlite3.sqlite_version_info))
        raise DomainError(
            f"SQLite {minimum} or later is required, but this Python uses SQLite {actual}; "
            "upgrade libsqlite3, or use a Python build that bundles it, such as one from uv"
        )


def load_database(target: sqlite3.Connection, path: str | os.PathLike[str] | None, sql: str | None, now: str) -> None:
    """Fill `target` from a file or from a script.

    Args:
        target: An empty in-memory database.
        path: A SQLite file or a `.sql` dump, or None to use `sql`.
        sql: A script that creates and fills the database.
        now: The time that a script's date and time functions return.

    Raises:
        DomainError: The source is missing, invalid, or larger than `MAX_DATABASE_BYTES`.
    """
    try:
        source = _run_script(sql or "", now) if path is None else _open_file(Path(path).expanduser(), now)
        with closing(source):
            # backup() would wait indefinitely for a locked file, so acquire the read lock first, with its timeout.
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_schema").fetchall()
            (page_size,) = source.execute("PRAGMA page_size").fetchone()
            target.execute(f"PRAGMA page_size = {page_size}")
            source.backup(target)
    except (sqlite3.Error, OSError, ValueError) as error:
        source_name = "sql=" if path is None else os.fspath(path)
        cause = "it is not UTF-8 text; save it as UTF-8" if isinstance(error, UnicodeError) else error
        raise DomainError(f"cannot load the database from {source_name}: {cause}") from error


def _open_file(path: Path, now: str) -> sqlite3.Connection:
    if not path.is_file():
        raise DomainError(f"no such database file: {path.absolute()}")
    if path.stat().st_size > MAX_DATABASE_BYTES:
        raise DomainError(f"{path} is over the limit of {MAX_DATABASE_BYTES >> 30} GiB; use a sample of it")
    if path.suffix.lower() == ".sql":
        return _run_script(path.read_text("utf-8-sig"), now)
    path = path.resolve()
    # With mode=ro, SQLite still creates -wal and -shm files for a closed WAL database. With immutable=1 it does not.
    uri_option = "immutable=1" if _is_closed_wal_database(path) else "mode=ro"
    return sqlite3.connect(f"{path.as_uri()}?{uri_option}", uri=True)


def _is_closed_wal_database(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(_WRITE_VERSION_OFFSET)
        return file.read(1) == _WAL_WRITE_VERSION and not Path(f"{path}-wal").exists()


def _run_script(sql: str, now: str) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", autocommit=True)
    db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # a script must not access other files
    install_deterministic_functions(db, SeededRandom(), now)
    try:
        db.executescript(sql)
        if db.in_transaction:
            db.execute("COMMIT")
    except (sqlite3.Error, ValueError):
        db.close()
        raise
    return db
