"""Python functions as tools: transactions, errors, schemas and arguments."""

import datetime
import sqlite3
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field, SecretStr

import actionproof as ap

SQL = """CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE); INSERT INTO t VALUES (1, 'old');
         CREATE TABLE c (t REFERENCES t); CREATE TABLE d (t REFERENCES t DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER g BEFORE INSERT ON t WHEN new.v = 'bad' BEGIN SELECT RAISE(ROLLBACK, 'bad'); END"""


def insert_value(db, value, verb=""):
    return db.execute(f"INSERT {verb} INTO t (v) VALUES (?)", [value])


def make_domain(tool):
    domain = ap.Domain("d", sql=SQL)
    domain.write(tool)

    @domain.write
    def add_value(db, v: str):
        insert_value(db, v)

    @domain.read
    def list_values(db, nonce: int = 0):
        return " ".join(row["v"] for row in db.execute("SELECT v FROM t ORDER BY id"))

    domain.task(lambda db, rng: ap.Task("Add it.", [ap.Call("add_value", {"v": "goal"})]))
    return domain


def commit_twice(db):
    db.execute("BEGIN IMMEDIATE")
    insert_value(db, "a")
    db.commit()
    insert_value(db, "b")
    db.cursor().execute("commit transaction;")


def close_connection(db):
    insert_value(db, "a")
    insert_value(db, "b")
    db.isolation_level, db.autocommit, db.row_factory = None, True, None
    db.close()


def roll_back_twice(db):
    insert_value(db, "x")
    db.rollback()
    insert_value(db, "a")
    db.commit()
    insert_value(db, "y")
    db.execute("/* undo */ ROLLBACK -- it")
    insert_value(db, "b")


def execute_script(db):
    db.executescript("""PRAGMA foreign_keys = OFF; BEGIN; INSERT INTO t (v) VALUES ('a'); END;
        BEGIN; INSERT INTO t (v) VALUES ('x;y'); -- no
        ROLLBACK; INSERT INTO t (v) VALUES ('b')""")


def use_context_manager(db):
    with db:
        insert_value(db, "a")
    with suppress(sqlite3.IntegrityError), db:
        insert_value(db, "x")
        insert_value(db, "a")
    with suppress(sqlite3.IntegrityError), db:
        insert_value(db, "y")
        db.execute("INSERT INTO d VALUES (99)")
    insert_value(db, "b")


def trigger_conflict_rollback(db):
    insert_value(db, "a")
    db.commit()
    for value, verb in [("old", "OR ROLLBACK"), ("bad", "")]:
        with suppress(sqlite3.IntegrityError):
            insert_value(db, "x")
            insert_value(db, value, verb)
    insert_value(db, "b")


def use_savepoints(db):
    db.execute("SAVEPOINT s")
    insert_value(db, "x")
    db.execute("UPDATE t SET v = 'y' WHERE v = 'x'")
    db.execute("ROLLBACK TO SAVEPOINT s")
    insert_value(db, "a")
    db.execute("RELEASE s")
    db.execute("SAVEPOINT left_open")
    insert_value(db, "b")


def return_cursor(db):
    return db.execute("INSERT INTO t (v) VALUES ('a'), ('b') RETURNING v")


def use_raw_cursor(db):
    sqlite3.Cursor(db).execute("INSERT INTO t (v) VALUES ('a')").execute("COMMIT")
    db.executemany("INSERT INTO t (v) VALUES (?)", [["b"]])


@pytest.mark.parametrize(
    "tool",
    [
        commit_twice,
        close_connection,
        roll_back_twice,
        execute_script,
        use_context_manager,
        trigger_conflict_rollback,
        use_savepoints,
        return_cursor,
        use_raw_cursor,
    ],
)
def test_tool_transactions_are_isolated_from_other_worlds(tool):
    domain = make_domain(tool)
    world, other = domain.open(), domain.open()
    world.call("add_value", {"v": "first"})
    assert world.call(tool.__name__).startswith('{"ok"')
    assert [change.after["v"] for change in world.steps[-1].changes] == ["a", "b"]
    assert world.call("list_values") == '{"ok":"old first a b"}'
    assert other.call("list_values") == '{"ok":"old"}'
    assert world.call("list_values", {"nonce": 1}) == '{"ok":"old first a b"}'


