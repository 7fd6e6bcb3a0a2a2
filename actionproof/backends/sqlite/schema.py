"""Read the tables of a SQLite database, with their keys, foreign keys and full-text indexes."""

import re
import sqlite3
from typing import NamedTuple

from actionproof.backends.schema import Reference
from actionproof.backends.sqlite.table import FullTextIndex, SQLiteTable, translate_table_errors
from actionproof.errors import DomainError

MAX_KEY_COLUMNS = 100

_FULL_TEXT_MODULES = ("fts3", "fts4", "fts5")
_READ_ONLY_MODULES = ("fts5vocab", "fts4aux")
_ROWID_ALIASES = ("rowid", "_rowid_", "oid")
_SQL_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|("[^"]*"|'[^']*'|`[^`]*`|\[[^\]]*\]|[\w$]+)""", re.S)
_TYPE_WITHOUT_AFFINITY = re.compile(r"^$|BLOB|ANY", re.I)
_TRIGGER_AND_CASCADE_TABLES_QUERY = """
    SELECT tbl_name FROM sqlite_schema WHERE type = 'trigger' UNION
    SELECT key."table" FROM sqlite_schema AS child, pragma_foreign_key_list(child.name) AS key
    WHERE child.type = 'table' AND (key.on_update != 'NO ACTION' OR key.on_delete != 'NO ACTION')"""


class _ColumnInfo(NamedTuple):
    name: str
    primary_key_position: int  # from 1, or 0 if the column is not in the primary key
    is_generated: int
    declared_type: str


def read_schema(db: sqlite3.Connection) -> list[SQLiteTable]:
    """Return every table of `db` whose rows are captured, in creation order.

    Raises:
        DomainError: `db` has no tables, or has one whose changes cannot be captured.
    """
    create_statements = dict(db.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table' ORDER BY rowid"))
    table_list = db.execute("PRAGMA main.table_list")
    table_kinds = {name: (kind, not without_rowid) for _, name, kind, _, without_rowid, *_ in table_list}

    tables: dict[str, SQLiteTable] = {}  # by lower-case name
    content_tables: dict[str, str] = {}  # for each external-content full-text table, the table that it indexes
    for name, create_sql in create_statements.items():
        kind, has_rowid = table_kinds[name]
        is_virtual = kind == "virtual"
        module = _parse_module_name(create_sql) if is_virtual else None
        if name.startswith("sqlite_") or kind == "shadow" or module in _READ_ONLY_MODULES:
            continue
        if is_virtual and module not in _FULL_TEXT_MODULES:
            raise DomainError(f"table {name!r} is a virtual table; of those, only full-text tables are supported")
        if is_virtual and (content_name := _parse_module_option(create_sql, "content")) is not None:
            content_tables[name] = content_name
            continue
        trigger_target = f"{name}_content" if is_virtual else name
        with translate_table_errors(name):
            tables[name.lower()] = _read_table(db, name, len(tables), has_rowid, trigger_target, create_sql)

    for name, content_name in content_tables.items():
        if content_name.lower() not in tables:
            raise DomainError(f"full-text table {name!r} has no content table, so its changes cannot be graded")
        tables[content_name.lower()].full_text_indexes.append(_read_full_text_index(db, name, create_statements[name]))

    triggering_names = {name.lower() for (name,) in db.execute(_TRIGGER_AND_CASCADE_TABLES_QUERY)}
    for name, table in tables.items():
        table.references = _read_references(db, table, tables)
        has_full_text = bool(table.full_text_indexes) or table.trigger_target != table.name
        table.has_side_effects = name in triggering_names or has_full_text
    if not tables:
        raise DomainError("the database has no tables")
    return list(tables.values())


def _read_table(
    db: sqlite3.Connection, name: str, position: int, has_rowid: bool, trigger_target: str, create_sql: str
) -> SQLiteTable:
    rows = db.execute("SELECT name, pk, hidden, type FROM pragma_table_xinfo(?) WHERE hidden != 1", [name])
    columns = [_ColumnInfo(*row) for row in rows]
    column_names = [column.name for column in columns]
    key_indices = [index for index, column in enumerate(columns) if column.primary_key_position]
    primary_key = tuple(sorted(key_indices, key=lambda index: columns[index].primary_key_position))

    # A one-column primary key is an alias of the rowid exactly if SQLite made no index for it.
    has_key_index = db.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name]).fetchone()
    id_column = primary_key[0] if has_rowid and len(primary_key) == 1 and not has_key_index else None
    if has_rowid and id_column is None:
        key_names = [alias for alias in _ROWID_ALIASES if alias not in map(str.lower, column_names)][:1]
    else:
        key_names = [column_names[index] for index in primary_key]
    if not 0 < len(key_names) <= MAX_KEY_COLUMNS:
        raise DomainError(f"table {name!r} needs a rowid, or a primary key of at most {MAX_KEY_COLUMNS} columns")

    return SQLiteTable(
        name=name,
        position=position,
        columns=column_names,
        primary_key=primary_key,
        has_integer_key=has_rowid,
        id_column=id_column,
        key_names=key_names,
        writable_columns=[index for index, column in enumerate(columns) if not column.is_generated],
        trigger_target=trigger_target,
        create_sql=create_sql,
        has_untyped_column=any(_TYPE_WITHOUT_AFFINITY.search(column.declared_type) for column in columns),
    )


def _read_full_text_index(db: sqlite3.Connection, name: str, create_sql: str) -> FullTextIndex:
    with translate_table_errors(name):
        columns = [column for (column,) in db.execute("SELECT name FROM pragma_table_info(?)", [name])]
    rowid_column = _parse_module_option(create_sql, "content_rowid") or "rowid"
    return FullTextIndex(name, columns, rowid_column, is_fts5=_parse_module_name(create_sql) == "fts5")


def _read_references(db: sqlite3.Connection, table: SQLiteTable, tables: dict[str, SQLiteTable]) -> list[Reference]:
    column_pairs: dict[tuple[int, str], list[tuple[str, str | None]]] = {}
    rows = db.execute('SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?)', [table.name])
    for foreign_key_id, parent_name, child_column, parent_column in rows:
        column_pairs.setdefault((foreign_key_id, parent_name), []).append((child_column, parent_column))

    references = []
    for (_, parent_name), pairs in column_pairs.items():
        try:
            parent = tables[parent_name.lower()]
            parent_columns = tuple(parent.get_column_index(name) for _, name in pairs if name) or parent.primary_key
        except (KeyError, ValueError):
            message = f"table {table.name!r} has a foreign key to {parent_name!r}, which lacks that key"
            raise DomainError(message) from None
        child_columns = tuple(table.get_column_index(name) for name, _ in pairs)
        references.append(Reference(child_columns, parent, parent_columns))
    return references


def _parse_module_name(create_sql: str) -> str:
    """Return the module of a CREATE VIRTUAL TABLE statement, in lower case and without quotes."""
    tokens: list[str] = [token.lower() for token in _SQL_TOKEN.findall(create_sql) if token]
    return tokens[tokens.index("using") + 1].strip("\"'`[]")


def _parse_module_option(create_sql: str, name: str) -> str | None:
    """Return the unquoted value of `name=value` in a CREATE VIRTUAL TABLE statement, or None if it is absent."""
    value_pattern = r"""(?:'([^']*)'|"([^"]*)"|\[([^\]]*)\]|`([^`]*)`|(\w*))"""
    match = re.search(rf"[(,]\s*{name}\s*=\s*{value_pattern}", create_sql, re.I)
    return "".join(filter(None, match.groups())) if match else None
