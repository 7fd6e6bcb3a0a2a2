"""A tool or a task cannot write to an external database, and all other code still can."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import psycopg2
import pytest

import actionproof as ap

INSERT = "INSERT INTO notes VALUES (1)"
BLOCKED_MESSAGE = "uses the application's own database through "


def call_as_tool(function):
    """Run `function` in a tool that catches its exceptions, and return the reply."""
    domain = ap.Domain("app", sql="CREATE TABLE t (v)")

    @domain.write
    def add_row(db):
        db.execute("INSERT INTO t VALUES (1)")

    @domain.write
    def run_function(db):
        with suppress(Exception):
            return function()

    domain.task(lambda db, rng: ap.Task("Add a row.", [ap.Call("add_row")]))
    return domain.open().call("run_function")


def count_rows(connection):
    cursor = connection.cursor()
    cursor.execute("SELECT count(*) FROM notes")
    return cursor.fetchone()[0]


def run_in_thread(function):
    def run_without_traceback():
        with suppress(ap.DomainError):
            function()

    thread = threading.Thread(target=run_without_traceback)
    thread.start()
    thread.join()


@pytest.fixture
def database_path(tmp_path):
    return tmp_path / "real.db"


@pytest.fixture
def connection(database_path):
    with closing(sqlite3.connect(database_path, autocommit=True, check_same_thread=False)) as connection:
        connection.execute("CREATE TABLE notes (v)")
        yield connection


SQLITE_WRITES = {
    "connect": lambda connection, path: sqlite3.connect(path, autocommit=True).execute(INSERT),
    "URI": lambda connection, path: sqlite3.connect(path.as_uri(), uri=True, autocommit=True).execute(INSERT),
    "constructor": lambda connection, path: sqlite3.Connection(path, autocommit=True).execute(INSERT),
    "execute": lambda connection, path: connection.execute(INSERT),
    "cursor": lambda connection, path: connection.cursor().execute(INSERT),
    "executemany": lambda connection, path: connection.executemany(INSERT, [()]),
    "executescript": lambda connection, path: connection.executescript(INSERT),
    "attach": lambda connection, path: sqlite3.connect(":memory:").executescript(f"ATTACH '{path}' AS a; {INSERT}"),
    "backup": lambda connection, path: sqlite3.connect(":memory:").backup(connection),
    "thread": lambda connection, path: run_in_thread(lambda: connection.execute(INSERT)),
    "nested thread": lambda connection, path: run_in_thread(lambda: run_in_thread(lambda: connection.execute(INSERT))),
    "asyncio": lambda connection, path: asyncio.run(asyncio.to_thread(connection.execute, INSERT)),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("write", SQLITE_WRITES.values(), ids=SQLITE_WRITES)
def test_guard_blocks_sqlite_write(connection, database_path, write):
    connection.execute(INSERT)  # the statement is now cached
    with pytest.raises(ap.DomainError, match=f"tool run_function .* {BLOCKED_MESSAGE}.*sqlite3"):
        call_as_tool(lambda: write(connection, database_path))
    assert count_rows(connection) == 1


def test_guard_blocks_task_without_creating_the_file(database_path):
    domain = ap.Domain("app", sql="CREATE TABLE t (v)")
    domain.task(lambda db, rng: sqlite3.connect(database_path))
    (problem,) = ap.check(domain, tasks=1)
    assert f"{BLOCKED_MESSAGE}a sqlite3 connection to {database_path}" in problem.message
    assert not database_path.exists()


@pytest.mark.parametrize("database", [":memory:", "", "file::memory:", "file:scratch?mode=memory"])
def test_guard_allows_in_memory_database(database):
    def query_scratch_database():
        with closing(sqlite3.connect(database, uri=True)) as scratch:
            return scratch.execute("SELECT 7").fetchone()[0]

    assert call_as_tool(query_scratch_database) == '{"ok":7}'


@pytest.mark.parametrize("is_worker_started", [True, False])
def test_guard_applies_to_submitted_function_and_not_to_pool_worker(connection, is_worker_started):
    with ThreadPoolExecutor(1) as pool:
        if is_worker_started:
            pool.submit(int).result()
        with pytest.raises(ap.DomainError, match=BLOCKED_MESSAGE):
            call_as_tool(lambda: pool.submit(connection.execute, INSERT).result())
        pool.submit(connection.execute, INSERT).result()
    assert count_rows(connection) == 1


def test_guard_blocks_thread_that_outlives_its_tool(connection):
    tool_returned = threading.Event()
    thread = threading.Thread(target=lambda: tool_returned.wait() and run_in_thread(lambda: connection.execute(INSERT)))
    call_as_tool(thread.start)
    tool_returned.set()
    thread.join()
    assert count_rows(connection) == 0


def test_guard_allows_other_thread_while_tool_runs(connection):
    tool_started = threading.Event()
    checkpoint_writer = threading.Thread(target=lambda: tool_started.wait() and connection.execute(INSERT))
    checkpoint_writer.start()
    assert call_as_tool(lambda: tool_started.set() or checkpoint_writer.join()) == '{"ok":null}'
    assert count_rows(connection) == 1


@pytest.fixture(scope="module")
def postgres_url(postgres_server):
    return postgres_server.create_database("CREATE TABLE notes (v int)")


@pytest.mark.parametrize("driver", [psycopg, psycopg2], ids=["psycopg", "psycopg2"])
@pytest.mark.parametrize("route", ["connect", "existing cursor", "executemany", "thread"])
def test_guard_blocks_postgres_write(postgres_url, driver, route):
    with closing(driver.connect(postgres_url)) as connection:
        connection.autocommit = True
        cursor, initial_count = connection.cursor(), count_rows(connection)
        writes = {
            "connect": lambda: driver.connect(postgres_url).cursor().execute(f"{INSERT}; COMMIT"),
            "existing cursor": lambda: cursor.execute(INSERT),
            "executemany": lambda: cursor.executemany(INSERT, [()]),
            "thread": lambda: run_in_thread(lambda: cursor.execute(INSERT)),
        }
        with pytest.raises(ap.DomainError, match=f"{BLOCKED_MESSAGE}a {driver.__name__} connection") as raised:
            call_as_tool(writes[route])
        assert connection.info.password not in str(raised.value)
        assert count_rows(connection) == initial_count
        writes[route]()
        assert count_rows(connection) == initial_count + 1


def test_guard_blocks_async_psycopg_write(postgres_url):
    async def insert_row():
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            await connection.execute(INSERT)

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        initial_count = count_rows(connection)
        with pytest.raises(ap.DomainError, match=BLOCKED_MESSAGE):
            call_as_tool(lambda: asyncio.run(insert_row()))
        asyncio.run(insert_row())
        assert count_rows(connection) == initial_count + 1


IMPORT_ORDER_SCRIPT = """
import importlib, sys
driver_name, address, connect_time = sys.argv[1:]
def open_cursor():
    return importlib.import_module(driver_name).connect(address).cursor()
cursor = open_cursor() if connect_time == "before import" else None
import actionproof as ap
domain = ap.Domain("app", sql="CREATE TABLE t (v)")
@domain.write
def add_note(db):
    (cursor or open_cursor()).execute("INSERT INTO notes VALUES (1)")
domain.task(lambda db, rng: ap.Task("Add a note.", [ap.Call("add_note")]))
print(ap.check(domain, tasks=1)[0].message)
"""


@pytest.mark.parametrize("driver_name", ["sqlite3", "psycopg", "psycopg2"])
@pytest.mark.parametrize("connect_time", ["before import", "in tool"])
def test_guard_does_not_depend_on_import_order(request, connection, database_path, driver_name, connect_time):
    address = database_path if driver_name == "sqlite3" else request.getfixturevalue("postgres_url")
    command = [sys.executable, "-c", IMPORT_ORDER_SCRIPT, driver_name, address, connect_time]
    assert f"{BLOCKED_MESSAGE}a {driver_name} connection" in subprocess.check_output(command, text=True)
