"""What `check` finds in servers, and the guard that precedes every write."""

import pytest

import actionproof as ap
from actionproof.backends.sqlite import file_backend
from actionproof.search.check import servers
from tests.servers.support import INSERT_SQL, create_database, make_sql_call, make_sql_domain


@pytest.fixture(autouse=True)
def shorten_waits(monkeypatch):
    monkeypatch.setattr(servers, "LATE_WRITE_WAIT_SECONDS", 0.6)
    monkeypatch.setattr(file_backend, "LOCK_TIMEOUT_SECONDS", 0.5)


def test_check_accepts_correct_server_and_leaves_source_unchanged(tmp_path):
    source = create_database(tmp_path / "tickets.sqlite")
    contents = source.read_bytes()
    assert ap.check(make_sql_domain(database=source), tasks=1) == []
    assert (list(tmp_path.iterdir()), source.read_bytes()) == ([source], contents)


@pytest.mark.parametrize("defect", ["outside_state", "late_write", "open_transaction"])
def test_check_finds_server_defect(defect):
    (problem,) = ap.check(make_sql_domain(defect), tasks=1)
    assert problem.kind == defect and "execute_sql" in problem.message


def test_settle_seconds_captures_late_write():
    world = make_sql_domain("late_write", settle_seconds=1).open()
    assert ap.play(ap.load_policy("trusting"), world).verdict.outcome == "success"


@pytest.mark.parametrize(
    ("prefix", "message"), [("", "is given the source"), ("path:", "no result of execute_sql depends on the copy")]
)
def test_server_on_source_gets_no_write(tmp_path, prefix, message):
    source = create_database(tmp_path / "tickets.sqlite")
    contents = source.read_bytes()
    domain = make_sql_domain(database=source, env={"OVERRIDE_PATH": f"{prefix}{tmp_path}/./tickets.sqlite"})
    with pytest.raises(ap.DomainError, match=message):
        domain.open()
    assert [problem.kind for problem in ap.check(domain)] == ["not_connected"]
    assert source.read_bytes() == contents


def test_connection_guard_does_not_send_check_that_writes(tmp_path):
    source = create_database(tmp_path / "tickets.sqlite")
    contents = source.read_bytes()
    domain = make_sql_domain(database=source, env={"OVERRIDE_PATH": f"path:{source}"})

    @domain.task
    def check_by_writing(db, rng):
        return ap.Task("Add a ticket.", [make_sql_call(INSERT_SQL)], [make_sql_call("DELETE FROM tickets")])

    assert [problem.kind for problem in ap.check(domain)] == ["not_connected"]
    assert source.read_bytes() == contents


def test_connection_check_replaces_checks():
    call = ap.Call("execute_sql", {"sql": "SELECT 1"})
    with pytest.raises(ap.DomainError, match="not connected"):
        make_sql_domain(connection_check=call).open()
