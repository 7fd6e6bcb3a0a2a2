"""`SQLiteFileBackend`, with a second connection in the role of a server."""

import random
import sqlite3
from contextlib import closing, suppress

import pytest

from actionproof.backends.factory import open_backend, share_backend
from actionproof.backends.protocol import DEFAULT_NOW, ForbiddenStatementError, LateWriteError, OpenTransactionError
from actionproof.backends.sqlite import file_backend
from actionproof.backends.sqlite.connection import UnguardedCursor
from actionproof.backends.state import KeyOrigin, apply_edits

SQL = """
CREATE TABLE parents (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE COLLATE NOCASE, value,
                      doubled AS (id * 2));
CREATE TABLE children (parent_id REFERENCES parents ON DELETE CASCADE ON UPDATE CASCADE, value);
CREATE TABLE pairs (name TEXT COLLATE NOCASE, number INTEGER, value BLOB, PRIMARY KEY (name, number)) WITHOUT ROWID;
CREATE UNIQUE INDEX pair_values ON pairs (length(value)) WHERE number = 1;
CREATE VIRTUAL TABLE notes USING fts5(value);
CREATE TRIGGER note_parent AFTER INSERT ON parents BEGIN INSERT INTO notes VALUES (NEW.name); END;
INSERT INTO parents (name, value) VALUES ('a', 1), ('b', 2.0), ('c', NULL);
INSERT INTO children VALUES (1, 'x'), (1, 'x'), (2, x'00');
INSERT INTO pairs VALUES ('a', 1, 'x'), ('b', 2, 'y');
"""
STATEMENTS = [
    "INSERT {conflict} INTO parents (name, value) VALUES ({name}, {value})",
    "INSERT {conflict} INTO parents (id, name) VALUES ({number}, {name}), ({number} + 1, 'z')",
    "INSERT INTO parents (name) VALUES ({name}) ON CONFLICT DO UPDATE SET value = {value}",
    "UPDATE {conflict} parents SET name = {name} WHERE id = {number}",
    "UPDATE {conflict} parents SET id = {number} WHERE name = {name}",
    "UPDATE parents SET value = {value}",
    "DELETE FROM parents WHERE id = {number}",
    "INSERT INTO children VALUES ({number}, {value})",
    "DELETE FROM children",
    "INSERT {conflict} INTO pairs VALUES ({name}, {number}, {value})",
    "UPDATE {conflict} pairs SET name = {name}, number = {number} WHERE number <= {number}",
    "UPDATE notes SET value = {name} WHERE rowid = {number}",
    "DELETE FROM notes WHERE rowid = {number}",
]


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setattr(file_backend, "LOCK_TIMEOUT_SECONDS", 0.05)
    with closing(share_backend(open_backend(None, SQL, DEFAULT_NOW))) as backend:
        yield backend


@pytest.fixture(params=["DELETE", "WAL"])
def server(backend, request):
    """A connection that the driver guard ignores, as it does another process."""
    with closing(sqlite3.connect(backend.get_placeholders()["database_path"], autocommit=True)) as db:
        cursor = UnguardedCursor(db)
        cursor.execute(f"PRAGMA journal_mode = {request.param}").fetchall()
        cursor.execute("PRAGMA synchronous = OFF")
        cursor.execute("PRAGMA foreign_keys = ON")
        yield cursor


def dump_rows(backend, server):
    rows = {}
    for table in backend.get_schema():
        key_length = len(table.key_names)
        for row in server.execute(f"SELECT {', '.join(table.key_names)}, * FROM {table.name}").fetchall():
            rows[table, row[:key_length]] = repr(row[key_length:])
    return rows


def generate_statement(rng):
    return rng.choice(STATEMENTS).format(
        conflict=rng.choice(["", "OR REPLACE", "OR IGNORE", "OR FAIL"]),
        name=repr(rng.choice("aAbcd")),
        number=rng.randint(1, 4),
        value=rng.choice(["NULL", "2", "2.0", "'2'", "x'ff00'", "'xy'"]),
    )


