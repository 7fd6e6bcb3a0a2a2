"""Block a tool or a task from reaching an external database through psycopg, psycopg2 or SQLAlchemy.

The drivers' own methods are wrapped, because nothing else sees every statement: audit hooks miss the connections that
were opened earlier, SQLite's authorizer misses cached statements, and psycopg2 has no hook at all. The wrappers act
only in the context of a tool or a task, so all other code in the process uses the drivers as usual.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from actionproof.errors import DomainError
from actionproof.runtime.patching import add_precondition, register_import_callbacks

if TYPE_CHECKING:
    from sqlalchemy import Connection

# A backend sets this to a list while a tool or a task runs, which activates the guards and collects their errors.
BLOCKED_ACCESS_ERRORS: ContextVar[list[DomainError] | None] = ContextVar("blocked_access_errors", default=None)

# The random names of this process's PostgreSQL copies, to which tools may connect.
SCRATCH_DATABASE_NAMES: set[str] = set()

_PSYCOPG_METHODS = ("execute", "executemany", "stream", "copy")
_PSYCOPG2_METHODS = ("execute", "executemany", "callproc", "copy_from", "copy_to", "copy_expert")


def block_access(route: str) -> NoReturn:
    """Raise the error for external database access through `route`, and record it in case the tool catches it."""
    error = DomainError(
        f"it uses the application's own database through {route}, which was blocked; "
        "use the db parameter, or bind every session to ap.engine(db)"
    )
    if (errors := BLOCKED_ACCESS_ERRORS.get()) is not None:
        errors.append(error)
    raise error


def run_unguarded[T](function: Callable[[], T]) -> T:
    """Return `function()`, with the guards inactive."""
    return _call_in_context(None, function)


@cache
def install_driver_guards() -> None:
    """Guard the drivers for the rest of the process. A driver that is not loaded yet is guarded on import."""
    _propagate_context_to_threads()
    register_import_callbacks({"psycopg": _guard_psycopg, "psycopg2": _guard_psycopg2, "sqlalchemy": _guard_sqlalchemy})


def _guard_sqlalchemy(sqlalchemy: ModuleType) -> None:
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", _check_engine_access)


def _check_engine_access(connection: "Connection", *_: object) -> None:
    url = connection.engine.url
    is_in_memory = url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")
    if BLOCKED_ACCESS_ERRORS.get() is not None and not is_in_memory and url.database not in SCRATCH_DATABASE_NAMES:
        block_access("a SQLAlchemy engine")


def _guard_psycopg(psycopg: ModuleType) -> None:
    add_precondition(psycopg, "connect", partial(_check_connect, "psycopg", psycopg.conninfo.conninfo_to_dict))
    precondition = partial(_check_server_access, "psycopg")
    for cursor_type in (psycopg.Cursor, psycopg.AsyncCursor):
        for name in _PSYCOPG_METHODS:
            add_precondition(cursor_type, name, precondition)
    for cursor_type in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
        add_precondition(cursor_type, "execute", precondition)


def _guard_psycopg2(psycopg2: ModuleType) -> None:
    add_precondition(psycopg2, "connect", partial(_check_connect, "psycopg2", psycopg2.extensions.parse_dsn))
    precondition = partial(_check_server_access, "psycopg2")
    add_precondition(psycopg2.extensions.connection, "lobject", precondition)
    for name in _PSYCOPG2_METHODS:
        add_precondition(psycopg2.extensions.cursor, name, precondition)


def _check_connect(
    driver_name: str, parse_connection_string: Callable[[str], dict[str, Any]], /, *args: Any, **kwargs: Any
) -> None:
    if BLOCKED_ACCESS_ERRORS.get() is None:
        return
    database_name = kwargs.get("dbname") or kwargs.get("database")
    if not database_name:
        with suppress(Exception):  # a malformed string is blocked below
            connection_string = args[0] if args else kwargs.get("conninfo") or kwargs["dsn"]
            database_name = parse_connection_string(connection_string)["dbname"]
    if database_name not in SCRATCH_DATABASE_NAMES:
        block_access(f"a {driver_name} connection")  # the connection string may contain a password


def _check_server_access(driver_name: str, cursor_or_connection: Any, /, *_: object, **__: object) -> None:
    if BLOCKED_ACCESS_ERRORS.get() is None:
        return
    connection = getattr(cursor_or_connection, "connection", cursor_or_connection)
    if not connection.closed and connection.info.dbname not in SCRATCH_DATABASE_NAMES:
        block_access(f"a {driver_name} connection")


def _propagate_context_to_threads() -> None:
    """Extend the guard to each thread that a tool starts, and to each function that it submits to a thread pool."""
    add_precondition(threading.Thread, "start", _guard_thread)
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_guarded(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (errors := BLOCKED_ACCESS_ERRORS.get()) is None:
            return submit(pool, function, *args, **kwargs)
        guarded_function = partial(_call_in_context, errors, partial(function, *args, **kwargs))
        # A worker thread that starts here is not guarded itself, because it may later serve other callers.
        return _call_in_context(None, partial(submit, pool, guarded_function))

    ThreadPoolExecutor.submit = submit_guarded  # type: ignore[method-assign, assignment]


def _guard_thread(thread: threading.Thread) -> None:
    if (errors := BLOCKED_ACCESS_ERRORS.get()) is not None:
        thread.run = partial(_call_in_context, errors, thread.run)  # type: ignore[method-assign]


def _call_in_context[T](errors: list[DomainError] | None, function: Callable[[], T]) -> T:
    token = BLOCKED_ACCESS_ERRORS.set(errors)
    try:
        return function()
    finally:
        BLOCKED_ACCESS_ERRORS.reset(token)
