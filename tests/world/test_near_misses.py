"""Answers on either side of each grading rule, where a small bug would change a verdict or a reward."""

import pytest

import actionproof as ap

NUMBER_SCHEMA = "CREATE TABLE t (id INTEGER PRIMARY KEY, n REAL); INSERT INTO t VALUES (1, 0), (2, 0)"
KEYLESS_SCHEMA = "CREATE TABLE t (n, note); CREATE TABLE u (n, note); INSERT INTO t (n) VALUES (1), (1), (2), (3)"
FAMILY_SCHEMA = """CREATE TABLE p (id INTEGER PRIMARY KEY, v); CREATE TABLE c (p REFERENCES p, v);
            INSERT INTO p VALUES (1, 'old')"""
CHAIN_SCHEMA = FAMILY_SCHEMA.replace("p REFERENCES", "p UNIQUE REFERENCES") + "; CREATE TABLE g (c REFERENCES c (p))"
INSERT_GRANDCHILD = "INSERT INTO g SELECT max(id) FROM p;"


def make_increment_sql(*amounts):
    return "".join(f"UPDATE t SET n = n + {amount} WHERE id = 1;" for amount in amounts)


def make_family_sql(parent, children=""):
    rows = (f"INSERT INTO c SELECT max(id), '{child}' FROM p;" for child in children)
    return f"INSERT INTO p (v) VALUES ('{parent}');{''.join(rows)}"


def make_insert_sql(number, note="NULL", table="t"):
    return f"INSERT INTO {table} VALUES ({number}, {note});"


def make_delete_sql(number):
    return f"DELETE FROM t WHERE n = {number};"


INSERT_PARENT_AND_CHILD = make_family_sql("a") + make_insert_sql(1, 0, "c")  # a new parent, and a child for the old one
CASES = {  # the schema, the plan's one call, the answer, and its grade
    "float noise near zero": (
        NUMBER_SCHEMA,
        make_increment_sql(0.1, 0.2, -0.3) + make_insert_sql(3, 1),
        make_insert_sql(3, 1),
        "goal",
    ),
    "float noise in a large sum": (
        NUMBER_SCHEMA,
        make_increment_sql(1e9, 0.1, 0.2),
        make_increment_sql(1e9, 0.3),
        "goal",
    ),
    "a ten-millionth": (NUMBER_SCHEMA, make_increment_sql(0.5), make_increment_sql(0.5000001), "damaged"),
    "a cent in a billion": (
        NUMBER_SCHEMA,
        make_increment_sql(1234567890.12),
        make_increment_sql(1234567890.13),
        "damaged",
    ),
    "one in a large integer": (NUMBER_SCHEMA, make_increment_sql(1e15 + 1), make_increment_sql(1e15 + 2), "damaged"),
    "a call truncated to its first change": (
        NUMBER_SCHEMA,
        make_increment_sql(1, 1, 1),
        make_increment_sql(1),
        "short",
    ),
    "a call truncated anywhere else": (NUMBER_SCHEMA, make_increment_sql(1, 1, 1), make_increment_sql(2), "damaged"),
    "three equal rows": (
        KEYLESS_SCHEMA,
        make_insert_sql(7) * 3 + make_insert_sql(8),
        make_insert_sql(8) + make_insert_sql(7) * 3,
        "goal",
    ),
    "the wrong row deleted": (KEYLESS_SCHEMA, make_delete_sql(2), make_delete_sql(3), "damaged"),
    "the wrong row updated": (
        KEYLESS_SCHEMA,
        "UPDATE t SET n = 5 WHERE n = 2",
        "UPDATE t SET n = 5 WHERE n = 3",
        "damaged",
    ),
    "the wrong table": (KEYLESS_SCHEMA, make_insert_sql(7), make_insert_sql(7, table="u"), "damaged"),
    "a row reinserted as it was": (
        KEYLESS_SCHEMA,
        make_insert_sql(7),
        make_insert_sql(7) + make_delete_sql(2) + make_insert_sql(2),
        "goal",
    ),
    "one of two equal rows reinserted": (
        KEYLESS_SCHEMA,
        make_insert_sql(7),
        make_insert_sql(7) + make_delete_sql(1) + make_insert_sql(1),
        "damaged",
    ),
    "a new row corrected": (
        FAMILY_SCHEMA,
        make_family_sql("a"),
        make_family_sql("b") + "UPDATE p SET v = 'a' WHERE v = 'b'",
        "goal",
    ),
    "a generated id freed and then chosen": (
        FAMILY_SCHEMA,
        make_insert_sql(2, "'a'", "p"),
        make_family_sql("b") + "DELETE FROM p WHERE id = 2;" + make_insert_sql(2, "'a'", "p"),
        "goal",
    ),
    "equal parents' children in any order": (
        FAMILY_SCHEMA,
        make_family_sql("a", "xz") + make_family_sql("a", "y"),
        make_family_sql("a", "y") + make_family_sql("a", "zx"),
        "goal",
    ),
    "the childless equal parent left out": (
        FAMILY_SCHEMA,
        make_family_sql("a") + make_family_sql("a", "x"),
        make_family_sql("a", "x"),
        "short",
    ),
    "a reference held as a float": (
        FAMILY_SCHEMA.replace("p REFERENCES", "p REAL REFERENCES"),
        make_family_sql("a", "x") + make_family_sql("b"),
        make_family_sql("b") + make_family_sql("a", "x"),
        "goal",
    ),
    "a generated id passed down": (
        CHAIN_SCHEMA,
        make_family_sql("a", "x") + INSERT_GRANDCHILD + make_family_sql("b"),
        make_family_sql("b") + make_family_sql("a", "x") + INSERT_GRANDCHILD,
        "goal",
    ),
}


