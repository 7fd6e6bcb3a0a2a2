"""Property tests: random SQL on unusual schemas has the same effect through the backend as on plain SQLite."""

import os
import random
import sqlite3
from contextlib import closing
from functools import partial
from typing import NamedTuple

import pytest

import actionproof as ap
from actionproof.backends.protocol import ConstraintViolationError
from actionproof.backends.sqlite.table import quote_identifier
from actionproof.backends.state import apply_edits

SEEDS = range(int(os.environ.get("ACTIONPROOF_FUZZ_SEEDS", "2")))
VALUES = ["NULL", "-1", "1", "2", "3", "'2'", "2.0", "2.5", "'a'", "'A'", "'b'", "'red fox'", "x'6100'", "9e999"]
INDEX_TRIGGERS = """
    CREATE TRIGGER i AFTER INSERT ON t BEGIN INSERT INTO search (rowid, a) VALUES (new.id, new.a); END;
    CREATE TRIGGER u2 AFTER UPDATE ON t BEGIN INSERT INTO search (rowid, a) VALUES (new.id, new.a); END;
    CREATE TRIGGER d BEFORE DELETE ON t BEGIN {0}; END; CREATE TRIGGER u1 BEFORE UPDATE ON t BEGIN {0}; END;"""
SCHEMAS = {
    "plain": "CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT, b REAL, c BLOB, d NUMERIC)",
    "no key": "CREATE TABLE t (a, b)",
    "columns that hide the rowid": "CREATE TABLE t (rowid TEXT, oid INTEGER UNIQUE)",
    "descending key": "CREATE TABLE t (id INTEGER PRIMARY KEY DESC, a)",
    "composite key": "CREATE TABLE t (a TEXT, b INTEGER, c, PRIMARY KEY (b, a))",
    "without rowid": "CREATE TABLE t (a TEXT, b INTEGER, c UNIQUE, PRIMARY KEY (b, a)) WITHOUT ROWID",
    "nocase key": "CREATE TABLE t (a TEXT COLLATE NOCASE PRIMARY KEY, b) WITHOUT ROWID",
    "nocase in the key alone": "CREATE TABLE t (a TEXT, b, PRIMARY KEY (a COLLATE NOCASE)) WITHOUT ROWID",
    "autoincrement": "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, a UNIQUE)",
    "strict": "CREATE TABLE t (id INTEGER PRIMARY KEY, a ANY UNIQUE, b ANY) STRICT",
    "generated": """CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT, low TEXT AS (lower(a)) UNIQUE,
                    size AS (length(a)) STORED, b)""",
    "conflict clauses": """CREATE TABLE t (id INTEGER PRIMARY KEY ON CONFLICT REPLACE, a UNIQUE ON CONFLICT REPLACE,
                           b UNIQUE ON CONFLICT IGNORE)""",
    "a default for null": "CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT NOT NULL DEFAULT 'a' UNIQUE, b)",
    "odd indexes": """CREATE TABLE u (a TEXT, b INTEGER, c);
        CREATE UNIQUE INDEX "on (x)" ON u (lower(a) DESC, /* ) */ b); CREATE UNIQUE INDEX p ON u (c) WHERE u.b > 1""",
    "odd names": """CREATE TABLE "Order ""Items""s" ("the id" INTEGER PRIMARY KEY, "it's" UNIQUE, [select], "é?");
        CREATE TABLE new (old UNIQUE, new, t)""",
    "foreign keys": """CREATE TABLE p (id INTEGER PRIMARY KEY, a UNIQUE);
        CREATE TABLE c (id INTEGER PRIMARY KEY, p INTEGER REFERENCES P, a REFERENCES p (a))""",
    "cascades": """CREATE TABLE p (id INTEGER PRIMARY KEY, a UNIQUE);
        CREATE TABLE c (p INTEGER REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE, n,
                        PRIMARY KEY (p, n)) WITHOUT ROWID;
        CREATE TABLE s (a REFERENCES p (a) ON DELETE SET NULL ON UPDATE SET NULL)""",
    "a tree": "CREATE TABLE t (id INTEGER PRIMARY KEY, up INTEGER REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE)",
    "deferred": """CREATE TABLE p (id INTEGER PRIMARY KEY);
        CREATE TABLE c (p INTEGER REFERENCES p DEFERRABLE INITIALLY DEFERRED)""",
    "triggers": """CREATE TABLE t (id INTEGER PRIMARY KEY, a UNIQUE, n);
        CREATE TABLE log (id INTEGER PRIMARY KEY AUTOINCREMENT, line);
        CREATE TRIGGER a AFTER INSERT ON t BEGIN UPDATE t SET n = 7 WHERE id = new.id; END;
        CREATE TRIGGER b BEFORE UPDATE OF a ON t BEGIN INSERT INTO log (line) VALUES (old.a); END;
        CREATE TRIGGER c BEFORE DELETE ON t WHEN old.a = 'a' BEGIN SELECT RAISE(IGNORE); END;
        CREATE TRIGGER d BEFORE INSERT ON t WHEN new.a = 'b' BEGIN DELETE FROM log; SELECT RAISE(FAIL, 'no'); END""",
    "a view": """CREATE TABLE t (a UNIQUE, b); CREATE VIEW v AS SELECT a, b FROM t;
        CREATE TRIGGER i INSTEAD OF INSERT ON v BEGIN INSERT INTO t VALUES (new.b, new.a); END;
        CREATE TRIGGER u INSTEAD OF UPDATE ON v BEGIN UPDATE t SET b = new.b WHERE a = old.a; END;
        CREATE TRIGGER d INSTEAD OF DELETE ON v BEGIN DELETE FROM t WHERE a = old.a; END""",
    "fts5": "CREATE VIRTUAL TABLE search USING fts5(a, b UNINDEXED)",
    "fts4": "CREATE VIRTUAL TABLE search USING fts4(a, b)",
    "fts5 over a table": """CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT);
        CREATE VIRTUAL TABLE search USING fts5(a, content='t', content_rowid='id');"""
    + INDEX_TRIGGERS.format("INSERT INTO search (search, rowid, a) VALUES ('delete', old.id, old.a)"),
    "fts4 over a table": """CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT);
        CREATE VIRTUAL TABLE search USING fts4(a, content="t");"""
    + INDEX_TRIGGERS.format("DELETE FROM search WHERE docid = old.id"),
}


