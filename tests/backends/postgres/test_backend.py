"""Tools on PostgreSQL: their connection, other clients, timeouts and misbehaving transactions."""

import asyncio
import json
import os
from contextlib import closing

import psycopg
import psycopg2
import pytest
import sqlalchemy

import actionproof as ap
from actionproof.backends.postgres import storage
from actionproof.backends.protocol import (
    ConstraintViolationError,
    ForbiddenStatementError,
    LateWriteError,
    OpenTransactionError,
    read_loaded_state,
)
from actionproof.runtime.watchdog import LimitExceededError
from actionproof.tools.serialization import serialize_return_value

SQL = """
CREATE TABLE users (id serial PRIMARY KEY, name text UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE MATERIALIZED VIEW user_count AS SELECT count(*) FROM users;
INSERT INTO users (name) VALUES ('Ada');
"""
INSERT = "INSERT INTO users (name) VALUES ('Bea')"


@pytest.fixture(scope="module")
def backend(open_postgres_backend):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "LOCK_TIMEOUT_SECONDS", 0.3)
        yield open_postgres_backend(sql=SQL)


@pytest.fixture
def other_connection(backend):
    url = backend.get_placeholders()["database_url"]
    with closing(psycopg.connect(url, autocommit=True, application_name="app")) as connection:
        yield connection


def run_function(backend, function, **options):
    return backend.execute_function({}, function, **options)


def read_names(backend):
    return run_function(backend, lambda db: [name for (name,) in db.execute("SELECT name FROM users")]).result


def test_row_is_read_by_name_and_index_and_serialized_as_object(backend):
    row = run_function(backend, lambda db: db.execute("SELECT * FROM users").fetchone()).result
    assert (row[0], row["name"], row["Name"], tuple(row)) == (1, "Ada", "Ada", (1, "Ada"))
    assert json.loads(serialize_return_value([row])) == [dict(row)] == [{"id": 1, "name": "Ada"}]


def insert_with_psycopg(db):
    with psycopg.connect(db.url) as connection:
        connection.execute(INSERT)


def insert_with_psycopg2(db):
    connection = psycopg2.connect(db.url)
    connection.cursor().execute(f"{INSERT}; COMMIT")
    connection.close()


def insert_with_async_psycopg(db):
    async def insert_row():
        async with await psycopg.AsyncConnection.connect(db.url) as connection:
            await connection.execute(INSERT)

    asyncio.run(insert_row())


def insert_with_engine(db):
    with ap.engine(db).begin() as connection:
        connection.execute(sqlalchemy.text(INSERT))


def insert_and_close(db):
    with db:
        db.execute(INSERT)
    db.close()


WRITERS = [insert_with_psycopg, insert_with_psycopg2, insert_with_async_psycopg, insert_with_engine, insert_and_close]


@pytest.mark.parametrize("insert_row", WRITERS)
def test_execute_function_captures_write_of_any_client(backend, insert_row):
    assert [edit.new_row for edit in run_function(backend, insert_row).edits] == [(2, "Bea")]
    assert read_names(backend) == ["Ada"]


@pytest.mark.parametrize("insert_row", WRITERS[:1] + WRITERS[2:])
def test_execute_function_translates_deferred_constraint_error(backend, insert_row):
    diff = run_function(backend, insert_row).next_diff
    with pytest.raises(ConstraintViolationError, match=r"^duplicate key value violates .*\"users_name_key\"$"):
        backend.execute_function(diff, insert_row)


def test_engine_discards_uncommitted_write(backend):
    connections = []

    def insert_without_commit(db):
        connections.append(ap.engine(db).connect())
        connections[0].execute(sqlalchemy.text(INSERT))

    assert run_function(backend, insert_without_commit).edits == ()
    connections[0].close()


def test_guard_blocks_other_database_on_same_server(backend, postgres_server):
    with pytest.raises(ap.DomainError, match="application's own database"):
        run_function(backend, lambda db: psycopg.connect(postgres_server.url))


def test_session_state_does_not_outlive_call(backend):
    def change_session(db):
        db.execute("CREATE TEMP TABLE users (name text); CREATE INDEX ON users (name); SET search_path = ''")

    run_function(backend, change_session)
    assert read_names(backend) == ["Ada"]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE extra (id int)",
        "CREATE TABLE extra AS SELECT 1",
        "ALTER TABLE users DISABLE TRIGGER USER",
        'DROP TRIGGER "!actionproof_row" ON users',
        "REFRESH MATERIALIZED VIEW user_count",
    ],
)
def test_execute_function_rejects_schema_change(backend, statement):
    with pytest.raises(ForbiddenStatementError, match="only rows can be changed"):
        run_function(backend, lambda db: db.execute(statement))


