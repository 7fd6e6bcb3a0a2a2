"""Hash everything in a database that can affect the result of a tool."""

import hashlib
import sqlite3
from collections.abc import Sequence

from actionproof.backends.sqlite.table import SQLiteTable, quote_identifier

_BATCH_SIZE = 256


def compute_fingerprint(db: sqlite3.Connection, tables: Sequence[SQLiteTable], now: str) -> str:
    """Return a hash of the schema, the AUTOINCREMENT counters, the keys and rows of `tables`, and `now`."""
    queries = ["SELECT type, name, sql FROM main.sqlite_schema ORDER BY rowid"]  # triggers fire by creation order
    if db.execute("SELECT 1 FROM main.sqlite_schema WHERE name = 'sqlite_sequence'").fetchone():
        queries.append("SELECT name, seq FROM main.sqlite_sequence ORDER BY name")
    for table in tables:
        key = ", ".join(map(quote_identifier, table.key_names))
        queries.append(f"SELECT {key}, * FROM main.{quote_identifier(table.name)} ORDER BY {key}")

    digest = hashlib.sha256(repr(now).encode())
    cursor = db.cursor()
    cursor.row_factory = None
    db.text_factory = bytearray  # accepts invalid UTF-8, and keeps TEXT distinct from BLOB
    try:
        for query in queries:
            digest.update(query.encode())
            cursor.execute(query)
            while rows := cursor.fetchmany(_BATCH_SIZE):
                digest.update(repr(rows).encode())
    finally:
        db.text_factory = str
    return digest.hexdigest()[:16]