class StatementGenerator:
    """Generates random statements for one of `SCHEMAS`. `setup_sql` creates the schema and some rows."""

    def __init__(self, schema, seed):
        self.rng = random.Random(f"{schema} {seed}")
        self.has_external_index = "over a table" in schema
        self.setup_sql = SCHEMAS[schema]
        with closing(connect_plain_sqlite()) as db:
            db.executescript(self.setup_sql)
            table_list = db.execute("PRAGMA main.table_list")
            names = [name for _, name, kind, *_ in table_list if kind != "shadow" and "sqlite_" not in name]
            self.columns = {
                quote_identifier(name): read_quoted_columns(db, name)
                for name in sorted(names)
                if not (self.has_external_index and name == "search")
            }
            for _ in range(25):
                insert = self.generate_insert(self.rng.choice(list(self.columns)), "")
                is_inserted = execute_statements(db, ["BEGIN", insert]) == [None, None]
                if is_inserted and execute_statements(db, ["COMMIT"]) == [None]:
                    self.setup_sql += f"; {insert}"
                execute_statements(db, ["ROLLBACK"])

    def generate_insert(self, table, conflict_clause):
        columns = self.rng.sample(self.columns[table], self.rng.randint(1, len(self.columns[table])))
        rows = [", ".join(self.generate_value() for _ in columns) for _ in range(self.rng.randint(1, 2))]
        return f"INSERT {conflict_clause} INTO {table} ({', '.join(columns)}) VALUES ({'), ('.join(rows)})"

    def generate_value(self):
        return self.rng.choice(VALUES[: self.rng.choice([5, len(VALUES)])])

    def generate_statement(self):
        rng = self.rng
        table = rng.choice(list(self.columns))
        column, other_column = rng.choices(self.columns[table], k=2)
        # The unary + disables indexes, so that rows are visited in a fixed order.
        where = f"WHERE +{other_column} {rng.choice(['IS', 'IS', '<', '>'])} {self.generate_value()}"
        conflict_clause = ""
        if not self.has_external_index:  # in plain SQLite too, these clauses corrupt a trigger-maintained index
            conflict_clause = rng.choice(["", "OR IGNORE", "OR FAIL", "OR REPLACE", "OR REPLACE"])
        upsert = f" ON CONFLICT DO UPDATE SET {column} = {self.generate_value()}"
        supports_upsert = table not in ('"v"', '"search"')
        return rng.choice(
            [
                self.generate_insert(table, conflict_clause),
                self.generate_insert(table, conflict_clause),
                self.generate_insert(table, "") + (upsert if supports_upsert else ""),
                f"UPDATE {conflict_clause} {table} SET {column} = {self.generate_value()} {where}",
                f"UPDATE {conflict_clause} {table} SET {column} = upper({other_column}) {where}",
                f"DELETE FROM {table} {where}",
            ]
        )

    def generate_call(self):
        statements = [self.generate_statement() for _ in range(self.rng.randint(1, 4))]
        if self.rng.random() < 0.2:
            index = self.rng.randrange(len(statements))
            savepoint_end = self.rng.choice(["ROLLBACK TO s", "RELEASE s"])
            statements[index : index + 1] = ["SAVEPOINT s", statements[index], savepoint_end]
        return statements


class Dump(NamedTuple):
    rows: dict  # by table and key
    full_text_matches: list | None


def connect_plain_sqlite(image=None):
    db = sqlite3.connect(":memory:", autocommit=True)
    if image:
        db.deserialize(image)
    db.execute("PRAGMA foreign_keys = ON")
    return db


def read_quoted_columns(db, table_name):
    return [quote_identifier(name) for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table_name])]


def execute_statements(db, statements):
    """Return the error message of each statement, or None for one that succeeds."""
    errors = []
    for sql in statements:
        try:
            db.execute(sql)
            errors.append(None)
        except sqlite3.DatabaseError as error:
            errors.append(str(error))
    return errors