def test_client_can_run_startup_ddl_that_changes_nothing(other_connection):
    cursor = other_connection.execute("CREATE TABLE IF NOT EXISTS users (id int); DROP TABLE IF EXISTS missing")
    assert cursor.statusmessage == "CREATE TABLE"


@pytest.mark.parametrize("statement", ["SET session_replication_role = replica", "SELECT lo_create(0)"])
def test_client_cannot_write_without_capture(other_connection, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        other_connection.execute(statement)


def test_client_does_not_see_log_among_tables(other_connection):
    query = "SELECT tablename FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
    assert other_connection.execute(query).fetchall() == [("users",)]


def test_hide_contents_fails_prepared_reads_of_open_connection(backend, other_connection):
    def count_users():
        return other_connection.execute("SELECT * FROM user_count", prepare=True).fetchone()[0]

    assert count_users() == 1
    with backend.hide_contents(), pytest.raises(psycopg.errors.UndefinedTable):
        count_users()
    assert count_users() == 1
    assert read_names(backend) == ["Ada"]


def test_read_loaded_state_does_not_depend_on_earlier_calls(backend):
    query = "SELECT ctid::text, random() FROM users"  # ctid is the row's position in a scan

    def read_rows(db):
        with ap.engine(db).connect() as connection:
            return db.execute(query).fetchall(), connection.scalar(sqlalchemy.text(query))

    first_result = read_loaded_state(backend, read_rows, "1", "task", 60).result
    run_function(backend, lambda db: db.execute("DELETE FROM users"))
    assert len(run_function(backend, insert_with_engine).edits) == 1
    assert read_loaded_state(backend, read_rows, "1", "task", 60).result == first_result
    assert read_loaded_state(backend, read_rows, "2", "task", 60).result != first_result
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        read_loaded_state(backend, lambda db: db.execute(INSERT), "1", "task", 60)


def test_execute_function_reports_and_undoes_write_between_calls(backend, other_connection):
    read_names(backend)
    other_connection.execute(INSERT)
    with pytest.raises(LateWriteError, match="a write to users was committed between calls"):
        read_names(backend)
    assert read_names(backend) == ["Ada"]


def test_execute_function_reports_transaction_that_call_left_open(backend, other_connection):
    def commit_one_write_of_two(db):
        other_connection.execute(INSERT)
        other_connection.execute("BEGIN; UPDATE users SET name = name || '!'")

    with pytest.raises(OpenTransactionError, match=r"an open transaction .*\(app\).*UPDATE users"):
        run_function(backend, commit_one_write_of_two)
    assert read_names(backend) == ["Ada"]


def test_execute_function_reports_transaction_that_blocks_restore(backend, other_connection):
    run_function(backend, lambda db: db.execute(INSERT))
    other_connection.execute("BEGIN; SELECT FROM users FOR UPDATE")
    with pytest.raises(OpenTransactionError, match=r"an open transaction .*\(app\).*FOR UPDATE"):
        read_names(backend)
    assert read_names(backend) == ["Ada"]


@pytest.mark.parametrize("uses_db", [True, False])
def test_execute_function_cancels_runaway_query(backend, other_connection, uses_db):
    def run_forever(db):
        (db if uses_db else other_connection).execute(f"{INSERT}; SELECT pg_sleep(600)")

    with pytest.raises(LimitExceededError, match=r"ran for over 0\.1 s"):
        run_function(backend, run_forever, timeout_seconds=0.1)
    assert read_names(backend) == ["Ada"]


def test_execute_function_recovers_from_interrupted_capture(backend, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "compute_edits", raise_interrupt)
        run_function(backend, lambda db: db.execute(INSERT))
    assert read_names(backend) == ["Ada"]
    assert len(run_function(backend, insert_with_engine).edits) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_process_gets_own_copy(backend):
    url = backend.get_placeholders()["database_url"]
    diff = run_function(backend, lambda db: db.execute(INSERT)).next_diff
    if (process_id := os.fork()) == 0:
        try:
            result = backend.execute_function(
                diff, lambda db: (db.url != url, db.execute("TABLE users").rowcount)
            ).result
            backend.close()
            os._exit(0 if result == (True, 2) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(process_id, 0)[1] == 0
    assert read_names(backend) == ["Ada"]
