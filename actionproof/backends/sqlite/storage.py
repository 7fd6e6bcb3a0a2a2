"""Read and write single rows by key, bypassing the user's triggers and foreign keys."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from actionproof.backends.schema import Row, Table
from actionproof.backends.sqlite.connection import UnguardedCursor
from actionproof.backends.sqlite.table import FullTextIndex, SQLiteTable, quote_identifier
from actionproof.backends.state import RowEdit, StateDiff
from actionproof.errors import DomainError

_SIDE_EFFECT_OPTIONS = (sqlite3.SQLITE_DBCONFIG_ENABLE_FKEY, sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER)


class _DistinctFloat(float):
    """A float that does not equal the same integer. 25 and 25.0 get the same grade, but differ in a reply."""

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __ne__(self, other: object) -> bool:
        return repr(self) != repr(other)

    __hash__ = float.__hash__


def mark_floats(row: Row) -> Row:
    """Return a row of a table with an untyped column, in a form in which 25.0 does not equal 25."""
    if float not in map(type, row):
        return row
    return tuple([_DistinctFloat(value) if type(value) is float else value for value in row])


class _Statements(NamedTuple):
    """The SQL for one row of a table. `key_condition` takes the parameters of `_bind_key`."""

    key_condition: str
    select: str
    insert: str
    delete: str


class RowStorage:
    """Direct access to the rows of `tables` in `db`."""

    def __init__(self, db: sqlite3.Connection, tables: Sequence[SQLiteTable]) -> None:
        self._db = db
        self._cursor = UnguardedCursor(db)
        self._tables = tables  # by position
        self._statements = [_build_statements(table) for table in tables]

        has_sequences = self._cursor.execute("SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'").fetchone()
        self._autoincrement_tables = {
            table
            for table in tables
            if has_sequences and table.id_column is not None and "AUTOINCREMENT" in table.create_sql.upper()
        }
        self._loaded_sequences = self._read_sequences() if self._autoincrement_tables else {}
        self._deferred_references = [
            (table, reference)
            for table in tables
            if "DEFERRED" in table.create_sql.upper()
            for reference in table.references
        ]

    def require_writable(self, table: SQLiteTable) -> None:
        """Compile each kind of write to `table`.

        Raises:
            sqlite3.Error: A write needs a collation, a function or a table that is missing.
        """
        statements = self._statements[table.position]
        key_parameters = _bind_key(table, (None,) * len(table.key_names))
        values = [None] * len(table.writable_columns)
        update = self._format_update(table, table.writable_columns)
        self._cursor.execute(f"EXPLAIN {statements.insert}", [*values, None] if table.has_hidden_key else values)
        self._cursor.execute(f"EXPLAIN {update}", [*values, *key_parameters])
        self._cursor.execute(f"EXPLAIN {statements.delete}", key_parameters).fetchall()

    def read_row(self, table: Table, key: Row) -> Row | None:
        """Return the current row of `table` with `key`, or None if there is none.

        Raises:
            DomainError: The row holds text that is not valid UTF-8.
        """
        select = self._statements[table.position].select
        tool_text_factory = self._db.text_factory  # the running tool may have replaced it
        self._db.text_factory = str
        try:
            row: Row | None = self._cursor.execute(select, _bind_key(table, key)).fetchone()
        except sqlite3.OperationalError as error:
            raise DomainError(f"a row of table {table.name!r} cannot be read: {error}") from error
        finally:
            self._db.text_factory = tool_text_factory
        return mark_floats(row) if row and self._tables[table.position].has_untyped_column else row

    def write_diff(self, diff: StateDiff) -> None:
        """Apply `diff` to the database, which must be in its loaded state.

        Raises:
            sqlite3.IntegrityError: `diff` violates a constraint other than a foreign key.
        """
        if not any(self._tables[table.position].has_side_effects for table, _ in diff):
            with suppress(sqlite3.IntegrityError):  # the order of `diff` can violate a constraint temporarily
                return self._write_rows_in_order(diff)
        for option in _SIDE_EFFECT_OPTIONS:  # slow, because SQLite then recompiles every statement
            self._db.setconfig(option, False)
        try:
            self.replace_rows(diff)
        finally:
            for option in _SIDE_EFFECT_OPTIONS:
                self._db.setconfig(option, True)

    def restore_sequences(self, diff: StateDiff) -> None:
        """Set each AUTOINCREMENT counter from `diff` alone, so that failed inserts leave no gap."""
        if not self._autoincrement_tables:
            return
        sequences = self._loaded_sequences.copy()
        for table, key in diff:
            if table in self._autoincrement_tables:
                sequences[table.name] = max(sequences.get(table.name, 0), key[0])
        if sequences != self._read_sequences():
            self._cursor.execute("DELETE FROM sqlite_sequence")
            self._cursor.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", sequences.items())

    def check_deferred_foreign_keys(self, edits: Sequence[RowEdit]) -> None:
        """Enforce deferred foreign keys. SQLite checks them at COMMIT, which this backend never executes.

        Raises:
            sqlite3.IntegrityError: `edits` leave a child row without its parent.
        """
        for child, (child_columns, parent, parent_columns) in self._deferred_references:
            for (table, _), old_row, new_row, _ in edits:
                for side, row, columns in ((child, new_row, child_columns), (parent, old_row, parent_columns)):
                    if table is not side or row is None:
                        continue
                    if old_row and new_row and all(old_row[index] == new_row[index] for index in columns):
                        continue
                    values = [row[index] for index in columns]
                    has_parent = self._has_row(parent, parent_columns, values)
                    if not has_parent and self._has_row(child, child_columns, values):
                        raise sqlite3.IntegrityError("FOREIGN KEY constraint failed")

    def _write_rows_in_order(self, diff: StateDiff) -> None:
        for (table, key), (loaded_row, current_row, _) in diff.items():
            if loaded_row and current_row:
                self._update_row(table, key, loaded_row, current_row)
            elif current_row:
                self._insert_row(table, key, current_row)
            elif loaded_row:
                self._delete_row(table, key)

    def replace_rows(self, diff: StateDiff) -> None:
        """Delete all rows of `diff` before inserting any, so that unique values cannot conflict."""
        for table, key in diff:
            for index in self._tables[table.position].full_text_indexes:
                self._remove_from_index(index, table, key)
            self._delete_row(table, key)
        for (table, key), (_, current_row, _) in diff.items():
            if current_row is not None:
                self._insert_row(table, key, current_row)
                for index in self._tables[table.position].full_text_indexes:
                    self._add_to_index(index, table, key)

    def _insert_row(self, table: Table, key: Row, row: Row) -> None:
        values = [row[index] for index in self._tables[table.position].writable_columns]
        if table.has_hidden_key:
            values += key
        self._cursor.execute(self._statements[table.position].insert, values)

    def _update_row(self, table: Table, key: Row, old_row: Row, new_row: Row) -> None:
        writable_columns = self._tables[table.position].writable_columns
        changed_columns = [index for index in writable_columns if old_row[index] != new_row[index]]
        values = [new_row[index] for index in changed_columns]
        self._cursor.execute(self._format_update(table, changed_columns), [*values, *_bind_key(table, key)])

    def _delete_row(self, table: Table, key: Row) -> None:
        self._cursor.execute(self._statements[table.position].delete, _bind_key(table, key))

    def _has_row(self, table: Table, columns: tuple[int, ...], values: list[object]) -> bool:
        condition = _format_condition([table.columns[index] for index in columns])
        query = f"SELECT 1 FROM {quote_identifier(table.name)} WHERE {condition} LIMIT 1"
        return bool(self._cursor.execute(query, values).fetchone())

    def _read_sequences(self) -> dict[str, int]:
        return dict(self._cursor.execute("SELECT name, seq FROM sqlite_sequence"))

    def _add_to_index(self, index: FullTextIndex, table: Table, key: Row) -> None:
        name, columns = quote_identifier(index.name), _format_names(index.columns)
        values = f"{quote_identifier(index.rowid_column)}, {columns}"
        sql = f"INSERT INTO {name} (rowid, {columns}) SELECT {values} {self._format_row_source(table)}"
        self._cursor.execute(sql, _bind_key(table, key))

    def _remove_from_index(self, index: FullTextIndex, table: Table, key: Row) -> None:
        name, columns = quote_identifier(index.name), _format_names(index.columns)
        row_source = self._format_row_source(table)
        if index.is_fts5:
            values = f"'delete', {quote_identifier(index.rowid_column)}, {columns}"
            sql = f"INSERT INTO {name} ({name}, rowid, {columns}) SELECT {values} {row_source}"
        else:
            sql = f"DELETE FROM {name} WHERE rowid = (SELECT rowid {row_source})"
        self._cursor.execute(sql, _bind_key(table, key))

    def _format_row_source(self, table: Table) -> str:
        return f"FROM {quote_identifier(table.name)} WHERE {self._statements[table.position].key_condition}"

    def _format_update(self, table: Table, columns: list[int]) -> str:
        assignments = ", ".join([f"{quote_identifier(table.columns[index])} = ?" for index in columns])
        key_condition = self._statements[table.position].key_condition
        return f"UPDATE OR ABORT {quote_identifier(table.name)} SET {assignments} WHERE {key_condition}"


def _build_statements(table: SQLiteTable) -> _Statements:
    name = quote_identifier(table.name)
    key_condition = _format_condition(table.key_names)
    if not table.has_integer_key:  # a NOCASE key must not match another letter case
        key_condition += " AND " + _format_condition(table.key_names, " COLLATE BINARY")
    inserted_names = [table.columns[index] for index in table.writable_columns]
    if table.has_hidden_key:
        inserted_names += table.key_names
    placeholders = ", ".join("?" * len(inserted_names))
    return _Statements(
        key_condition=key_condition,
        select=f"SELECT {_format_names(table.columns)} FROM {name} WHERE {key_condition}",
        insert=f"INSERT OR ABORT INTO {name} ({_format_names(inserted_names)}) VALUES ({placeholders})",
        delete=f"DELETE FROM {name} WHERE {key_condition}",
    )


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_identifier, names))


def _format_condition(names: Iterable[str], collation: str = "") -> str:
    return " AND ".join(f"{quote_identifier(name)} = ?{collation}" for name in names)


def _bind_key(table: Table, key: Row) -> Row:
    """Return the parameters of a key condition. They are repeated, because Python 3.12.1 warns about `?1`."""
    return key if table.has_integer_key else key * 2
