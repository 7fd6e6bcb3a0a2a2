"""The temporary triggers that report each row change to `RowCapture`, through three SQL functions.

SQLite fires no delete trigger for a row that `REPLACE` removes. So the triggers also report each row that a write
would conflict with on a unique index.
"""

import re
import sqlite3
from collections.abc import Iterator

from actionproof.backends.sqlite.table import SQLiteTable, quote_identifier

# Each function takes a table's position, followed by the key of a row.
BEFORE_CHANGE_FUNCTION = "actionproof_before_change"
EXPLICIT_KEY_FUNCTION = "actionproof_explicit_key"
AFTER_INSERT_FUNCTION = "actionproof_after_insert"

_STRING_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/""", re.S)
_LITERAL = re.compile(r"'.*'|[-+]?[\d.]+|true|false|current_(date|time|timestamp)", re.I | re.S)
_IDENTIFIER_PATTERN = r"""(?:(?:"[^"]*")+|'[^']*'|`[^`]*`|\[[^\]]*\]|[^\s(]+)"""
_INDEX_DEFINITION = re.compile(
    rf"\bON\s*{_IDENTIFIER_PATTERN}\s*\((?P<terms>.*?)\)\s*(?:WHERE\b(?P<filter>.*))?$", re.I | re.S
)
_SORT_ORDER = re.compile(r"\b(ASC|DESC)\s*(?=,|$)", re.I)
_UNIQUE_INDEXES_QUERY = """
    SELECT list.name, sql FROM pragma_index_list(?) AS list
    LEFT JOIN sqlite_schema AS stored ON stored.name = list.name WHERE "unique" """


def install_capture_triggers(db: sqlite3.Connection, table: SQLiteTable) -> None:
    """Create the temporary triggers that report inserts, updates and deletes in `table`."""
    target = f"main.{quote_identifier(table.trigger_target)}"
    # The filter of a partial index may name its table, so keep that name unless it would shadow NEW or OLD.
    alias = "t" if table.trigger_target.lower() in ("new", "old") else quote_identifier(table.trigger_target)
    key_columns = [quote_identifier(name) for name in table.key_names]

    def format_key(row: str) -> str:
        return ", ".join(f"{row}.{column}" for column in key_columns)

    def format_report(function_name: str, row: str, condition: str = "") -> str:
        source = f" FROM {target} AS {alias}" if row == alias else ""
        where_clause = f" WHERE {condition}" if condition else ""
        return f"SELECT {function_name}({table.position}, {format_key(row)}){source}{where_clause};"

    conflict_conditions = iterate_conflict_conditions(db, table)
    conflicts = "".join(format_report(BEFORE_CHANGE_FUNCTION, alias, condition) for condition in conflict_conditions)
    if table.has_integer_key:
        before_insert = format_report(BEFORE_CHANGE_FUNCTION, alias, f"{format_key(alias)} = {format_key('NEW')}")
        # In a BEFORE INSERT trigger, a rowid that SQLite has yet to generate reads as -1.
        before_insert += format_report(EXPLICIT_KEY_FUNCTION, "NEW", f"{format_key('NEW')} != -1")
    else:
        before_insert = format_report(EXPLICIT_KEY_FUNCTION, "NEW")
    old_row = format_report(BEFORE_CHANGE_FUNCTION, "OLD")
    key_changed = " OR ".join(f"NEW.{column} IS NOT OLD.{column} COLLATE BINARY" for column in key_columns)

    bodies = {
        "BEFORE INSERT": conflicts + before_insert,
        "AFTER INSERT": format_report(AFTER_INSERT_FUNCTION, "NEW"),
        "BEFORE UPDATE": conflicts + old_row + format_report(BEFORE_CHANGE_FUNCTION, "NEW", key_changed),
        "BEFORE DELETE": old_row,
    }
    for event, body in bodies.items():
        trigger_name = quote_identifier(f"actionproof {table.position} {event}")
        db.execute(f"CREATE TEMP TRIGGER {trigger_name} {event} ON {target} BEGIN {body} END")


def iterate_conflict_conditions(db: sqlite3.Connection, table: SQLiteTable) -> Iterator[str]:
    """Yield, for each unique index, the SQL condition that selects the row which NEW would conflict with."""
    new_values = _format_new_values(db, table)
    for index_name, create_sql in db.execute(_UNIQUE_INDEXES_QUERY, [table.trigger_target]).fetchall():
        index_columns = db.execute("SELECT name, coll FROM pragma_index_xinfo(?) WHERE key", [index_name]).fetchall()
        uncommented_sql = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", create_sql or "")
        definition = _INDEX_DEFINITION.search(uncommented_sql)
        if definition and any(name is None for name, _ in index_columns):  # an index on expressions
            terms = _SORT_ORDER.sub("", definition["terms"])
            new_row = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in new_values.items())
            condition = f"({terms}) = (SELECT {terms} FROM (SELECT {new_row}))"
        else:
            condition = " AND ".join(
                f"{quote_identifier(name)} = {new_values[name]} COLLATE {quote_identifier(collation)}"
                for name, collation in index_columns
            )
        yield f"{condition} AND ({definition['filter']})" if definition and definition["filter"] else condition


def _format_new_values(db: sqlite3.Connection, table: SQLiteTable) -> dict[str, str]:
    """Return, by column name, the SQL expression for the value that a write will store."""
    values = {name: f"NEW.{quote_identifier(name)}" for name in table.columns}
    not_null_columns = db.execute('SELECT name, dflt_value FROM pragma_table_info(?) WHERE "notnull"', [table.name])
    for name, default in not_null_columns:
        if _LITERAL.fullmatch(default or ""):  # REPLACE substitutes the default for NULL
            values[name] = f"coalesce({values[name]}, {default})"
    return values
