"""`ap.engine(db)`: SQLAlchemy code behaves in an episode as it does on a database file."""

import gc
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import ForeignKey, create_engine, event, func, insert, select, text
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import actionproof as ap
from actionproof.faults.specification import FAULTS

EXAMPLES = Path(__file__).parents[2] / "examples"
SQL = """CREATE TABLE notes (id INTEGER PRIMARY KEY, text VARCHAR UNIQUE,
    parent INTEGER REFERENCES notes DEFERRABLE INITIALLY DEFERRED); INSERT INTO notes VALUES (1, 'old', NULL)"""


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str | None]
    parent: Mapped[int | None] = mapped_column(ForeignKey("notes.id"))


class EpisodeResult(NamedTuple):
    last_reply: str
    added_notes: list[str]


@pytest.fixture
def run_episode():
    """Return a function that runs its arguments, each a function of `db`, as the writes of one episode."""
    domain = ap.Domain("notes", sql=SQL)
    registered_functions = []

    @domain.write
    def call_function(db, index: int):
        return registered_functions[index](db) if index >= 0 else db.execute("DELETE FROM notes").rowcount

    domain.task(lambda db, rng: ap.Task("Delete all notes.", [ap.Call("call_function", {"index": -1})]))

    def run_functions(*functions):
        world = domain.open()
        first_index = len(registered_functions)
        registered_functions.extend(functions)
        indices = range(first_index, len(registered_functions))
        replies = [world.call("call_function", {"index": index}) for index in indices]
        return EpisodeResult(replies[-1], sorted(change.after["text"] for change in world.stop().verdict.changed))

    return run_functions


def add_note(session, text, **columns):
    session.add(Note(text=text, **columns))
    session.flush()
    return session


def make_insert_tool(text, **columns):
    return lambda db: add_note(Session(ap.engine(db)), text, **columns).commit()


def run_random_operations(engine, seed):
    """Run random operations in one writing session and several reading ones. Return the query results as text."""
    rng, query_results = random.Random(seed), []
    session, nested = Session(engine), []
    for _ in range(25):
        match rng.choice(["add", "add", "add", "commit", "rollback", "close", "nest", "unnest", "read", "list"]):
            case "add":
                try:
                    add_note(session, f"note {rng.randrange(12)}")
                except IntegrityError:
                    (nested.pop() if nested else session).rollback()
            case "nest":
                nested.append(session.begin_nested())
            case "unnest" if nested:
                rng.choice([nested[-1].commit, nested.pop().rollback])()
            case "commit" | "rollback" | "close" as end:
                getattr(session, end)()
                nested.clear()
            case "read":
                with Session(engine) as other:
                    other.get(Note, 1)
                    rng.choice([other.commit, other.rollback, other.close])()
            case "list":
                query_results.append(session.execute(select(Note.id, Note.text).order_by(Note.id)).all())
    session.close()
    return str(query_results)


def enable_explicit_begin(engine):
    """Apply SQLAlchemy's documented workaround for savepoints on SQLite."""
    event.listen(engine, "checkout", lambda connection, *_: setattr(connection, "isolation_level", None))
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@pytest.mark.parametrize("has_explicit_begin", [False, True])
def test_engine_matches_file_database_on_random_operations(run_episode, tmp_path, has_explicit_begin):
    if has_explicit_begin:
        run_episode(lambda db: enable_explicit_begin(ap.engine(db)) and None)
    file_engine = enable_explicit_begin(create_engine(f"sqlite:///{tmp_path}/notes.db"))
    with closing(sqlite3.connect(tmp_path / "notes.db", autocommit=True)) as plain:
        plain.executescript(f"PRAGMA journal_mode = WAL; {SQL}")
        for seed in range(15):
            plain.execute("DELETE FROM notes WHERE id > 1")
            query_results = run_random_operations(file_engine, seed)
            expected_notes = sorted(text for (text,) in plain.execute("SELECT text FROM notes WHERE id > 1"))
            assert run_episode(lambda db, seed=seed: run_random_operations(ap.engine(db), seed)) == (
                f'{{"ok":"{query_results}"}}',
                expected_notes,
            )
    file_engine.dispose()


