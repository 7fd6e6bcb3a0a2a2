"""A log of row changes inside a SQLite file, which persistent triggers fill for the connections of every process.

The log is transactional, so it omits writes that were rolled back. It is hidden from table lists in two ways: its name
has the reserved prefix `sqlite_`, and its `type` in `sqlite_schema` is in upper case, which SQLite accepts but
`WHERE type = 'table'` does not match.
"""

import sqlite3
from collections.abc import Sequence
from enum import IntEnum

from actionproof.backends.sqlite.capture import Snapshot
from actionproof.backends.sqlite.connection import UnguardedCursor
from actionproof.backends.sqlite.storage import mark_floats
from actionproof.backends.sqlite.table import SQLiteTable, quote_identifier, translate_table_errors
from actionproof.backends.sqlite.triggers import iterate_conflict_conditions
from actionproof.backends.state import KeyOrigin, RowKey

LOG_TABLE = "sqlite_actionproof_log"


class _Event(IntEnum):
    ROW_PRESENT = 0  # a row may be about to change; the entry has its key and its values
    ROW_ABSENT = 1  # an update is about to move a row to this unused key
    EXPLICIT_KEY = 2  # an insert has supplied this key
    INSERTED = 3


def install_change_log(db: sqlite3.Connection, tables: Sequence[SQLiteTable]) -> None:
    """Create the log, and the triggers of `tables`, in the database of `db`.

    Raises:
        DomainError: A table cannot have triggers.
    """
    cursor = UnguardedCursor(db)
    value_count = max(len(table.key_names) + len(table.columns) for table in tables)
    cursor.execute("PRAGMA writable_schema = ON")  # permits reserved names
    cursor.execute(f"CREATE TABLE {LOG_TABLE} (event, position, {_format_value_columns(value_count)})")
    for table in tables:
        with translate_table_errors(table.name):
            for event, body in _build_trigger_bodies(db, table).items():
                name = quote_identifier(f"{LOG_TABLE} {table.position} {event}")
                target = quote_identifier(table.trigger_target)
                cursor.execute(f"CREATE TRIGGER {name} {event} ON {target} BEGIN {body} END")
    cursor.execute("UPDATE sqlite_schema SET type = upper(type) WHERE name GLOB ?", [f"{LOG_TABLE}*"])
    cursor.execute("PRAGMA writable_schema = RESET")


def drain_change_log(db: sqlite3.Connection, tables: Sequence[SQLiteTable]) -> list[Snapshot]:
    """Empty the log, and return the snapshot that preceded each write in it."""
    cursor = UnguardedCursor(db)
    entries = cursor.execute(f"SELECT * FROM {LOG_TABLE} ORDER BY rowid").fetchall()
    if entries:
        cursor.execute(f"DELETE FROM {LOG_TABLE}")

    snapshots: list[Snapshot] = []
    explicit_keys: set[RowKey] = set()
    for event, position, *values in entries:
        table = tables[position]
        key_length = len(table.key_names)
        row_key = (table, tuple(values[:key_length]))
        if event == _Event.ROW_PRESENT:
            row = tuple(values[key_length : key_length + len(table.columns)])
            snapshots.append((row_key, mark_floats(row) if table.has_untyped_column else row, KeyOrigin.EXISTING))
        elif event == _Event.ROW_ABSENT:
            snapshots.append((row_key, None, KeyOrigin.EXISTING))
        elif event == _Event.EXPLICIT_KEY:
            explicit_keys.add(row_key)
        else:
            snapshots.append((row_key, None, KeyOrigin.EXPLICIT if row_key in explicit_keys else KeyOrigin.GENERATED))
            explicit_keys.discard(row_key)
    return snapshots


def _build_trigger_bodies(db: sqlite3.Connection, table: SQLiteTable) -> dict[str, str]:
    """Return the SQL of each trigger, by its event. They report the same rows as those of `triggers.py`."""
    target = quote_identifier(table.trigger_target)
    alias = "t" if table.trigger_target.lower() in ("new", "old") else target
    key_columns = [quote_identifier(name) for name in table.key_names]
    stored_columns = [quote_identifier(name) for name in _get_stored_column_names(db, table)]

    def format_entry(event: _Event, row: str, columns: list[str], clauses: str = "") -> str:
        values = ", ".join(f"{row}.{column}" for column in columns)
        log_columns = f"event, position, {_format_value_columns(len(columns))}"
        return f"INSERT INTO {LOG_TABLE} ({log_columns}) SELECT {event.value}, {table.position}, {values} {clauses};"

    def format_snapshot(condition: str) -> str:
        clauses = f"FROM {target} AS {alias} WHERE {condition}"
        return format_entry(_Event.ROW_PRESENT, alias, key_columns + stored_columns, clauses)

    def format_key_match(row: str) -> str:
        equalities = [f"{alias}.{column} = {row}.{column}" for column in key_columns]
        return " AND ".join(f"{equality} AND {equality} COLLATE BINARY" for equality in equalities)

    conflicts = "".join(map(format_snapshot, iterate_conflict_conditions(db, table)))
    # In a BEFORE INSERT trigger, a rowid that SQLite has yet to generate reads as -1.
    has_explicit_key = f"NEW.{key_columns[0]} != -1" if table.has_integer_key else "1"
    explicit_key = format_entry(_Event.EXPLICIT_KEY, "NEW", key_columns, f"WHERE {has_explicit_key}")
    key_changed = " OR ".join(f"NEW.{column} IS NOT OLD.{column} COLLATE BINARY" for column in key_columns)
    key_unused = f"NOT EXISTS (SELECT 1 FROM {target} AS {alias} WHERE {format_key_match('NEW')})"
    old_row = format_snapshot(format_key_match("OLD"))
    row_at_new_key = format_snapshot(f"({key_changed}) AND {format_key_match('NEW')}")
    unused_new_key = format_entry(_Event.ROW_ABSENT, "NEW", key_columns, f"WHERE ({key_changed}) AND {key_unused}")
    return {
        "BEFORE INSERT": conflicts + format_snapshot(format_key_match("NEW")) + explicit_key,
        "AFTER INSERT": format_entry(_Event.INSERTED, "NEW", key_columns),
        "BEFORE UPDATE": conflicts + old_row + row_at_new_key + unused_new_key,
        "BEFORE DELETE": old_row,
    }


def _get_stored_column_names(db: sqlite3.Connection, table: SQLiteTable) -> list[str]:
    """Return the columns of `table.trigger_target` that hold `table.columns`."""
    if table.trigger_target == table.name:
        return table.columns
    rows = UnguardedCursor(db).execute("SELECT name FROM pragma_table_info(?)", [table.trigger_target]).fetchall()
    return [name for (name,) in rows[1 : 1 + len(table.columns)]]  # a content table starts with the rowid


def _format_value_columns(value_count: int) -> str:
    return ", ".join(f"v{index}" for index in range(value_count))
