"""The SQL that writes or checks one row. Its parameter `$1` is a record of the row's table."""

from collections.abc import Iterable
from typing import cast

from actionproof.backends.postgres.schema import PostgresTable
from actionproof.backends.schema import Reference


def build_insert(table: PostgresTable) -> str:
    """Return the statement that inserts the row, with its own identity values."""
    names = ", ".join(table.sql_columns[index] for index in table.writable_columns)
    values = _list_columns("($1)", table, table.writable_columns)
    return f"INSERT INTO {table.sql_name} ({names}) OVERRIDING SYSTEM VALUE VALUES ({values})"


def build_delete(table: PostgresTable) -> str:
    """Return the statement that deletes the row or, in a table without a primary key, one row that equals it."""
    if table.primary_key:
        return f"DELETE FROM {table.sql_target} t WHERE {_match_columns(table, table.primary_key)}"
    # Rows are compared as text, because some types have no equality. The integers allow an index scan.
    conditions = [
        f"(t.{name} = ($1).{name} OR t.{name} IS NULL)"
        for name, decoder in zip(table.sql_columns, table.decoders, strict=True)
        if decoder is int
    ]
    stored, expected = (_list_columns(alias, table, table.writable_columns) for alias in ("t", "($1)"))
    conditions.append(f"ROW({stored})::text = ROW({expected})::text")
    match = f"SELECT tableoid, ctid FROM {table.sql_target} t WHERE {' AND '.join(conditions)} LIMIT 1"
    return (
        f"WITH match (table_id, row_id) AS MATERIALIZED ({match}) DELETE FROM {table.sql_target} "
        "WHERE ctid = (SELECT row_id FROM match) AND tableoid = (SELECT table_id FROM match)"
    )


def build_orphan_query(child: PostgresTable, reference: Reference, is_parent_row: bool) -> str:
    """Return the query for a row of `child` that lacks its parent, and has the foreign key value of the row.

    Args:
        child: The table that declares `reference`.
        reference: The foreign key.
        is_parent_row: Whether the parameter is a row of the parent table, and not of `child`.
    """
    parent = cast(PostgresTable, reference.parent)
    foreign_key = _list_columns("t", child, reference.columns)
    parameter_table, columns = (parent, reference.parent_columns) if is_parent_row else (child, reference.columns)
    value = _list_columns("($1)", parameter_table, columns)
    parent_key = _list_columns("p", parent, reference.parent_columns)
    return (
        f"SELECT FROM {child.sql_target} t WHERE ({foreign_key}) = ({value}) "
        f"AND NOT EXISTS (SELECT FROM {parent.sql_target} p WHERE ({parent_key}) = ({value})) LIMIT 1"
    )


def build_duplicate_query(table: PostgresTable, columns: tuple[int, ...]) -> str:
    """Return the query for a second row with the same values in `columns`."""
    return f"SELECT FROM {table.sql_target} t WHERE {_match_columns(table, columns)} OFFSET 1 LIMIT 1"


def _match_columns(table: PostgresTable, columns: tuple[int, ...]) -> str:
    return f"({_list_columns('t', table, columns)}) = ({_list_columns('($1)', table, columns)})"


def _list_columns(alias: str, table: PostgresTable, columns: Iterable[int]) -> str:
    return ", ".join(f"{alias}.{table.sql_columns[index]}" for index in columns)
