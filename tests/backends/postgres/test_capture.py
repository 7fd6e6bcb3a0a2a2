"""Captures and restores agree with full dumps, for every kind of table and value."""

import json
import random
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from actionproof.backends.postgres.values import format_record, get_decoder, split_record
from actionproof.backends.state import KeyOrigin, apply_edits, make_row_change
from actionproof.scoring.values import normalize_row
from actionproof.tools.transition_cache import TransitionCache

SQL = r"""
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TYPE pair AS (label text, amount int);
CREATE DOMAIN price AS numeric CHECK (VALUE >= 0);
CREATE SCHEMA "Audit";
CREATE SEQUENCE invoice_numbers CACHE 20;
CREATE TABLE owners (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE, revision int DEFAULT 0);
CREATE TABLE items (
    id serial PRIMARY KEY, dropped int, owner_id int REFERENCES owners ON DELETE CASCADE, price price, ratio float8,
    doubled numeric GENERATED ALWAYS AS (price * 2) STORED, document jsonb, raw json, tags text[], data bytea,
    mood mood, pair pair, at timestamptz, span interval, is_open bool, "100% ""odd"" $1" text);
ALTER TABLE items DROP dropped;
CREATE TABLE "Audit".events (kind text, amount int, place point);
CREATE TABLE codes (code uuid PRIMARY KEY, rank int UNIQUE DEFERRABLE);
CREATE TABLE sales (id serial, region int, note text, PRIMARY KEY (region, id)) PARTITION BY LIST (region);
CREATE TABLE sales_1 PARTITION OF sales FOR VALUES IN (1);
CREATE TABLE sales_other (note text, region int NOT NULL, id int NOT NULL);
ALTER TABLE sales ATTACH PARTITION sales_other DEFAULT;
CREATE TABLE notes (body text);
CREATE TABLE old_notes (age int) INHERITS (notes);

CREATE FUNCTION log_item() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO "Audit".events VALUES (TG_OP, 1, '(1,2)'); RETURN NULL; END $$;
CREATE TRIGGER log_item AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION log_item();
ALTER TABLE items ENABLE ALWAYS TRIGGER log_item;
CREATE FUNCTION revise_owners() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN UPDATE owners SET revision = revision + 1; RETURN NULL; END $$;
CREATE TRIGGER revise_owners AFTER UPDATE OF name ON owners FOR EACH ROW EXECUTE FUNCTION revise_owners();

INSERT INTO owners (name) VALUES ('Ada'), ('Bea'), ('Chen');
INSERT INTO items (owner_id, price) VALUES (1, 1.50), (1, 2), (2, 3.000);
INSERT INTO codes VALUES (md5('1')::uuid, 1), (md5('2')::uuid, 2);
INSERT INTO sales (region, note) VALUES (1, 'a'), (2, 'b');
INSERT INTO notes VALUES ('same'), ('same'), (NULL);
INSERT INTO old_notes VALUES ('same', 1);
"""
ITEM_VALUES = {
    "price": ["1.5", "1.50", "7", "'NaN'", "123456789012345678.91", "0.0000000000001", "-1", "NULL"],
    "ratio": ["'NaN'", "'-Infinity'", "0.1::float8 + 0.2", "1e300"],
    "document": ["'null'", "NULL", """'{"b": [1.0, "\\\\ \\""], "a": null}'"""],
    "raw": ["""'{"a":  1, "a": 2}'"""],
    "tags": ["'[2:3]={a,NULL}'", "'{}'", """ARRAY['a,"b"', '\\']"""],
    "data": [r"'\x00ff5c22'", "''"],
    "mood": ["'cross'"],
    "pair": ["""ROW('a "b"', NULL)""", "ROW(NULL, NULL)"],
    "at": ["'2030-01-02 03:04:05.678+09'", "'infinity'"],
    "span": ["'-1 day 2 hours'"],
    "is_open": ["true", "false"],
    '"100% ""odd"" $1"': ["''", "' '", r"E'a\nb\\''c(,)'", "'é😀'", "'NULL'"],
}
STATEMENTS = [
    "INSERT INTO owners (name) VALUES ('owner {n}')",
    "UPDATE owners SET name = name || '{n}'",
    "DELETE FROM owners WHERE id = {n}",
    "INSERT INTO items (owner_id, {column}) VALUES ({n}, {value})",
    *["UPDATE items SET {column} = {value} WHERE id <= {n}"] * 4,
    "UPDATE items SET id = id + 100 WHERE id = {n}",
    "UPDATE codes SET rank = 3 - rank",
    "INSERT INTO codes VALUES (md5('{n}')::uuid, {n}) ON CONFLICT (code) DO UPDATE SET rank = codes.rank + 10",
    "INSERT INTO sales (region, note) VALUES ({n}, 'new')",
    "UPDATE sales SET region = {n} WHERE id <= {n}",
    "INSERT INTO notes VALUES ('same'), ('note {n}')",
    "UPDATE notes SET body = 'note {n}' WHERE body = 'same'",
    "DELETE FROM ONLY notes WHERE ctid = (SELECT min(ctid) FROM ONLY notes)",
    'UPDATE "Audit".events SET amount = {n}',
    "TRUNCATE sales, notes",
    "TRUNCATE owners RESTART IDENTITY CASCADE",
    "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'; SET extra_float_digits = -5; SET bytea_output = 'escape'",
    "SAVEPOINT a; DELETE FROM items; ROLLBACK TO a",
    "COMMIT",
    "ROLLBACK",
]


