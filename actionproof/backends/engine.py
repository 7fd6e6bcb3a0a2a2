"""`ap.engine(db)`: SQLAlchemy on an episode's database, whichever backend holds it."""

from typing import TYPE_CHECKING, Any

from actionproof.backends.sqlite import orm

if TYPE_CHECKING:
    from sqlalchemy import Engine


def engine(db: Any) -> "Engine":
    """Return a SQLAlchemy engine on an episode's database.

    Args:
        db: The `db` parameter of a tool or a task.

    Returns:
        The same engine for every call on one domain. Use it only while a tool or a task runs.

    Raises:
        DomainError: `db` is any other object.
        MissingExtraError: SQLAlchemy is not installed.
    """
    # An isinstance() test would import psycopg, which is optional.
    if type(db).__module__ == "actionproof.backends.postgres.connection":
        postgres_engine: Engine = db.get_engine()
        return postgres_engine
    return orm.engine(db)
