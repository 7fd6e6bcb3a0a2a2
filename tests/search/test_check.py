"""`check` reports each defect of a domain once, and nothing in a correct domain."""

import datetime
import itertools
import json
import random
import time
import uuid

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.domains import BUILT_IN_DOMAINS

SQL = """CREATE TABLE wallet (coins, views); INSERT INTO wallet VALUES (0, 0);
         CREATE TABLE log (id INTEGER PRIMARY KEY, note); CREATE TABLE audit (note)"""
SELECT_ALL = "SELECT coins, (SELECT count(*) FROM log), (SELECT count(*) FROM audit) FROM wallet"


@pytest.fixture(autouse=True)
def skip_sleep(monkeypatch, request):
    if "second" not in request.node.name:
        monkeypatch.setattr("actionproof.search.check.time.sleep", lambda seconds: None)


def make_domain(
    query=SELECT_ALL,
    make_note=str,
    make_reply=str,
    draw_amount=lambda rng: 1,
    has_key=False,
    checks=("show_wallet",),
    **options,
):
    """Return a domain that is correct with the default arguments."""
    domain = ap.Domain("wallet", sql=SQL, **options)

    @domain.read
    def show_wallet(db):
        return [list(row) for row in db.execute(query)]

    @domain.write(idempotency_key=has_key)
    def add_coins(db, coins: int):
        if coins < 0:
            raise ap.ToolError("too few")
        if coins:
            db.execute("UPDATE wallet SET coins = coins + ?", [coins])
            db.execute("INSERT INTO log (note) VALUES (?)", [make_note()])
            db.execute("INSERT INTO audit VALUES ('added')")
        return make_reply()

    @domain.task
    def fill_wallet(db, rng):
        amount = draw_amount(rng)
        write = ap.Call("add_coins", {"coins": amount})
        return ap.Task(
            f"Add {amount} coins.", [write], [write if name == write.tool else ap.Call(name) for name in checks]
        )

    return domain


@pytest.mark.parametrize(
    "domain", [*BUILT_IN_DOMAINS, make_domain(), make_domain(make_note=lambda: uuid.uuid4().hex, ignore=["log.note"])]
)
def test_check_finds_nothing_in_correct_domain(domain):
    assert ap.check(domain) == []


DEFECTS = [
    ({"draw_amount": lambda rng: -1}, "broken", "its plan fails at add_coins: too few"),
    ({"draw_amount": lambda rng: rng.randrange(5)}, "broken", "its plan changes nothing"),
    ({"make_reply": lambda: 1 / 0}, "broken", "tool add_coins of wallet has a bug: ZeroDivisionError"),
    ({"checks": ["peek"]}, "broken", "unknown tool 'peek'"),
    ({"checks": ["add_coins"]}, "broken", "checks must be reads"),
    (
        {"query": f"UPDATE wallet SET views = 1 RETURNING ({SELECT_ALL.replace(',', ' ||')})"},
        "read_writes",
        "show_wallet writes to wallet",
    ),
    ({"make_reply": itertools.count().__next__}, "unrepeatable", "different replies from add_coins"),
    ({"draw_amount": lambda rng: random.randint(1, 10**9)}, "unrepeatable", "one seed gives two different tasks"),
    ({"checks": []}, "blind_checks", "it has no checks"),
    ({"query": "SELECT views FROM wallet"}, "blind_checks", "a complete add_coins from a missing one"),
    ({"query": "SELECT coins FROM wallet"}, "blind_checks", "a complete add_coins from a partial one"),
    ({"query": "SELECT count(*) FROM log", "has_key": True}, "blind_checks", "a complete add_coins from a partial one"),
    ({"query": "SELECT count(*) FROM audit"}, "blind_checks", "a partial add_coins from a missing one"),
    ({"query": "SELECT DISTINCT note FROM audit", "has_key": True}, "blind_checks", "add_coins from a duplicated one"),
]


@pytest.mark.parametrize(("arguments", "kind", "message"), DEFECTS, ids=[message for _, _, message in DEFECTS])
def test_check_reports_each_defect_once(arguments, kind, message):
    (problem,) = ap.check(make_domain(**arguments))
    assert (problem.kind, problem.task) == (kind, "fill_wallet")
    assert message in problem.message


@pytest.mark.parametrize(
    "draw_value", [lambda: int(time.time()), lambda: str(datetime.date.today()), lambda: uuid.uuid4().hex]
)
def test_check_accepts_volatile_values_a_second_apart(draw_value):
    assert ap.check(make_domain(make_note=draw_value, make_reply=draw_value), tasks=1) == []


def test_check_detects_undrawn_value_that_changes_within_a_second():
    domain = make_domain(make_reply=lambda: int(time.time()) % 1000)
    assert ["different replies from add_coins" in problem.message for problem in ap.check(domain, tasks=1)] == [True]


def test_check_runs_reads_that_no_task_uses():
    domain = make_domain()

    @domain.read
    def weigh_coins(db, coins: int):
        db.execute("DELETE FROM log")

    assert ["weigh_coins writes to log" in problem.message for problem in ap.check(domain)] == [True]


def test_check_reports_missing_task_and_invalid_schema():
    domain = ap.Domain("bare", sql=SQL)

    @domain.read
    def draw_number(db, rng: random.Random): ...

    first, second = ap.check(domain)
    assert "has no task" in first.message and "tool draw_number" in second.message


def test_check_reports_progress():
    updates = []
    ap.check(make_domain(), 2, lambda *counts: updates.append(counts))
    assert updates == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_check_command_prints_problems_and_sets_exit_code(tmp_path, capfd):
    assert run_cli(["check", "--domain", "shop", "--tasks", "5"]) == 0
    assert capfd.readouterr().out == "shop: no problems in 5 tasks.\n"
    (tmp_path / "bare.py").write_text("import actionproof as ap\nbare = ap.Domain('bare', sql='CREATE TABLE t (a)')")
    assert run_cli(["check", "--domain", f"{tmp_path}/bare.py:bare", "--json"]) == 1
    assert [problem["kind"] for problem in json.loads(capfd.readouterr().out)["problems"]] == ["broken"]
    assert run_cli(["check", "--domain", "shoop"]) == 2
    assert "choose from: shop" in capfd.readouterr().err


def test_ignore_hint_fixes_blind_check_of_log():
    query = "SELECT coins, (SELECT count(*) FROM log) FROM wallet"
    (problem,) = ap.check(make_domain(query, has_key=True))
    ignored_names = json.loads(problem.message.partition("ignore=")[2])
    assert ap.check(make_domain(query, has_key=True, ignore=ignored_names)) == []