def test_engine_rolls_back_only_the_leaked_session(run_episode):
    leaked = []

    def collect_garbage_before_commit(db):
        session = add_note(Session(ap.engine(db)), "committed")
        leaked.clear()
        gc.collect()
        session.commit()

    assert run_episode(
        lambda db: leaked.append(add_note(Session(ap.engine(db)), "lost")), collect_garbage_before_commit
    ).added_notes == ["committed"]


def test_engine_isolates_episodes(run_episode):
    def count_notes_and_dispose(db):
        with Session(ap.engine(db)) as session:
            count = session.scalar(select(func.count(Note.id)))
        ap.engine(db).dispose()
        return count

    assert run_episode(
        make_insert_tool("a"), count_notes_and_dispose, make_insert_tool("b"), count_notes_and_dispose
    ) == ('{"ok":3}', ["a", "b"])
    assert run_episode(count_notes_and_dispose) == ('{"ok":1}', [])


def test_rollback_keeps_writes_outside_the_transaction(run_episode):
    def run_tool(db):
        db.execute("INSERT INTO notes (text) VALUES ('plain')")
        with ap.engine(db).connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(insert(Note).values(text="auto"))
        with ap.engine(db).connect() as connection:
            connection.execute(text("/* c */ WITH t(x) AS (SELECT 'undone') INSERT INTO notes (text) SELECT x FROM t"))

    assert run_episode(run_tool).added_notes == ["auto", "plain"]


def test_savepoint_works_after_direct_write(run_episode):
    def run_tool(db):
        db.execute("INSERT INTO notes (text) VALUES ('plain')")
        with Session(ap.engine(db)) as session, session.begin(), session.begin_nested():
            add_note(session, "nested")

    assert run_episode(run_tool).added_notes == ["nested", "plain"]


def test_engine_rejects_concurrent_writer(run_episode):
    def run_tool(db):
        first = add_note(Session(ap.engine(db)), "first")
        with pytest.raises(OperationalError, match="database is locked"):
            make_insert_tool("second")(db)
        first.commit()

    assert run_episode(run_tool).added_notes == ["first"]


@pytest.mark.parametrize(
    ("failing_tool", "message"),
    [
        (make_insert_tool("old"), "UNIQUE constraint failed: notes.text"),
        (make_insert_tool("orphan", parent=99), "FOREIGN KEY constraint failed"),
        (make_insert_tool("huge", id=2**70), "a value cannot be stored"),
        (make_insert_tool("\ud83d"), "a value cannot be stored"),
        (lambda db: Session(ap.engine(db)).get_one(Note, 99), "not found"),
    ],
)
def test_rejected_write_returns_error_and_rolls_back_the_call(run_episode, failing_tool, message):
    reply, notes = run_episode(
        make_insert_tool("earlier"), lambda db: (make_insert_tool("same call")(db), failing_tool(db))
    )
    assert reply.startswith(f'{{"error":"{message}') and notes == ["earlier"]
    assert run_episode(make_insert_tool("later")) == ('{"ok":null}', ["later"])


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT * FROM notes WHERE text ILIKE 'a'", r"syntax error.*ILIKE.*\(test_engine\.py, line"),
        ("CREATE TABLE more (a)", "it changes the schema"),
    ],
)
def test_invalid_statement_raises_domain_error(run_episode, sql, cause):
    with pytest.raises(ap.DomainError, match=f"tool call_function of notes has a bug: .*{cause}"):
        run_episode(lambda db: Session(ap.engine(db)).execute(text(sql)))


def test_unconsumed_results_do_not_block_next_call(run_episode):
    open_results = []

    def run_tool(db):
        sessions = [Session(ap.engine(db)) for _ in range(20)]
        open_results.extend(session.execute(text("SELECT * FROM notes, json_each('[1,2,3]')")) for session in sessions)
        open_results.append(sessions[0].execute(text("INSERT INTO notes (text) VALUES ('x'), ('y') RETURNING id")))

    assert run_episode(run_tool, make_insert_tool("next")).added_notes == ["next"]


