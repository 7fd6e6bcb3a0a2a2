"""An episode's replies and grade depend on its own calls alone."""

import json
import random
import sqlite3

import pytest

import actionproof as ap

SQL = """CREATE TABLE users (id INTEGER PRIMARY KEY, prefs TEXT, note, seen_at, code);
         CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, user_id REFERENCES users);
         INSERT INTO users (id, prefs) VALUES (1, '{}'), (2, '{}')"""
PLAN_PREFS = {"a": 1, "b": {"x": 1, "y": [2]}}
PREFS = [
    PLAN_PREFS,
    {"b": {"x": 1, "y": [2]}, "a": 1},
    {"a": 1, "b": {"y": [2], "x": 1}},
    {"a": 1.0, "b": {"x": 1, "y": [2]}},
    {"a": True, "b": {"x": 1, "y": [2]}},
]
NOTES = [
    *({"value": value} for value in (1, 1.0, True, "1", 0.0, -0.0, [1], [1.0], {"a": 1, "b": 2}, {"b": 2, "a": 1})),
    *({"tags": tags} for tags in ([0, 8], [8, 0], [])),  # 0 and 8 collide, so the set keeps their insertion order
    {"value": "default"},
    {},
]


def make_domain():
    domain = ap.Domain("prefs", sql=SQL, ignore=["users.seen_at"])

    @domain.write(idempotency_key=True)
    def set_prefs(db, user_id: int, prefs: dict):
        db.execute("UPDATE users SET prefs = ?, code = random() WHERE id = ?", (json.dumps(prefs), user_id))
        return [db.execute("INSERT INTO events (user_id) VALUES (?)", [user_id]).lastrowid, prefs]

    @domain.write
    def set_note(db, value=(), tags: frozenset[int] = frozenset([5])):
        db.execute("UPDATE users SET note = ?, seen_at = 1 WHERE id = 1", [repr((value, list(tags)))])

    @domain.read
    def list_users(db, as_bytes: bool = False):
        if as_bytes:
            db.text_factory = bytes
        return db.execute("SELECT * FROM users").fetchall()

    @domain.task
    def set_both(db, rng):
        return ap.Task("Set both.", [ap.Call("set_prefs", {"user_id": id, "prefs": PLAN_PREFS}) for id in (1, 2)])

    return domain


def sample_call(rng):
    prefs = {"user_id": rng.randint(1, 2), "prefs": rng.choice(PREFS), "idempotency_key": rng.choice([None, "k"])}
    read = {"as_bytes": rng.random() < 0.3}
    return rng.choice([("set_prefs", prefs)] * 3 + [("set_note", rng.choice(NOTES)), ("list_users", read)])


def play_calls(domain, calls, fault="none"):
    world = domain.open(faults=fault)
    for tool, arguments in calls:
        world.call(tool, arguments)
    return world.finish("done")


@pytest.mark.parametrize("seed", range(3))
def test_grade_does_not_depend_on_what_ran_before(seed):
    rng, shared_domain, grades = random.Random(seed), make_domain(), set()
    for _ in range(80):
        calls = [sample_call(rng) for _ in range(rng.randint(1, 3))]
        fault = rng.choice(["none", "none", "none", "partial", "phantom@2", "redelivery", "timeout:late"])
        episode = play_calls(shared_domain, calls, fault)
        assert repr(episode) == repr(play_calls(make_domain(), calls, fault))
        grades.add(episode.verdict.database)
    assert grades == {"goal", "short", "damaged"}


def test_cache_separates_all_arguments_that_a_tool_can_distinguish():
    domain = make_domain()
    notes = [play_calls(domain, [("set_note", note)]).steps[0].changes[0].after["note"] for note in NOTES]
    assert len(set(notes)) == len(NOTES)


@pytest.mark.parametrize("fault", ["timeout:after", "partial"])
def test_retry_with_reordered_keys_is_the_same_request(fault):
    calls = [("set_prefs", {"user_id": 1, "prefs": prefs, "idempotency_key": "k"}) for prefs in PREFS[:2]]
    episode = play_calls(make_domain(), [*calls, ("set_prefs", {"user_id": 2, "prefs": PREFS[2]})], fault)
    assert episode.steps[1].reply.startswith('{"ok":')
    assert episode.verdict.outcome == "success"


def test_text_factory_of_a_tool_does_not_affect_captured_rows():
    domain = make_domain()

    @domain.write
    def set_code(db):
        db.text_factory = bytes
        db.execute("UPDATE users SET code = 'x' WHERE id = 1")

    (change,) = play_calls(domain, [("set_code", {})]).verdict.changed
    assert (change.before["prefs"], change.after["code"]) == ("{}", "x")


@pytest.mark.parametrize(
    ("planned", "actual", "expected"),
    [
        ('{"a": 1, "b": [2, {"c": 3, "d": 4}]}', ' {"b":[2,{"d":4,"c":3}],\n"a":1.0}', "goal"),
        ('["é"]', '["\\u00e9"]', "goal"),
        ("[1, 2]", "[2, 1]", "damaged"),
        ('{"a": 1}', '{"a": true}', "damaged"),
        ('{"a": 1}', '{"a": "1"}', "damaged"),
        ('{"a": "x y"}', '{"a": "xy"}', "damaged"),
        ('{"a": 1}', '{"a": 2, "a": 1}', "damaged"),
        ("[9007199254740993]", "[9007199254740992]", "damaged"),
        ("[1e999]", "[2e999]", "damaged"),
        ("1.10", "1.1", "damaged"),
        ("[not json]", "[not  json]", "damaged"),
        pytest.param("[" * 100_000, "[" * 100_000, "goal", id="deep nesting"),
    ],
)
def test_json_text_is_compared_by_content(make_sql_domain, grade_scripts, planned, actual, expected):
    insert = "INSERT INTO t VALUES ('{}')".format
    assert (
        grade_scripts(make_sql_domain("CREATE TABLE t (v TEXT)", insert(planned)), insert(actual)).database == expected
    )


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 45), reason="JSONB needs SQLite 3.45")
def test_jsonb_is_compared_by_content(make_sql_domain, grade_scripts):
    insert = "INSERT INTO t VALUES (jsonb('{}'))".format
    domain = make_sql_domain("CREATE TABLE t (v)", insert('{"a":1,"b":2}'))
    assert grade_scripts(domain, insert('{"b":2,"a":1}')).database == "goal"
    assert grade_scripts(domain, insert('{"b":1,"a":2}')).database == "damaged"
