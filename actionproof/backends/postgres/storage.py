"""Move the working database between states by row writes, and read what its clients have committed."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn, cast

import psycopg
from psycopg import sql

from actionproof.backends.postgres import statements, triggers
from actionproof.backends.postgres.address import Address, connect_to_server
from actionproof.backends.postgres.capture import LogEntry, compute_edits
from actionproof.backends.postgres.connection import execute_script
from actionproof.backends.postgres.schema import IS_USER_SCHEMA, PostgresTable, Schema
from actionproof.backends.postgres.sequences import SequenceTracker
from actionproof.backends.postgres.values import format_record
from actionproof.backends.protocol import ConstraintViolationError, LateWriteError, OpenTransactionError
from actionproof.backends.schema import Row, Table
from actionproof.backends.state import RowEdit, StateDiff, apply_edits
from actionproof.errors import DomainError

LOCK_TIMEOUT_SECONDS = 3.0

_VACUUM_INTERVAL_ROW_COUNT = 1000
_SESSION_SETTINGS = [
    *triggers.TEXT_FORMAT_SETTINGS,
    "SET session_replication_role = replica",  # disables triggers, rules and foreign keys
    "SET client_encoding = 'UTF8'",
    "SET default_transaction_isolation = 'read committed'",
    "SET plan_cache_mode = force_generic_plan",
    "SET jit = off",
    "SET synchronous_commit = off",
    "SET statement_timeout = 0",
    "SET idle_session_timeout = 0",
]
_OTHER_SESSIONS = (
    "pg_stat_activity WHERE datname IN (current_database(), current_database() || '_loaded') "
    "AND pid != pg_backend_pid() AND backend_type = 'client backend'"
)
_TERMINATE_WRITERS_QUERY = f"""
    SELECT pid, application_name, left(query, 200), pg_terminate_backend(pid, 5000) FROM {_OTHER_SESSIONS}
    AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'relation' AND granted AND mode != 'AccessShareLock')"""


class RowStorage:
    """A superuser's session on a working database that is in the loaded state.

    Attributes:
        diff: The state of the database, apart from the log's entries. None if an interruption made it unknown.
        is_log_pending: Whether a call has started and its edits are not captured yet.
    """

    def __init__(self, address: Address, schema: Schema) -> None:
        self._connection = connect_to_server("the scratch database", address)
        self._connection.execute("; ".join([*_SESSION_SETTINGS, f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'"]))
        self._connection.prepare_threshold = None  # psycopg would deallocate all prepared statements after DDL
        self._connection.execute(f"PREPARE drain_log AS SELECT * FROM {triggers.DRAIN_LOG_FUNCTION}()")
        self._connection.execute(f"PREPARE require_empty_log AS SELECT {triggers.REQUIRE_EMPTY_LOG_FUNCTION}()")
        self._cursor = self._connection.cursor()
        self._schema = schema
        self._sequence_names = [sql.quote(sequence.sql_name, self._connection) for sequence in schema.sequences]
        self._statement_names: dict[tuple[object, ...], str] = {}
        self._written_tables: set[PostgresTable] = set()
        self._written_row_count = 0
        self.is_log_pending = False
        _, self._next_values = self._drain_log()
        self._sequences = SequenceTracker(schema, self._next_values)
        self.diff: StateDiff | None = {}

    def restore_state(self, diff: StateDiff, has_other_clients: bool) -> None:
        """Bring the database to the state `diff`, in one transaction.

        Args:
            diff: The target state.
            has_other_clients: Whether a write between calls is possible, so that the log must be checked.

        Raises:
            ConstraintViolationError: `diff` violates a unique, check or exclusion constraint.
            LateWriteError: A client wrote since the last capture.
            OpenTransactionError: A client has a transaction that blocks the restore.
        """
        if self.is_log_pending:  # the previous call was interrupted
            self.capture_edits()
        if self._written_row_count > _VACUUM_INTERVAL_ROW_COUNT:
            self._vacuum_tables()
        next_values = self._sequences.compute_next_values(diff)
        row_writes = self._build_row_writes(diff)
        sequence_writes = [
            f"SELECT setval({name}, {value}, false)"
            for name, value, current_value in zip(self._sequence_names, next_values, self._next_values, strict=True)
            if value != current_value
        ]
        log_checks = ["EXECUTE require_empty_log"] if has_other_clients else []
        try:
            with self._change_state():
                if script := ";".join(log_checks + row_writes + sequence_writes):
                    execute_script(self._connection, script)
                self.diff, self._next_values = diff, next_values
        except (psycopg.IntegrityError, psycopg.DataError) as error:
            raise ConstraintViolationError(error.diag.message_primary) from error
        except psycopg.Error as error:
            if error.sqlstate == triggers.LATE_WRITE_SQLSTATE:
                self._reject_late_write()
            raise

    def capture_edits(self) -> tuple[RowEdit, ...]:
        """Return the edits that clients have committed since the last restore, and update `diff` with them.

        Raises:
            OpenTransactionError: A client has written in a transaction that stays open.
        """
        try:
            return self._apply_log()
        except OpenTransactionError:
            self._apply_log()  # what the call did commit must not count as a write between calls
            raise

    def has_deferred_violation(self) -> bool:
        """Return whether a changed row violates a foreign key or a deferrable unique constraint."""
        assert self.diff is not None
        queries = []
        for (table, _), (loaded_row, current_row, _) in self.diff.items():
            table = cast(PostgresTable, table)
            if current_row:
                queries += [
                    self._bind_row(table, current_row, statements.build_orphan_query, table, reference, False)
                    for reference in table.references
                ]
                queries += [
                    self._bind_row(table, current_row, statements.build_duplicate_query, table, columns)
                    for columns in table.deferrable_keys
                ]
            if loaded_row:
                queries += [
                    self._bind_row(table, loaded_row, statements.build_orphan_query, child, reference, True)
                    for child in self._schema.tables
                    for reference in child.references
                    if reference.parent is table
                ]
        return any(self._cursor.execute(query.encode()).rowcount for query in queries)

    @contextmanager
    def hide_schemas(self) -> Iterator[None]:
        """Rename every schema in the block, so that no client finds a table, a view or a function."""
        names = [name for (name,) in self._cursor.execute(f"SELECT nspname FROM pg_namespace WHERE {IS_USER_SCHEMA}")]
        name_pairs = [(name, f"actionproof_hidden_{index}") for index, name in enumerate(names)]
        diff, self.diff = self.diff, None  # stays unknown unless the names are restored
        self._rename_schemas(name_pairs)
        try:
            yield
        finally:
            self._rename_schemas([(hidden_name, name) for name, hidden_name in name_pairs])
            self.diff = diff

    def cancel_queries(self) -> None:
        """Cancel the running query of every client. Any thread may call this."""
        with suppress(psycopg.Error):
            self._connection.execute(f"SELECT pg_cancel_backend(pid) FROM {_OTHER_SESSIONS} AND state = 'active'")

    def close(self) -> None:
        """Close the session."""
        self._connection.close()

    @contextmanager
    def _change_state(self) -> Iterator[None]:
        """Leave `diff` unknown if the block is interrupted, since its transaction may or may not have committed."""
        diff, self.diff = self.diff, None
        try:
            yield
        except psycopg.Error as error:
            if self._connection.broken or error.sqlstate is None:
                raise DomainError(f"lost the connection to the scratch database: {error}") from error
            self.diff = diff  # the server rolled the transaction back
            if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
                self._reject_open_transactions()
            raise

    def _apply_log(self) -> tuple[RowEdit, ...]:
        assert self.diff is not None
        diff = self.diff
        with self._change_state():
            entries, next_values = self._drain_log()
            edits: tuple[RowEdit, ...] = ()
            if entries:
                has_generated_id = partial(self._sequences.has_generated_id, self._next_values, next_values)
                edits = compute_edits(entries, self._schema.relations, diff, has_generated_id)
                self._sequences.record_values(edits, next_values)
                self._written_row_count += len(entries)
            self.diff, self._next_values = apply_edits(diff, edits) if edits else diff, next_values
            self.is_log_pending = False
        return edits

    def _drain_log(self) -> tuple[list[LogEntry], list[int]]:
        """Empty the log, and return its entries and the next value of each sequence."""
        result = execute_script(self._connection, "EXECUTE drain_log")
        entries, next_values = (json.loads(bytes(result.get_value(0, index) or b"[]")) for index in range(2))
        return [LogEntry(*entry) for entry in entries], next_values

    def _build_row_writes(self, diff: StateDiff) -> list[str]:
        """Return the statements that lead to `diff`. Deletes come first, so that no unique value is held twice."""
        assert self.diff is not None
        if diff is self.diff:
            return []
        deletes, inserts = [], []
        for row_key, row_diff in (self.diff | diff).items():
            table = cast(PostgresTable, row_key[0])
            stored_row = self.diff[row_key].current_row if row_key in self.diff else row_diff.loaded_row
            target_row = row_diff.current_row if row_key in diff else row_diff.loaded_row
            if stored_row == target_row:
                continue
            self._written_tables.add(table)
            if stored_row:
                deletes.append(self._bind_row(table, stored_row, statements.build_delete, table))
            if target_row:
                inserts.append(self._bind_row(table, target_row, statements.build_insert, table))
        self._written_row_count += len(deletes)
        return deletes + inserts

    def _bind_row(self, table: Table, row: Row, build_statement: Callable[..., str], *arguments: Any) -> str:
        """Return the SQL that executes `build_statement(*arguments)` for `row`. It is prepared on first use."""
        cache_key = (build_statement, *arguments)
        if cache_key not in self._statement_names:
            name, row_type = f"statement_{len(self._statement_names)}", cast(PostgresTable, table).sql_name
            try:
                self._cursor.execute(f"PREPARE {name} ({row_type}) AS {build_statement(*arguments)}".encode())
            except psycopg.errors.LockNotAvailable:
                self._reject_open_transactions()
            self._statement_names[cache_key] = name
        literal = format_record(row).replace("\\", "\\\\").replace("'", "''")
        return f"EXECUTE {self._statement_names[cache_key]} (E'{literal}')"

    def _rename_schemas(self, name_pairs: list[tuple[str, str]]) -> None:
        template = sql.SQL("ALTER SCHEMA {} RENAME TO {}")
        self._cursor.execute(sql.SQL(";").join(template.format(*map(sql.Identifier, pair)) for pair in name_pairs))

    def _vacuum_tables(self) -> None:
        """Remove dead rows, which a sweep creates much faster than autovacuum removes them."""
        names = ", ".join([triggers.LOG_TABLE, *(table.sql_name for table in self._written_tables)])
        self._cursor.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {names}".encode())
        self._written_tables.clear()
        self._written_row_count = 0

    def _reject_late_write(self) -> NoReturn:
        """Raise `LateWriteError` for the writes in the log, which the next restore undoes."""
        table_names = ", ".join(sorted({edit.table.name for edit in self.capture_edits()})) or "a table"
        raise LateWriteError(
            f"a write to {table_names} was committed between calls, after the previous reply; "
            "a tool must commit before it replies, and background jobs must be off"
        ) from None

    def _reject_open_transactions(self) -> NoReturn:
        """Raise `OpenTransactionError` for the sessions with write locks, and terminate them so later calls work."""
        sessions = "; ".join(
            f"session {process_id} ({application_name or 'no application_name'}), whose last query was {query!r}"
            for process_id, application_name, query, _ in self._cursor.execute(_TERMINATE_WRITERS_QUERY).fetchall()
        )
        raise OpenTransactionError(
            f"an open transaction blocked the database for {LOCK_TIMEOUT_SECONDS:g} s after a reply: "
            f"{sessions or 'its session has ended'}; a tool must commit or roll back before it replies"
        ) from None