def raise_tool_error(db):
    raise ap.ToolError("no")


@pytest.mark.parametrize(
    ("fail_call", "message"),
    [
        (raise_tool_error, '"no"'),
        (lambda db: insert_value(db, "old"), "UNIQUE"),
        (lambda db: insert_value(db, "old", "OR ROLLBACK"), "UNIQUE"),
        (lambda db: insert_value(db, "bad"), "bad"),
        (lambda db: db.execute("INSERT INTO c VALUES (99)"), "FOREIGN KEY"),
        (lambda db: db.execute("INSERT INTO d VALUES (99)"), "FOREIGN KEY"),
        (lambda db: db.execute("INSERT INTO t VALUES ('text', 'z')"), "datatype mismatch"),
        (lambda db: insert_value(db, 2**70), "cannot be stored"),
        (lambda db: insert_value(db, ["a list"]), "cannot be stored"),
        (lambda db: insert_value(db, "\ud800"), "cannot be stored"),
        (lambda db: db.executemany("INSERT INTO t (v) VALUES (?)", [["b"], [{}]]), "cannot be stored"),
    ],
)
def test_rejected_call_returns_error_and_reverts_commits(fail_call, message):
    def commit_then_fail(db):
        insert_value(db, "a")
        db.commit()
        fail_call(db)

    world = make_domain(commit_then_fail).open()
    reply = world.call("commit_then_fail")
    assert reply.startswith('{"error"') and message in reply
    assert world.call("list_values") == '{"ok":"old"}'
    assert world.stop().verdict.changed == []


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (lambda db: {}["key"], "KeyError"),
        (lambda db: db.execute("SELEKT"), "syntax error"),
        (lambda db: db.execute("SELECT ?"), "bindings"),
        (lambda db: db.execute("DROP TABLE c"), "changes the schema"),
        (lambda db: db.blobopen("t", "v", 1).write(b"x"), "readonly"),
        (lambda db: object(), "cannot be written as JSON"),
    ],
)
def test_tool_exception_names_tool_and_leaves_domain_usable(bug, message):
    def raise_bug(db):
        insert_value(db, "a")
        return bug(db)

    domain = make_domain(raise_bug)
    with pytest.raises(ap.DomainError, match=f"tool raise_bug of d has a bug: .*{message}"):
        domain.open().call("raise_bug")
    assert domain.open().call("list_values") == '{"ok":"old"}'


def test_tool_exception_with_open_cursor_leaves_domain_usable():
    def raise_bug(db):
        rows = db.execute("INSERT INTO t (v) VALUES ('a'), ('b') RETURNING v")
        raise KeyError(rows.rowcount)

    domain = make_domain(raise_bug)
    with pytest.raises(ap.DomainError) as exception_info:  # its traceback keeps the cursor alive
        domain.open().call("raise_bug")
    assert domain.open().call("list_values") == '{"ok":"old"}'
    assert "KeyError" in str(exception_info.value)


def test_lastrowid_is_reset_between_calls():
    def insert_duplicate(db):
        return insert_value(db, "old", "OR IGNORE").lastrowid

    world = make_domain(insert_duplicate).open()
    world.call("add_value", {"v": "a"})
    assert world.call("insert_duplicate") == '{"ok":0}'
    world.call("add_value", {"v": "b"})
    assert world.task_instance.domain.open().call("insert_duplicate") == '{"ok":0}'