@pytest.mark.parametrize("seed", range(3))
def test_captures_and_restores_match_full_dumps(backend, server, seed):
    rng = random.Random(seed)
    known_states = [({}, dump_rows(backend, server))]

    def run_random_transaction(_):
        rows_before = dump_rows(backend, server)
        server.execute("BEGIN")
        for _ in range(rng.randint(1, 4)):
            with suppress(sqlite3.IntegrityError):
                server.execute(generate_statement(rng))
        server.execute(rng.choice(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]))
        return rows_before, dump_rows(backend, server)

    for _ in range(150):
        diff, expected_rows = rng.choice(known_states)
        (rows_before, rows_after), edits, next_diff = backend.execute_function(diff, run_random_transaction)
        assert rows_before == expected_rows
        rows = dict(rows_before)
        for edit in edits:
            assert rows.pop(edit.row_key, "None") == repr(edit.old_row)
            if edit.new_row:
                rows[edit.row_key] = repr(edit.new_row)
        assert rows == rows_after
        assert next_diff == apply_edits(diff, edits)
        known_states.append((next_diff, rows_after))
    assert len({repr(rows) for _, rows in known_states}) > 50
    server.execute("INSERT INTO notes (notes) VALUES ('integrity-check')")


def test_generated_ids_depend_on_state_alone(backend, server):
    def insert_parents(_):
        server.execute("INSERT INTO parents (name) VALUES ('d')")
        server.execute("INSERT INTO parents (id, name) VALUES (9, 'e')")

    for _ in range(2):
        edits = backend.execute_function({}, insert_parents).edits
        origins = [(edit.row_key[1], edit.key_origin) for edit in edits if edit.table.name == "parents"]
        assert origins == [((4,), KeyOrigin.GENERATED), ((9,), KeyOrigin.EXPLICIT)]


def test_change_log_is_hidden_from_schema_queries(server):
    names = server.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'trigger')").fetchall()
    assert ("parents",) in names and "actionproof" not in repr(names)
    assert server.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("sql", ["DROP TABLE children", "CREATE TABLE other (a)", "VACUUM"])
def test_schema_change_is_reported_and_undone(backend, server, sql):
    loaded_rows = dump_rows(backend, server)
    with pytest.raises(ForbiddenStatementError):
        backend.execute_function({}, lambda _: server.execute(sql))
    assert backend.execute_function({}, lambda _: dump_rows(backend, server)).result == loaded_rows
    assert len(backend.execute_function({}, lambda _: server.execute("DELETE FROM children")).edits) == 3


def test_writes_of_failed_function_are_undone(backend, server):
    def write_and_fail(db):
        server.execute("DELETE FROM children")
        db.execute("DELETE FROM pairs")
        db.commit()
        raise ZeroDivisionError

    loaded_rows = dump_rows(backend, server)
    with pytest.raises(ZeroDivisionError):
        backend.execute_function({}, write_and_fail)
    assert backend.execute_function({}, lambda _: dump_rows(backend, server)).result == loaded_rows


def test_write_between_calls_is_reported(backend, server):
    server.execute("DELETE FROM children")
    with pytest.raises(LateWriteError, match="children"):
        backend.execute_function({}, lambda _: None)
    assert backend.execute_function({}, lambda db: len(db.execute("SELECT * FROM children").fetchall())).result == 3


@pytest.mark.parametrize("sql", ["SELECT * FROM children", "DELETE FROM children"])
def test_open_transaction_is_reported(backend, server, sql):
    def leave_transaction_open(_):
        server.execute("DELETE FROM pairs")
        server.execute("BEGIN")
        server.execute(sql).fetchall()

    with pytest.raises(OpenTransactionError):
        backend.execute_function({}, leave_transaction_open)


def test_hide_contents_affects_open_connection_until_next_call(backend, server):
    loaded_rows = dump_rows(backend, server)
    with backend.hide_contents(), pytest.raises(sqlite3.OperationalError, match="no such table"):
        server.execute("SELECT * FROM parents")
    assert backend.execute_function({}, lambda _: dump_rows(backend, server)).result == loaded_rows