@pytest.fixture(scope="module")
def backend(open_postgres_backend):
    return open_postgres_backend(sql=SQL)


def run_statements(backend, *statements, diff=None):
    return backend.execute_function(diff or {}, lambda db: [db.execute(statement) for statement in statements])


def read_all_rows(backend, db):
    """Return the count of each row in the server's own text form, together with its table's position."""
    db.execute("SET TimeZone = 'UTC'")
    queries = [f"SELECT {table.position}, (t.*)::text FROM {table.sql_target} t" for table in backend.get_schema()]
    return Counter(map(tuple, db.execute(" UNION ALL ".join(queries))))


def dump_rows(backend, diff):
    return backend.execute_function(diff, lambda db: read_all_rows(backend, db)).result


def count_edited_rows(backend, rows):
    """Return `rows`, which are pairs of a table and a row or None, in the form of `dump_rows`."""

    def format_rows(db):
        db.execute("SET TimeZone = 'UTC'")
        return Counter(
            (table.position, db.execute(f"SELECT %s::{table.sql_name}::text", [format_record(row)]).fetchone()[0])
            for table, row in rows
            if row
        )

    return backend.execute_function({}, format_rows).result


def draw_statement(rng):
    column = rng.choice(list(ITEM_VALUES))
    return rng.choice(STATEMENTS).format(n=rng.randint(1, 4), column=column, value=rng.choice(ITEM_VALUES[column]))


@pytest.mark.parametrize("seed", range(3))
def test_captures_and_restores_match_full_dumps(backend, seed):
    rng = random.Random(seed)
    url = backend.get_placeholders()["database_url"]
    states = [({}, dump_rows(backend, {}))]

    def run_on_other_connection(db, statements):
        with suppress(psycopg.IntegrityError), psycopg.connect(url) as connection:
            for statement in statements:
                connection.execute(statement)
        return read_all_rows(backend, db)

    for _ in range(40):
        diff, rows_before = rng.choice(states)
        assert dump_rows(backend, diff) == rows_before
        statements = [draw_statement(rng) for _ in range(rng.randint(1, 4))]
        rows_after, edits, next_diff = backend.execute_function(
            diff, lambda db, statements=statements: run_on_other_connection(db, statements)
        )
        old_rows = count_edited_rows(backend, [(edit.table, edit.old_row) for edit in edits])
        new_rows = count_edited_rows(backend, [(edit.table, edit.new_row) for edit in edits])
        assert rows_before + new_rows == rows_after + old_rows, statements
        assert next_diff == apply_edits(diff, edits)
        assert hash(frozenset(next_diff.items())) and backend.can_restore(next_diff)
        json.dumps([make_row_change(edit.table, None, edit.new_row).after for edit in edits], allow_nan=False)
        states.append((next_diff, rows_after))
    assert sum(bool(diff) for diff, _ in states) > 20