def test_tool_can_mutate_its_arguments():
    def pop_item(db, items: list[str]):
        insert_value(db, items.pop() + str(db.execute("SELECT count(*) FROM t").fetchone()[0]))

    world = make_domain(pop_item).open()
    world.call("pop_item", {"items": ["a", "b"]})
    world.call("pop_item", {"items": ["a", "b"]})
    assert world.call("list_values") == '{"ok":"old b1 b2"}'


def test_cache_distinguishes_arguments_with_equal_repr():
    def reveal_secret(db, word: SecretStr):
        return word.get_secret_value()

    world = make_domain(reveal_secret).open()
    assert [world.call("reveal_secret", {"word": word}) for word in "ab"] == ['{"ok":"a"}', '{"ok":"b"}']


def test_schema_is_derived_from_signature():
    def book_day(
        db, day: datetime.date, schema: Annotated[int, Field(gt=0)], _note: str = Field("x", description="Why.")
    ):
        """Book a day."""
        return [day.year, schema, _note]

    world = make_domain(book_day).open()
    function = world.tools[0]["function"]
    assert (function["description"], function["parameters"]["required"]) == ("Book a day.", ["day", "schema"])
    assert function["parameters"]["properties"]["_note"] == {"type": "string", "default": "x", "description": "Why."}
    assert world.call("book_day", {"day": datetime.date(2027, 1, 4), "schema": 1}) == '{"ok":[2027,1,"x"]}'
    assert [tool["function"]["name"] for tool in world.tools[-3:]] == ["wait", "request_approval", "finish"]


def parameterless_tool(): ...
def finish(db): ...
def variadic_tool(db, *values): ...
def non_json_tool(db, connection: sqlite3.Connection): ...


@pytest.mark.parametrize("tool", [parameterless_tool, finish, variadic_tool, non_json_tool])
def test_domain_reports_unsuitable_tool_function(tool):
    with pytest.raises(ap.DomainError, match=tool.__name__):
        make_domain(tool).open().call(tool.__name__)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (lambda db, rng: None, "must return an ap.Task"),
        (lambda db, rng: ap.Task("x", ap.Call("add_value")), "a list of ap.Call"),
        (lambda db, rng: ap.Task("x", [("add_value", {})]), "is not an ap.Call"),
        (lambda db, rng: ap.Task("x", [ap.Call("add_value", {"v": object()})]), "Unable to serialize"),
        (lambda db, rng: ap.Task("x", [ap.Call("wait", {"seconds": 1})]), "own tools"),
        (lambda db, rng: ap.Task("x", [ap.Call("add_value", {"v": str(v)}) for v in range(51)]), "the limit is 50"),
        (lambda db, rng: insert_value(db, "a") and ap.Task("x", []), "may only read"),
        (lambda db, rng: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_domain_reports_invalid_task(task, message):
    domain = make_domain(commit_twice)
    task.__name__ = "broken"
    domain.task(task)
    with pytest.raises(ap.DomainError, match=rf"task broken \(seed 1\) of d: .*{message}"):
        domain.open(1)


def test_bytes_round_trip_as_base64():
    domain = ap.Domain("files", sql="CREATE TABLE files (body BLOB)")

    @domain.write
    def save_file(db, body: bytes):
        return db.execute("INSERT INTO files VALUES (?) RETURNING body", [body]).fetchone()[0]

    domain.task(lambda db, rng: ap.Task("Save it.", [ap.Call("save_file", {"body": b"\xfb\xff"})]))
    for encoded in ("-_8=", "+/8="):
        world = domain.open()
        assert world.call("save_file", {"body": encoded}) == '{"ok":"-_8="}'
        assert world.finish("done").verdict.outcome == "success"


def test_validator_exception_names_tool(bank):
    @bank.write
    def invert_number(db, n: Annotated[int, AfterValidator(lambda n: 1 / n)]): ...

    with pytest.raises(ap.DomainError, match=r"tool invert_number has a bug in a validator.*ZeroDivisionError"):
        bank.open().call("invert_number", {"n": 0})
