"""Translate the errors of PostgreSQL's drivers, and of the ORMs that wrap them, to those of `Backend`."""

import psycopg

from actionproof.backends.postgres.triggers import SCHEMA_CHANGE_SQLSTATE
from actionproof.backends.protocol import ConstraintViolationError, ForbiddenStatementError
from actionproof.errors import ToolError

_DATABASE_PACKAGES = ("psycopg", "psycopg2", "asyncpg", "sqlalchemy", "django")
_REJECTED_WRITE_SQLSTATES = ("22", "23", "44", "P0001")  # bad data, constraint, CHECK OPTION, and RAISE EXCEPTION


def translate_error(error: BaseException) -> Exception | None:
    """Return the store-neutral error for one that escaped a function, or None if it has no equivalent."""
    cause: BaseException | None = error
    while cause and (package := type(cause).__module__.partition(".")[0]) in _DATABASE_PACKAGES:
        if package == "sqlalchemy" and type(cause).__name__ == "NoResultFound":
            return ToolError("not found")
        sqlstate = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
        message = str(cause).partition("\n")[0]  # the details can quote masked columns
        if sqlstate == SCHEMA_CHANGE_SQLSTATE:
            return ForbiddenStatementError(f"it changes the schema: {message}")
        is_rejected_write = sqlstate.startswith(_REJECTED_WRITE_SQLSTATES) or isinstance(cause, psycopg.DataError)
        if is_rejected_write and package != "sqlalchemy":
            return ConstraintViolationError(message)
        cause = cause.__cause__
    return None