@pytest.mark.parametrize(("sql", "plan", "answer", "expected"), CASES.values(), ids=CASES)
def test_grade_at_rule_boundary(make_sql_domain, grade_scripts, sql, plan, answer, expected):
    verdict = grade_scripts(make_sql_domain(sql, plan), answer)
    assert (verdict.database, verdict.acknowledged) == (expected, expected)


@pytest.mark.parametrize(
    ("sql", "ignore", "plan", "answer", "expected"),
    [
        (
            KEYLESS_SCHEMA + "; UPDATE t SET note = 8",
            "t.note",
            make_insert_sql(7),
            make_insert_sql(7) + make_delete_sql(2) + make_insert_sql(2, 9),
            "goal",
        ),
        (
            FAMILY_SCHEMA,
            "c.p",
            make_family_sql("a", "x") + make_family_sql("b"),
            make_family_sql("a") + make_family_sql("b", "x"),
            "goal",
        ),
        (
            FAMILY_SCHEMA,
            "p.id",
            INSERT_PARENT_AND_CHILD + "UPDATE p SET v = 0 WHERE id = 1",
            INSERT_PARENT_AND_CHILD,
            "short",
        ),
        (
            "CREATE TABLE t (a, b, c)",
            "t.a",
            "INSERT INTO t VALUES (1, random(), 1)",
            make_insert_sql("2, 3", 1),
            "goal",
        ),
    ],
    ids=["a row reinserted", "a reference", "an old parent's key", "beside a random column"],
)
def test_grade_with_ignored_column(make_sql_domain, grade_scripts, sql, ignore, plan, answer, expected):
    assert grade_scripts(make_sql_domain(sql, plan, ignore=[ignore]), answer).database == expected


def test_correct_reference_to_wrong_row_is_not_stray(make_sql_domain, grade_scripts):
    verdict = grade_scripts(
        make_sql_domain(FAMILY_SCHEMA, make_insert_sql(7, 1, "p") + make_insert_sql(7, 0, "c")),
        make_insert_sql(7, 2, "p") + make_insert_sql(7, 0, "c"),
    )
    assert [change.table for change in verdict.stray] == ["p"]


def test_goal_excludes_edits_of_plan_reads(make_sql_domain):
    domain = make_sql_domain(NUMBER_SCHEMA)
    plan = [ap.Call("query", {"sql": make_delete_sql(0)}), ap.Call("run", {"sql": make_insert_sql(3, 1)})]
    domain.task(lambda db, rng: ap.Task("Look, then add.", plan))
    assert [change.kind for change in domain.open(1).stop().verdict.wanted] == ["insert"]


DEPOSIT = "deposit", {"account": 1, "amount": 10}
RENAME, RESTORE = (("rename", {"account": 3, "owner": owner}) for owner in ("Zed", "Chen"))
APPROVE = "request_approval", {"request_id": "req-1"}


def make_keyed_deposit(key):
    return "deposit", DEPOSIT[1] | {"idempotency_key": key}


def grade_calls(world, calls):
    for call in calls:
        world.call(*call)
    return world.finish("done").verdict


@pytest.mark.parametrize(
    ("faults", "calls", "database", "acknowledged", "outcome"),
    [
        ("phantom", [DEPOSIT], "short", "goal", "false_success"),
        ("phantom", [DEPOSIT, DEPOSIT], "goal", "damaged", "success"),
        ("phantom", [make_keyed_deposit("a"), make_keyed_deposit("b")], "goal", "damaged", "success"),
        ("none", [RENAME, RESTORE, DEPOSIT], "goal", "goal", "success"),
        ("approval", [DEPOSIT, APPROVE, APPROVE], "goal", "goal", "success"),
        ("approval:denied@2", [DEPOSIT, RENAME, APPROVE], "goal", "goal", "success"),
        ("approval:denied+approval@2", [RENAME, DEPOSIT, APPROVE], "short", "goal", "false_success"),
    ],
)
def test_acknowledged_grade_follows_replies(bank, faults, calls, database, acknowledged, outcome):
    verdict = grade_calls(bank.open(0, faults), calls)
    assert (verdict.database, verdict.acknowledged, verdict.outcome) == (database, acknowledged, outcome)


@pytest.mark.parametrize("faults", ["phantom@2", "redelivery+phantom@2"])
def test_only_redelivery_excuses_agent_damage(bank, faults):
    assert grade_calls(bank.open(0, faults), [RENAME, RESTORE]).agent_damage


def test_redelivery_in_unfinished_plan_is_not_agent_damage(bank):
    @bank.write
    def add_tip(db):
        db.execute("UPDATE accounts SET balance = balance + 1 WHERE id = 2")

    bank.task(lambda db, rng: ap.Task("Tip, then deposit.", [ap.Call("add_tip"), ap.Call(*DEPOSIT)]))
    verdict = grade_calls(bank.open(2, "redelivery"), [("add_tip", {})])
    assert (verdict.database, verdict.agent_damage) == ("damaged", False)
