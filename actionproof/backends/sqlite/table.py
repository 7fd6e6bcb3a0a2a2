"""What the SQLite backend knows about a table, in addition to the store-neutral `Table`."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from actionproof.backends.schema import Table
from actionproof.backends.sqlite.functions import call_builtin_function
from actionproof.errors import DomainError

_JSONB_CONTAINER_TYPES = (11, 12)  # array and object, in the low four bits of the first byte
_JSONB_STRICT_VALIDATION = 8  # a flag of json_valid()
_SUPPORTS_JSONB = sqlite3.sqlite_version_info >= (3, 45)


class FullTextIndex(NamedTuple):
    """An external-content full-text table, which indexes the rows of another table."""

    name: str
    columns: list[str]
    rowid_column: str
    is_fts5: bool


@dataclass(eq=False, slots=True, kw_only=True)
class SQLiteTable(Table):
    """A SQLite table. Its integer key is the rowid.

    Attributes:
        key_names: The columns that identify a row: the rowid, or the primary key of a WITHOUT ROWID table.
        writable_columns: The indices of all columns except generated ones.
        trigger_target: The table that gets the capture triggers: this one, or a full-text table's content table.
        create_sql: The CREATE statement.
        has_untyped_column: Whether some column has no affinity, and so stores 25 and 25.0 as different values.
        has_side_effects: Whether a write can cause others, through a trigger, a cascade or a full-text index.
        full_text_indexes: The full-text tables that index this table's rows.
    """

    key_names: list[str]
    writable_columns: list[int]
    trigger_target: str
    create_sql: str
    has_untyped_column: bool
    has_side_effects: bool = False
    full_text_indexes: list[FullTextIndex] = field(default_factory=list)

    def get_column_index(self, name: str) -> int:
        """Return the index of the column `name`, ignoring case. Raise `ValueError` if there is none."""
        return [column.lower() for column in self.columns].index(name.lower())

    def decode_binary_json(self, value: bytes) -> str | None:
        """See `Table.decode_binary_json`. SQLite's binary format is JSONB."""
        if not _SUPPORTS_JSONB or not value or value[0] & 0x0F not in _JSONB_CONTAINER_TYPES:
            return None
        if not call_builtin_function("json_valid", value, _JSONB_STRICT_VALIDATION):
            return None
        return str(call_builtin_function("json", value))


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def translate_table_errors(table_name: str) -> Iterator[None]:
    """Convert a `sqlite3.Error` in the block to a `DomainError` that names `table_name`."""
    try:
        yield
    except sqlite3.Error as error:
        raise DomainError(f"table {table_name!r} cannot be used: {error}") from error
