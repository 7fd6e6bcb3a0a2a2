"""The contract of `Backend`'s methods, on every backend. test_contract.py covers whole episodes."""

from contextlib import closing

import pytest

from actionproof.backends.factory import open_backend
from actionproof.backends.protocol import ConstraintViolationError, ForbiddenStatementError
from actionproof.backends.schema import Reference
from actionproof.backends.state import KeyOrigin, RowDiff, apply_edits

NOW = "2030-05-06 07:00:00"
SQL = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
CREATE TABLE notes (user_id INTEGER REFERENCES users, body TEXT);
INSERT INTO users (name) VALUES ('Ada');
"""


def open_sqlite_backend(request):
    return open_backend(None, SQL, NOW)


def open_postgres_backend(request):
    server = request.getfixturevalue("postgres_server")
    url = server.create_database(SQL.replace("id INTEGER PRIMARY", "id SERIAL PRIMARY"))
    return open_backend(url, None, NOW, server.url)


BACKEND_OPENERS = {"sqlite": open_sqlite_backend, "postgres": open_postgres_backend}


@pytest.fixture(scope="module", params=BACKEND_OPENERS)
def backend(request):
    with closing(BACKEND_OPENERS[request.param](request)) as backend:
        yield backend


def run_script(backend, script):
    return backend.execute_function({}, lambda db: [db.execute(statement) for statement in script.split(";")])


def read_names(backend, diff):
    query = "SELECT name FROM users ORDER BY id"
    return backend.execute_function(diff, lambda db: [row["name"] for row in db.execute(query)]).result


def get_table(backend, name):
    return next(table for table in backend.get_schema() if table.name == name)


def test_get_schema_describes_keys_and_references(backend):
    users, notes = get_table(backend, "users"), get_table(backend, "notes")
    assert [table.position for table in backend.get_schema()] == [0, 1]
    assert (users.columns, users.primary_key, users.id_column) == (["id", "name"], (0,), 0)
    assert notes.has_hidden_key and not users.has_hidden_key
    assert notes.references == [Reference((0,), users, (0,))]


def test_execute_function_reports_key_origins(backend):
    _, edits, next_diff = run_script(
        backend,
        "INSERT INTO users (name) VALUES ('Bea'); INSERT INTO users VALUES (9, 'Chen'); DELETE FROM users WHERE id = 1",
    )
    assert [edit.key_origin for edit in edits] == [KeyOrigin.GENERATED, KeyOrigin.EXPLICIT, KeyOrigin.EXISTING]
    assert next_diff == apply_edits({}, edits)
    assert read_names(backend, {}) == ["Ada"]
    assert read_names(backend, next_diff) == ["Bea", "Chen"]


@pytest.mark.parametrize(
    ("statement", "error_type"),
    [
        ("INSERT INTO users (name) VALUES ('Ada')", ConstraintViolationError),
        ("INSERT INTO notes VALUES (99, 'orphan')", ConstraintViolationError),
        ("DROP TABLE notes", ForbiddenStatementError),
    ],
)
def test_execute_function_raises_neutral_error_and_discards_writes(backend, statement, error_type):
    with pytest.raises(error_type):
        run_script(backend, f"INSERT INTO users (name) VALUES ('Bea'); COMMIT; {statement}")
    assert read_names(backend, {}) == ["Ada"]
    (edit,) = run_script(backend, "INSERT INTO users (name) VALUES ('Bea')").edits
    assert edit.new_row == (2, "Bea")


def test_execute_function_omits_writes_without_effect(backend):
    script = "UPDATE users SET name = name; COMMIT; DELETE FROM users; ROLLBACK"
    assert run_script(backend, script).edits == ()


def test_execute_function_seeds_and_counts_random_values():
    def draw_value(seed):
        return backend.execute_function({}, lambda db: db.execute("SELECT random()").fetchone()[0], seed).result

    with closing(open_backend(None, SQL, NOW)) as backend:
        assert draw_value("a") == draw_value("a") != draw_value("b")
        assert backend.random_call_count == 3


@pytest.mark.parametrize(("name", "expected"), [("Bea", True), ("Ada", False)])
def test_can_restore_checks_unique_constraints(backend, name, expected):
    users = get_table(backend, "users")
    assert backend.can_restore({(users, (2,)): RowDiff(None, (2, name), KeyOrigin.GENERATED)}) is expected


@pytest.mark.parametrize("open_function", BACKEND_OPENERS.values(), ids=BACKEND_OPENERS)
def test_close_is_idempotent(request, open_function):
    backend = open_function(request)
    assert read_names(backend, {}) == ["Ada"]
    backend.close()
    backend.close()
    with pytest.raises(Exception, match="closed"):
        read_names(backend, {})
