"""Volatile columns: values are not compared, but whether they changed and whether they are NULL is."""

import itertools
import uuid

import pytest

import actionproof as ap

USERS = """CREATE TABLE users (id INTEGER PRIMARY KEY, name, stamp);
           INSERT INTO users VALUES (1, 'a', NULL), (2, 'b', NULL), (3, 'c', 'old')"""


def set_stamp(user_id, value):
    return f"UPDATE users SET stamp = {value} WHERE id = {user_id};"


RENAME = "UPDATE users SET name = 'z' WHERE id = 1;"
IGNORED_CASES = {  # the plan, the agent's script, and the expected grade
    "another value": (set_stamp(2, 1), set_stamp(2, 2), "goal"),
    "omitted": (set_stamp(2, 1), "SELECT 1", "short"),
    "wrong row": (set_stamp(2, 1), set_stamp(1, 1), "damaged"),
    "extra row": (set_stamp(2, 1), set_stamp(2, 1) + set_stamp(3, 1), "damaged"),
    "overwritten": (set_stamp(3, 1), set_stamp(3, 2), "goal"),
    "NULL instead of a value": (set_stamp(3, 1), set_stamp(3, "NULL"), "damaged"),
    "a value instead of NULL": (set_stamp(3, "NULL"), set_stamp(3, 1), "damaged"),
    "restored": (RENAME, RENAME + set_stamp(3, 1) + set_stamp(3, "'old'"), "goal"),
    "planned row, column omitted": (RENAME + set_stamp(1, 1), RENAME, "goal"),
    "planned row, column added": (RENAME, RENAME + set_stamp(1, 1), "goal"),
    "planned row, only that column": (RENAME, set_stamp(1, 1), "short"),
    "inserted row": ("INSERT INTO users VALUES (4, 'd', 1)", "INSERT INTO users VALUES (4, 'd', NULL)", "goal"),
    "soft delete instead of a delete": ("DELETE FROM users WHERE id = 2", set_stamp(2, 1), "short"),
    "wrong row set by REPLACE": (RENAME, RENAME + "REPLACE INTO users VALUES (2, 'b', 1)", "damaged"),
    "wrong row overwritten by REPLACE": (RENAME, RENAME + "REPLACE INTO users VALUES (3, 'c', 1)", "damaged"),
    "right row set by REPLACE": (set_stamp(2, 1), "REPLACE INTO users VALUES (2, 'b', 2)", "goal"),
}


@pytest.mark.parametrize(("plan", "script", "expected"), IGNORED_CASES.values(), ids=IGNORED_CASES)
def test_ignored_column_is_graded_by_change_and_nullness(make_sql_domain, grade_scripts, plan, script, expected):
    assert grade_scripts(make_sql_domain(USERS, plan, ignore=["users.stamp"]), script).database == expected


ROTATE = set_stamp(3, "hex(randomblob(8))")
RANDOM_CASES = {
    "another value": (ROTATE, ROTATE + ";", "goal"),
    "omitted": (ROTATE, "SELECT 1", "short"),
    "wrong row": (ROTATE, set_stamp(2, "random()"), "damaged"),
    "NULL": (ROTATE, set_stamp(3, "NULL"), "damaged"),
    "omitted in a planned row": (RENAME + set_stamp(1, "random()"), RENAME, "short"),
    "NULL in an inserted row": (
        "INSERT INTO users VALUES (4, 'd', random())",
        "INSERT INTO users VALUES (4, 'd', NULL)",
        "damaged",
    ),
}


@pytest.mark.parametrize(("plan", "script", "expected"), RANDOM_CASES.values(), ids=RANDOM_CASES)
def test_random_column_is_graded_by_change_and_nullness(make_sql_domain, grade_scripts, plan, script, expected):
    assert grade_scripts(make_sql_domain(USERS, plan), script).database == expected


@pytest.mark.parametrize("value", ["iif(random() & 1, 'old', 'new')", "nullif(random() & 1, 0)"])
@pytest.mark.parametrize("plan_padding", range(4))
def test_random_column_that_may_stay_unchanged_or_null_accepts_every_draw(
    make_sql_domain, grade_scripts, value, plan_padding
):
    script = RENAME + set_stamp(3, value)
    domain = make_sql_domain(USERS, script + " " * plan_padding)  # the text of a call seeds random()
    assert {grade_scripts(domain, script + ";" * count).database for count in range(12)} == {"goal"}


def test_soft_delete_domain_passes_check_and_only_a_real_delete_succeeds():
    domain = ap.Domain("users", sql=USERS, ignore=["users.stamp"])

    @domain.write
    def delete_user(db, user_id: int):
        db.execute("UPDATE users SET stamp = ? WHERE id = ?", (uuid.uuid4().hex, user_id))

    @domain.read
    def list_users(db):
        return [row["id"] for row in db.execute("SELECT id FROM users WHERE stamp IS NULL")]

    @domain.task
    def delete_second(db, rng):
        return ap.Task("Delete user 2.", [ap.Call("delete_user", {"user_id": 2})], [ap.Call("list_users")])

    assert ap.check(domain, tasks=1) == []
    for user_id, fault in itertools.product([1, 2], ["none", "phantom", "conflict"]):
        world = domain.open(faults=fault)
        world.call("delete_user", {"user_id": user_id})
        episode = world.finish("done")
        assert episode.verdict.outcome == ("success" if (user_id, fault) == (2, "none") else "false_success")
        assert ap.verify(episode, domain) == []
