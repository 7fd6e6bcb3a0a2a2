"""The description of a table that every backend provides, and that scoring and fault injection rely on."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

type Row = tuple[Any, ...]  # hashable values, in the order of `Table.columns`; None is NULL
type Column = tuple[Table, int]  # a table, and the index of one of its columns


class Reference(NamedTuple):
    """A declared foreign key: `columns` of the child table refer to `parent_columns` of `parent`, by index."""

    columns: tuple[int, ...]
    parent: "Table"
    parent_columns: tuple[int, ...]


@dataclass(eq=False, slots=True, kw_only=True)
class Table:
    """A table, or any other collection of keyed rows. Tables compare by identity.

    Attributes:
        name: The name that records and `ignore=` use.
        position: The index of the table in `Backend.get_schema()`.
        columns: The column names.
        primary_key: The indices of the declared primary key's columns. Empty if the table declares none.
        has_integer_key: Whether the backend identifies each row by one integer that the store can generate.
            Otherwise it identifies a row by the values of `primary_key`.
        id_column: The index of the column that holds that integer, if any column does.
        references: The declared foreign keys.
        has_valid_edit_prefixes: Whether a call's edits can be cut after any edit of this table, without a test for
            violated constraints by `Backend.can_restore`.
        has_unseeded_randomness: Whether a default or a trigger draws numbers that `Backend.random_call_count` omits.
    """

    name: str
    position: int
    columns: list[str]
    primary_key: tuple[int, ...]
    has_integer_key: bool = False
    id_column: int | None = None
    references: list[Reference] = field(default_factory=list)
    has_valid_edit_prefixes: bool = True
    has_unseeded_randomness: bool = False

    @property
    def has_hidden_key(self) -> bool:
        """Whether rows are identified by an integer that no column holds."""
        return self.has_integer_key and self.id_column is None

    def decode_binary_json(self, value: bytes) -> str | None:
        """Return `value` as JSON text if it is an object or an array in the store's binary format, else None."""
        return None


def get_foreign_key(row: Row, columns: tuple[int, ...]) -> Row | None:
    """Return the values of `columns` in a form that is equal for 7, 7.0 and '7', or None if one is NULL."""
    values = [row[index] for index in columns]
    if None in values:
        return None
    return tuple([str(value).removesuffix(".0") if isinstance(value, float) else str(value) for value in values])
