"""The `Backend` for PostgreSQL.

Clients really commit, so that any process can use the copy. Triggers log the changed rows, and a restore writes back
only the rows that differ, so neither depends on the size of the database.
"""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from actionproof.backends.driver_guard import BLOCKED_ACCESS_ERRORS
from actionproof.backends.postgres.address import parse_address
from actionproof.backends.postgres.connection import Connection
from actionproof.backends.postgres.database_copy import DatabaseCopy
from actionproof.backends.postgres.errors import translate_error
from actionproof.backends.postgres.schema import PostgresTable
from actionproof.backends.postgres.source import parse_source
from actionproof.backends.postgres.storage import RowStorage
from actionproof.backends.protocol import ConstraintViolationError, Transition
from actionproof.backends.state import StateDiff, apply_edits
from actionproof.errors import DomainError
from actionproof.runtime.watchdog import WATCHDOG, LimitExceededError

_LOCK_POLL_SECONDS = 1


class PostgresBackend:
    """Implements `SharedBackend`, which documents its methods. Each process makes its own copy, on first use.

    Args:
        source: A connection string, or the path of a pg_dump file.
        scratch_url: Connects as a superuser to the server for the copy. None starts a private cluster.

    Raises:
        DomainError: `source` or `scratch_url` is malformed. Every method raises it if the copy cannot be made.
    """

    is_deterministic = False  # the clock is not fixed, and random() is not seeded
    is_lazy = True
    random_call_count = 0

    def __init__(self, source: str, scratch_url: str | None) -> None:
        self._source = parse_source(source)
        self._scratch_address = None if scratch_url is None else parse_address("scratch_url=", scratch_url)
        self._lock = threading.RLock()
        self._copy: DatabaseCopy | None = None
        self._running_storage: RowStorage | None = None
        self._is_closed = False

    def get_schema(self) -> Sequence[PostgresTable]:
        """See `Backend.get_schema`."""
        return self._get_copy().schema.tables

    def get_placeholders(self) -> Mapping[str, str]:
        """See `SharedBackend.get_placeholders`. `database_url` contains the random password of the copy."""
        return {"database_url": self._get_copy().engine_pool.share_url()}

    def execute_function[T](
        self,
        diff: StateDiff,
        function: Callable[[Connection], T],
        seed: str = "",
        name: str = "",
        timeout_seconds: float = math.inf,
    ) -> Transition[T]:
        """See `SharedBackend`. The function receives a psycopg connection."""
        return self._execute_call(diff, function, name, timeout_seconds)

    def read_loaded_state[T](
        self, function: Callable[[Connection], T], seed: str, name: str, timeout_seconds: float
    ) -> Transition[T]:
        """See `protocol.read_loaded_state`. The connection is to the template, whose rows no restore has moved."""
        return self._execute_call({}, function, name, timeout_seconds, template_seed=seed)

    @contextmanager
    def hide_contents(self) -> Iterator[None]:
        """See `SharedBackend.hide_contents`."""
        copy = self._get_copy()
        with self._lock, copy.get_storage().hide_schemas():
            yield

    def can_restore(self, diff: StateDiff) -> bool:
        """See `Backend.can_restore`. It also checks foreign keys."""
        copy = self._get_copy()
        with self._lock:
            storage = copy.get_storage()
            try:
                storage.restore_state(diff, copy.engine_pool.is_url_shared)
            except ConstraintViolationError:
                return False
            return not storage.has_deferred_violation()

    def get_fingerprint(self) -> str:
        """See `Backend.get_fingerprint`. It covers the schema, the rows, the sequences and the database's settings."""
        return self._get_copy().fingerprint

    def close(self) -> None:
        """See `Backend.close`."""
        self._is_closed = True
        if self._copy:
            self._copy.close()

    def _get_copy(self) -> DatabaseCopy:
        if self._is_closed:
            raise DomainError("the database is closed")
        if self._copy and self._copy.process_id == os.getpid():
            return self._copy
        with self._lock:
            if self._copy is None or self._copy.process_id != os.getpid():
                parent_schema = self._copy.schema if self._copy else None  # set in a forked child
                self._copy = DatabaseCopy(self._source, self._scratch_address, parent_schema)
                weakref.finalize(self, self._copy.close)  # also runs at exit
            return self._copy

    def _execute_call[T](
        self,
        diff: StateDiff,
        function: Callable[[Connection], T],
        name: str,
        timeout_seconds: float,
        template_seed: str | None = None,
    ) -> Transition[T]:
        copy = self._get_copy()
        while not self._lock.acquire(True, _LOCK_POLL_SECONDS):
            if problem := WATCHDOG.find_unstoppable_call(self._cancel_queries):
                raise LimitExceededError(f"cannot start, because {problem}")
        try:
            storage = self._running_storage = copy.get_storage()
            storage.restore_state(diff, copy.engine_pool.is_url_shared)
            db = copy.get_connection(is_template=template_seed is not None)
            if template_seed is not None:
                db.seed_random(template_seed)
            storage.is_log_pending = template_seed is None
            try:
                result = self._run_guarded(lambda: db.run_function(function), name, timeout_seconds)
            except BaseException as error:
                if not db.is_reusable:
                    db.disconnect()  # ends its transaction
                with suppress(DomainError):
                    storage.capture_edits()  # so that the next restore undoes them
                if translated_error := translate_error(error):
                    raise translated_error.with_traceback(error.__traceback__) from error
                raise
            can_write = template_seed is None or copy.engine_pool.is_url_shared
            edits = storage.capture_edits() if can_write else ()
            return Transition(result, edits, apply_edits(diff, edits) if edits else diff)
        finally:
            self._lock.release()

    def _run_guarded[T](self, function: Callable[[], T], name: str, timeout_seconds: float) -> T:
        blocked_access_errors: list[DomainError] = []
        guard_token = BLOCKED_ACCESS_ERRORS.set(blocked_access_errors)
        try:
            return WATCHDOG.run_with_limits(name, function, timeout_seconds, self._cancel_queries)
        finally:
            BLOCKED_ACCESS_ERRORS.reset(guard_token)
            if blocked_access_errors:  # raised even if the function caught it
                raise blocked_access_errors[0]

    def _cancel_queries(self) -> None:
        if self._running_storage:
            self._running_storage.cancel_queries()