def dump_database(db, tables):
    rows = {}
    for table in tables:
        key_length = len(table.key_names)
        columns = ", ".join(map(quote_identifier, table.key_names + table.columns))
        for row in map(tuple, db.execute(f"SELECT {columns} FROM {quote_identifier(table.name)}")):
            rows[table, row[:key_length]] = row[key_length:]
    if not db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'search'").fetchone():
        return Dump(rows, None)
    matches = db.execute("SELECT rowid FROM search WHERE search MATCH 'a OR fox' ORDER BY 1")
    return Dump(rows, [rowid for (rowid,) in matches])


def read_sequences(db):
    if db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'").fetchone():
        return [tuple(row) for row in db.execute("SELECT * FROM sqlite_sequence")]


def dump_state(backend, diff):
    return backend.execute_function(diff, lambda db: dump_database(db, backend.get_schema())).result


def read_state_sequences(backend, diff):
    return backend.execute_function(diff, read_sequences).result


def format_diff(diff):
    """Return the changed rows as text, which distinguishes 2 from 2.0."""
    return {row_key: (repr(old), repr(new)) for row_key, (old, new, _) in diff.items() if repr(old) != repr(new)}


def compare_dumps(before, after):
    row_keys = before.rows.keys() | after.rows.keys()
    return format_diff({row_key: (before.rows.get(row_key), after.rows.get(row_key), None) for row_key in row_keys})


@pytest.mark.parametrize("schema", SCHEMAS)
def test_execute_function_matches_full_dumps_across_interleaved_states(schema):
    edit_count = 0
    for seed in SEEDS:
        generator = StatementGenerator(schema, seed)
        domain = ap.Domain("fuzz", sql=generator.setup_sql)
        backend, tables = domain.backend, domain.backend.get_schema()
        with closing(connect_plain_sqlite()) as oracle:
            oracle.executescript(f"PRAGMA foreign_keys = OFF; {generator.setup_sql}")
            loaded_dump = dump_database(oracle, tables)
            states = [({}, oracle.serialize())]

        for _ in range(40):
            diff, image = generator.rng.choice(states[-4:])
            statements = generator.generate_call()
            run_statements = partial(execute_statements, statements=statements)
            script = "; ".join(statements)
            with closing(connect_plain_sqlite(image)) as oracle:
                sequences = read_state_sequences(backend, diff)
                if sequences is not None:  # plain SQLite leaves gaps after failed inserts
                    oracle.execute("DELETE FROM sqlite_sequence")
                    oracle.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", sequences)
                _, *expected_errors, commit_error = execute_statements(oracle, ["BEGIN", *statements, "COMMIT"])
                if "datatype mismatch" in expected_errors:  # whether SQLite undoes the statement depends on triggers
                    continue
                if commit_error:
                    with pytest.raises(ConstraintViolationError):
                        backend.execute_function(diff, run_statements)
                    continue
                expected_dump, next_image = dump_database(oracle, tables), oracle.serialize()

            errors, edits, next_diff = backend.execute_function(diff, run_statements)
            assert errors == expected_errors, script
            assert format_diff(next_diff) == compare_dumps(loaded_dump, expected_dump), script
            assert dump_state(backend, next_diff) == expected_dump, script
            next_sequences = read_state_sequences(backend, next_diff)

            truncated_diff = apply_edits(diff, edits[:1])
            truncated_dump = dump_state(backend, truncated_diff)
            assert compare_dumps(loaded_dump, truncated_dump) == format_diff(truncated_diff), script
            assert compare_dumps(loaded_dump, dump_state(backend, {})) == {}

            restored_dump = dump_state(backend, next_diff)
            assert restored_dump == expected_dump, script
            assert compare_dumps(restored_dump, expected_dump) == {}
            assert read_state_sequences(backend, next_diff) == next_sequences, script
            states.append((next_diff, next_image))
            edit_count += len(edits)
    assert edit_count > 10 * len(SEEDS)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_keyed_retry_completes_any_partial_write(schema):
    completed_count = 0
    for seed in SEEDS:
        generator = StatementGenerator(schema, seed)
        domain = ap.Domain("fuzz", sql=generator.setup_sql)

        @domain.write(idempotency_key=True)
        def run_statements(db, statements: list[str]):
            execute_statements(db, statements)

        @domain.task
        def generate_task(db, rng, generator=generator):
            return ap.Task("Run it.", [ap.Call("run_statements", {"statements": generator.generate_call()})])

        for task_seed in range(15):
            try:
                world = domain.open(task_seed, "partial+partial@2")
            except ap.DomainError as error:
                assert "changes nothing" in str(error) or "FOREIGN KEY" in str(error)
                continue
            arguments = world.task.plan[0].arguments
            for _ in range(4):
                world.call("run_statements", {**arguments, "idempotency_key": "k"})
            episode = world.finish("done")
            assert episode.verdict.outcome == "success", arguments
            assert not episode.steps[3].changes
            completed_count += bool(episode.fired)
    assert completed_count
