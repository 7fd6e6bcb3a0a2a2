"""`ap.engine(db)` on PostgreSQL: an ordinary engine, whose transactions end with each call."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psycopg

from actionproof.errors import make_missing_extra_error

if TYPE_CHECKING:
    from sqlalchemy import Engine


class EnginePool:
    """The engine of one copy, which is created on first use, and its connections.

    Attributes:
        is_url_shared: Whether any client other than `db` can know the URL.
        database_name: The database of the current call: the working database, or the template for a task.
    """

    def __init__(self, url: str, working_database_name: str) -> None:
        self._url = url
        self.is_url_shared = False
        self.database_name = self._working_database_name = working_database_name
        self._engine: Engine | None = None
        self._connections: list[psycopg.Connection[Any]] = []

    def share_url(self) -> str:
        """Return the URL of the working database, and expect other clients from now on."""
        self.is_url_shared = True
        return self._url

    def get_engine(self) -> "Engine":
        """Return the engine. Raise `MissingExtraError` if SQLAlchemy is not installed."""
        if self._engine is None:
            try:
                from sqlalchemy import create_engine, event
            except ImportError as error:
                raise make_missing_extra_error("ap.engine", "sqlalchemy", error) from error
            url = self.share_url().replace("://", "+psycopg://", 1)
            self._engine = create_engine(url, max_overflow=-1, pool_use_lifo=True)
            event.listen(self._engine, "do_connect", self._open_connection)
            event.listen(self._engine, "checkout", self._validate_connection)
        return self._engine

    def end_call(self) -> None:
        """Roll back the transactions that sessions left open, and keep later calls from reading the template."""
        for connection in self._connections:
            with suppress(psycopg.Error):
                connection.rollback()
                if connection.info.dbname != self._working_database_name:
                    connection.close()
        self._connections = [connection for connection in self._connections if not connection.closed]
        self.database_name = self._working_database_name

    def close_connections(self) -> None:
        """Close all connections. The engine opens new ones if it is used again."""
        while self._connections:
            self._connections.pop().close()

    def _open_connection(
        self, _dialect: object, _record: object, _args: object, options: dict[str, Any]
    ) -> psycopg.Connection[Any]:
        options = options | {"dbname": self.database_name}
        self._connections.append(psycopg.connect(**options))
        return self._connections[-1]

    def _validate_connection(self, connection: psycopg.Connection[Any], *_: object) -> None:
        from sqlalchemy.exc import DisconnectionError

        if connection.closed or connection.info.dbname != self.database_name:
            raise DisconnectionError  # makes the pool replace the connection
