"""The `db` that tools receive on PostgreSQL: a psycopg connection that is reset after each call."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from actionproof.backends.postgres.engine_pool import EnginePool

if TYPE_CHECKING:
    from sqlalchemy import Engine

_RESET_SESSION_SQL = "CLOSE ALL; RESET ALL; DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()"


@Sequence.register
class Row:
    """A result row that is read by index or by column name, and that `dict()` accepts, like `sqlite3.Row`."""

    __slots__ = ("_indices", "_values")

    def __init__(self, indices: dict[str, int], values: Sequence[Any]) -> None:
        self._indices = indices
        self._values = tuple(values)

    def keys(self) -> list[str]:
        """Return the column names."""
        return list(self._indices)

    def __getitem__(self, key: int | slice | str) -> Any:
        if isinstance(key, str):  # PostgreSQL folds unquoted names to lower case
            return self._values[self._indices[key if key in self._indices else key.lower()]]
        return self._values[key]

    def __iter__(self) -> Any:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Row) else other)

    def __hash__(self) -> int:
        return hash(self._values)

    def __repr__(self) -> str:
        return f"Row({dict(self)})"


def make_row_factory(cursor: psycopg.Cursor[Any]) -> Callable[[Sequence[Any]], Row]:
    """The psycopg row factory for `Row`."""
    indices: dict[str, int] = {}
    if result := cursor.pgresult:
        for index in range(result.nfields):
            indices.setdefault((result.fname(index) or b"").decode(), index)
    return lambda values: Row(indices, values)


def execute_script(connection: psycopg.Connection[Any], script: str) -> PGresult:
    """Run `script` through libpq directly, at a fraction of a cursor's cost, and return its last result.

    Raises:
        psycopg.Error: A statement failed.
    """
    result = connection.pgconn.exec_(script.encode())
    if result.status == ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)
    return result


class Connection(psycopg.Connection[Any]):
    """A connection whose open transaction is committed when the tool returns, and rolled back if it raises."""

    engine_pool: EnginePool
    _is_used = False

    @property
    def url(self) -> str:
        """The URL of the domain's copy, for clients that connect by themselves."""
        return self.engine_pool.share_url()

    def get_engine(self) -> "Engine":
        """Return the result of `ap.engine`."""
        return self.engine_pool.get_engine()

    def run_function[T](self, function: Callable[[Self], T]) -> T:
        """Return `function(self)`, and then end its transaction and undo its changes to the session."""
        self.row_factory = make_row_factory
        try:
            result = function(self)
            self._end_session("COMMIT")
            return result
        except BaseException:
            with suppress(psycopg.Error):
                self._end_session("ROLLBACK")
            raise
        finally:
            self.engine_pool.end_call()

    def seed_random(self, seed: str) -> None:
        """Seed the session's `random()`."""
        execute_script(self, f"SELECT setseed({zlib.crc32(seed.encode()) / 2**32})")

    @property
    def is_reusable(self) -> bool:
        """Whether the last call left the connection open and reset."""
        return not self._is_used and self.pgconn.transaction_status == TransactionStatus.IDLE

    def wait(self, *arguments: Any, **options: Any) -> Any:
        """Run one exchange with the server, as all of psycopg's operations do, and note that the session was used."""
        self._is_used = True
        return super().wait(*arguments, **options)

    def close(self) -> None:
        """Do nothing, because all episodes of the domain share this connection."""

    def disconnect(self) -> None:
        """Close the connection."""
        super().close()

    def _end_session(self, command: str) -> None:
        if not self._is_used and not self.autocommit:
            return
        is_idle = self.pgconn.transaction_status == TransactionStatus.IDLE
        execute_script(self, _RESET_SESSION_SQL if is_idle else f"{command}; {_RESET_SESSION_SQL}")
        if self.autocommit:
            self.autocommit = False
        self._is_used = False