def test_get_schema_names_tables_and_merges_partitions(backend):
    names = [table.name for table in backend.get_schema()]
    assert names == ["Audit.events", "codes", "items", "notes", "old_notes", "owners", "sales"]


@pytest.mark.parametrize(
    ("statement", "expected_key", "expected_origin"),
    [
        ("INSERT INTO owners (name) VALUES ('Dan')", (4,), KeyOrigin.GENERATED),
        ("INSERT INTO owners OVERRIDING SYSTEM VALUE VALUES (4, 'Dan')", (4,), KeyOrigin.EXPLICIT),
        ("INSERT INTO sales (region) VALUES (7)", (7, 3), KeyOrigin.GENERATED),
        ("INSERT INTO sales VALUES (9, 7)", (7, 9), KeyOrigin.EXPLICIT),
    ],
)
def test_insert_has_key_origin(backend, statement, expected_key, expected_origin):
    (edit,) = run_statements(backend, statement).edits
    assert (edit.row_key[1], edit.key_origin) == (expected_key, expected_origin)


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO owners (name) VALUES (NULL) RETURNING id",
        "INSERT INTO notes VALUES ('INV-' || nextval('invoice_numbers')) RETURNING body",
    ],
)
def test_sequence_depends_on_state_alone(backend, statement):
    def insert_row(diff):
        return backend.execute_function(diff, lambda db: db.execute(statement).fetchone()[0])

    first = insert_row({})
    second = insert_row(first.next_diff)
    assert first.result != second.result
    assert insert_row({}).result == first.result
    assert insert_row(first.next_diff).result == second.result


def test_edit_order_does_not_depend_on_earlier_calls(backend):
    first_edits = run_statements(backend, "UPDATE owners SET revision = 9").edits
    run_statements(backend, "UPDATE owners SET revision = 1 WHERE id = 1")
    assert run_statements(backend, "UPDATE owners SET revision = 9").edits == first_edits


def test_rows_hold_python_values_that_compare_by_content(backend):
    def update_item(assignments):
        edit = run_statements(backend, f"UPDATE items SET {assignments} WHERE id = 1").edits[0]
        return dict(zip(edit.table.columns, normalize_row(edit.table, edit.new_row), strict=True))

    row = update_item("""price = 2.50, raw = '{"a": 1, "b": 2}', data = 'a', is_open = true""")
    assert row == update_item("""price = 2.5, raw = '{"b":2,"a":1}', data = 'a', is_open = true""")
    assert (row["price"], row["data"], row["is_open"]) == (2.5, b"a", True)
    assert update_item("price = 123456789012345678.91") != update_item("price = 123456789012345678.92")


@pytest.mark.parametrize("fields", [[None], [""], [None, None], ['a "b" \\', "(,)", None]])
def test_split_record_inverts_format_record(fields):
    assert split_record(format_record(tuple(fields))) == fields


@pytest.mark.parametrize("text", ["1.50", "-0.001", "12", "NaN", "-Infinity", "0.33333333333333333333"])
def test_numeric_keeps_its_digits(text):
    assert split_record(format_record((get_decoder("numeric")(text),))) == [text]


@pytest.mark.parametrize(
    ("statements", "expected_tables"),
    [
        (["INSERT INTO items (owner_id) VALUES (1)"], ["items"]),
        (["INSERT INTO items (owner_id) VALUES (1)", "COMMIT", "DELETE FROM sales"], ["items", "Audit.events"]),
        (["DELETE FROM owners WHERE id = 1"], ["owners", "items", "items"]),
        (["UPDATE codes SET rank = 3 - rank"], []),
    ],
    ids=["first edit", "first commit", "whole cascade", "no valid prefix"],
)
def test_truncate_edits_violates_no_constraint(backend, statements, expected_tables):
    transitions = TransitionCache(None, backend)
    edits = run_statements(backend, *statements).edits
    assert [edit.table.name for edit in transitions.truncate_edits(transitions.initial_state, edits)] == expected_tables