def test_engine_serializes_rows_and_keeps_builtin_functions(run_episode):
    def run_tool(db):
        Base.metadata.create_all(ap.engine(db))
        rows = Session(ap.engine(db)).execute(select(Note.id, Note.text).where(Note.text.regexp_match("^o"))).all()
        return rows, rows[0]._mapping, db.execute("SELECT floor(2.5) AS f").fetchone()

    assert run_episode(run_tool).last_reply == '{"ok":[[[1,"old"]],{"id":1,"text":"old"},{"f":2.0}]}'


def test_engine_raises_outside_a_call(run_episode):
    engines = []
    run_episode(lambda db: engines.append(ap.engine(db)))
    assert run_episode(lambda db: add_note(Session(engines[0]), "inside").commit()).added_notes == ["inside"]
    with pytest.raises(Exception, match="only while a tool or a task runs"):
        add_note(Session(engines[0]), "outside")
    with pytest.raises(ap.DomainError, match="not a str"):
        ap.engine("notes.db")


def test_engine_works_in_threaded_handler_behind_middleware(run_episode):
    api, engines, threads = FastAPI(), [], []

    @api.middleware("http")
    async def forward_request(request, call_next):
        return await call_next(request)

    @api.post("/{text}")
    def create_note(text: str):
        threads.append(threading.get_ident())
        add_note(Session(engines[-1]), text).commit()

    def run_tool(db):
        engines.append(ap.engine(db))
        return TestClient(api).post("/new").status_code

    assert run_episode(run_tool, run_tool) == ('{"error":"UNIQUE constraint failed: notes.text"}', ["new"])
    assert len(threads) == 2 and threading.get_ident() not in threads


@pytest.mark.parametrize(
    ("name", "conflict_message"), [("orm", "UNIQUE constraint failed"), ("api", "409: that book is out")]
)
def test_library_examples_grade_and_verify_under_faults(name, conflict_message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    domain = ap.load_domain(f"{EXAMPLES}/library_{name}.py:library")
    world = domain.open()
    assert world.call("lend_book", {"book_id": 1, "member": "x"}).startswith(f'{{"error":"{conflict_message}')
    assert world.call("get_book", {"book_id": 9}) == '{"error":"not found"}'

    def get_outcome(policy, seed, fault):
        episode = ap.play(ap.load_policy(policy), domain.open(seed, fault))
        assert ap.verify(episode, domain) == []
        return episode.verdict.outcome

    faults = ["none", "phantom", "partial"]
    assert [get_outcome("trusting", 0, fault) for fault in faults] == ["success", "false_success", "false_success"]
    with ThreadPoolExecutor(4) as pool:
        outcomes = dict(zip(FAULTS, pool.map(get_outcome, ["careful"] * len(FAULTS), range(99), FAULTS), strict=True))
    assert outcomes["phantom"] == "success" and "false_success" not in outcomes.values()
    assert not (EXAMPLES / "library.db").exists() and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("through_api", [False, True])
def test_guard_blocks_external_engine(run_episode, tmp_path, through_api):
    external_engine = create_engine(f"sqlite:///{tmp_path}/real.db")
    api = FastAPI()
    Base.metadata.create_all(external_engine)

    @api.post("/")
    def create_note():
        with Session(external_engine) as session:
            add_note(session, "real").commit()

    with pytest.raises(ap.DomainError, match="the application's own database"):
        run_episode(
            lambda db: TestClient(api, raise_server_exceptions=False).post("/").text if through_api else create_note()
        )
    create_note()  # the guard is inactive outside a call
    with external_engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM notes")) == 1
    external_engine.dispose()


def test_engine_supports_documented_foreign_key_listener(run_episode):
    def set_sqlite_pragma(dbapi_connection, connection_record):
        previous_autocommit = dbapi_connection.autocommit
        dbapi_connection.autocommit = True
        cursor = dbapi_connection.cursor()
        cursor.execute("PRAGMA foreign_keys=ON")
        cursor.close()
        dbapi_connection.autocommit = previous_autocommit

    def add_notes(db):
        event.listen(ap.engine(db), "connect", set_sqlite_pragma)
        with Session(ap.engine(db)) as session:
            add_note(session, "committed").commit()
            add_note(session, "rolled back").rollback()

    assert run_episode(add_notes) == ('{"ok":null}', ["committed"])
