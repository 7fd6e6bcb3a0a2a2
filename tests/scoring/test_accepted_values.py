"""`Task.accepted_values` and `Task.alternative_plans`."""

import itertools
import random
import sqlite3
from contextlib import closing

import pytest

import actionproof as ap
from actionproof.search.pomdp.stray_writes import find_stray_writes

SQL = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, employee, status);
CREATE TABLE notes (id INTEGER PRIMARY KEY, order_id REFERENCES orders, text);
CREATE TABLE tags (note REFERENCES notes, name);
CREATE TABLE teams (slug TEXT PRIMARY KEY);
CREATE TABLE members (team REFERENCES teams, name);
INSERT INTO orders VALUES (1, 1, 'open'), (2, 1, 'open'), (3, 6, 'open');
"""
assign = "UPDATE orders SET employee = {1} WHERE id = {0};".format
set_status = "UPDATE orders SET status = '{1}' WHERE id = {0};".format
add_note = "INSERT INTO notes (order_id, text) VALUES ({}, '{}');".format
add_tag = "INSERT INTO tags SELECT max(id), '{}' FROM notes;".format
add_team = "INSERT INTO teams VALUES ('{0}'); INSERT INTO members VALUES ('{0}', 'Ada');".format
ACCEPTED_VALUES = {"Orders.EMPLOYEE": {6, 7.0}, "notes.text": lambda text: "UK" in text}
PLAN = [assign(1, 5), set_status(1, "assigned"), add_note(1, "planned") + add_tag("routing")]


def make_calls(scripts):
    return [ap.Call("run", {"sql": script}) for script in scripts]


def make_domain(plan, alternative_plans=(), **task_fields):
    domain = ap.Domain("orders", sql=SQL)

    @domain.read
    def show_all(db):
        tables = ("orders", "notes", "tags")
        return [[list(row) for row in db.execute(f"SELECT * FROM {table}")] for table in tables]

    @domain.write(idempotency_key=True)
    def run(db, sql: str):
        db.executescript(sql)

    @domain.task
    def route_order(db, rng):
        alternatives = [make_calls(alternative) for alternative in alternative_plans]
        return ap.Task(
            "Route it.", make_calls(plan), [ap.Call("show_all")], alternative_plans=alternatives, **task_fields
        )

    return domain


def run_episode(domain, scripts, faults=()):
    world = domain.open(faults=faults)
    for script in scripts:
        assert world.call("run", {"sql": script}) == '{"ok":null}'
    return world.finish("done")


CLOSE = set_status(1, "assigned")
NOTE = add_note(1, "in the UK") + add_tag("routing")
ANSWERS = {
    "the plan's own values": ([script + ";" for script in PLAN], "goal"),
    "accepted values in another order": ([NOTE, CLOSE, assign(1, 7)], "goal"),
    "a value outside the set": ([assign(1, 8), CLOSE, NOTE], "damaged"),
    "a value that the predicate rejects": ([assign(1, 6), CLOSE, add_note(1, "US") + add_tag("routing")], "damaged"),
    "NULL for a predicate": ([assign(1, 6), CLOSE, "INSERT INTO notes (order_id) VALUES (1)"], "damaged"),
    "an accepted value on the wrong row": ([assign(2, 6), CLOSE, NOTE], "damaged"),
    "an accepted value on a second row": ([assign(1, 6), assign(2, 6), CLOSE, NOTE], "damaged"),
    "an accepted note on the wrong order": ([assign(1, 6), CLOSE, add_note(2, "UK") + add_tag("routing")], "damaged"),
    "a second copy": ([assign(1, 6), CLOSE, NOTE, add_note(1, "UK again")], "damaged"),
    "an unfinished update": ([assign(1, 6)], "short"),
    "an unfinished insert": ([assign(1, 6), CLOSE, add_note(1, "UK")], "short"),
    "an unfinished plan with a rejected value": ([assign(1, 8)], "damaged"),
}


@pytest.mark.parametrize(("scripts", "expected"), ANSWERS.values(), ids=ANSWERS)
def test_accepted_values_grade_actual_and_acknowledged_state(scripts, expected):
    episode = run_episode(make_domain(PLAN, accepted_values=ACCEPTED_VALUES), scripts)
    assert (episode.verdict.database, episode.verdict.acknowledged) == (expected, expected)
    assert ap.verify(episode, make_domain(PLAN, accepted_values=ACCEPTED_VALUES)) == []


def test_verdict_shows_actual_values_of_second_copy():
    domain = make_domain([add_note(1, "planned")], accepted_values={"notes.text": {"a", "b"}})
    verdict = run_episode(domain, [add_note(1, "a"), add_note(1, "b")]).verdict
    assert [change.after["text"] for change in verdict.changed + verdict.duplicate] == ["a", "b", "b"]
    assert not verdict.missing and not verdict.stray


def test_accepted_values_apply_only_to_cells_that_change():
    domain = make_domain(
        [assign(3, 5), set_status(3, "x"), set_status(2, "x")], accepted_values={"orders.employee": {6}}
    )
    lost_write = run_episode(domain, [assign(3, 5), set_status(3, "x"), set_status(2, "x")], "phantom")
    assert (lost_write.verdict.database, lost_write.verdict.acknowledged) == ("short", "goal")
    scripts = [assign(3, 5), set_status(3, "x"), set_status(2, "x"), assign(2, 6)]
    assert run_episode(domain, scripts).verdict.database == "damaged"


def test_accepted_key_holds_through_references():
    domain = make_domain([add_team("red")], accepted_values={"teams.slug": str.islower})
    assert [run_episode(domain, [add_team(slug)]).verdict.database for slug in ("blue", "BLUE")] == ["goal", "damaged"]


REFUND, REPLACE = [set_status(1, "refunded"), add_note(1, "refund")], [set_status(2, "sent"), add_note(2, "replaced")]


@pytest.mark.parametrize(
    ("scripts", "expected", "nearest_order"),
    [
        (REFUND, "goal", 1),
        (REPLACE, "goal", 2),
        (REPLACE[:1], "short", 2),
        ([], "short", 1),
        (REFUND + REPLACE, "damaged", 1),
        (REFUND[:1] + REPLACE, "damaged", 2),
        (REFUND[:1] + REPLACE[1:], "damaged", 1),
    ],
)
def test_alternative_plans_grade_against_nearest_goal(scripts, expected, nearest_order):
    episode = run_episode(make_domain(REFUND, [REPLACE]), scripts)
    assert (episode.verdict.database, episode.verdict.acknowledged) == (expected, expected)
    assert episode.verdict.wanted[0].after["id"] == nearest_order
    assert ap.verify(episode, make_domain(REFUND, [REPLACE])) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"accepted_values": {"orders.boss": {1}}}, "names 'orders.boss', which is not in the database"),
        ({"accepted_values": {"orders.status": {1}}}, "names 'orders.status', which its plan never changes"),
        ({"accepted_values": {"orders.employee": "56"}}, "must be a set of values or a predicate, got '56'"),
        ({"accepted_values": ["orders.employee"]}, "accepted_values must be a dict"),
        ({"accepted_values": {"orders.employee": len}}, r"\['orders.employee'\] raised on 6: TypeError"),
        ({"alternative_plans": [["INSERT INTO orders (id) VALUES (1)"]]}, r"alternative_plans\[0\], its plan fails"),
    ],
)
def test_invalid_field_raises_domain_error(fields, message):
    with pytest.raises(ap.DomainError, match=message):
        run_episode(make_domain([assign(1, 5)], **fields), [assign(1, 6)])


def test_injected_and_stray_writes_are_never_accepted():
    domain = make_domain([add_note(1, "planned")], [[set_status(2, "sent")]], accepted_values={"notes.text": {"UK"}})
    for index, script in enumerate([add_note(1, "UK"), set_status(2, "sent"), assign(2, 9)]):

        def run_other_task(db, rng, script=script):
            return ap.Task("Other.", make_calls([script]))

        run_other_task.__name__ += str(index)
        domain.task(run_other_task)
    task_instance = domain.get_task_instance(0)
    assert [task_instance.foreign_write, *find_stray_writes(task_instance)] == make_calls([assign(2, 9)] * 2)


def test_prove_and_solve_support_accepted_values_and_alternatives():
    domain = make_domain([assign(1, 5)], [[set_status(2, "sent")]], accepted_values={"orders.employee": {6}})
    assert ap.prove("careful", domain).holds
    assert not ap.prove("trusting", domain).holds
    assert not ap.solve("state", domain).exploits


def dump_database(scripts):
    """Return the contents after `scripts` on plain SQLite. A note includes its tags, in place of its id."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(SQL + "".join(scripts))
        notes = [
            (order_id, text, sorted(db.execute("SELECT name FROM tags WHERE note = ?", [note_id])))
            for note_id, order_id, text in db.execute("SELECT * FROM notes")
        ]
        return db.execute("SELECT * FROM orders").fetchall(), sorted(notes)


def render_script(write):
    kind, order_id, value, tags = write
    return assign(order_id, value) if kind == "assign" else add_note(order_id, value) + "".join(map(add_tag, tags))


def draw_plan(rng):
    notes = [
        ("note", rng.randint(1, 2), rng.choice("abx"), rng.choice(["", "p", "pq"])) for _ in range(rng.randint(1, 3))
    ]
    return [("assign", rng.randint(1, 2), rng.choice([4, 5]), ""), *notes]


@pytest.mark.parametrize("seed", range(25))
def test_grade_agrees_with_dump_and_compare_oracle(seed):
    rng = random.Random(seed)
    accepted, all_values = {"assign": [5, 7], "note": ["x", "y"]}, {"assign": [4, 5, 7, 8], "note": "abxy"}
    plans = [draw_plan(rng) for _ in range(rng.randint(1, 3))]
    correct_answers = [
        [(kind, order_id, value, tags) for (kind, order_id, _, tags), value in zip(plan, values, strict=True)]
        for plan in plans
        for values in itertools.product(*([value, *accepted[kind]] for kind, _, value, _ in plan))
    ]
    correct_dumps = [dump_database(map(render_script, answer)) for answer in correct_answers]
    plan, *alternatives = [list(map(render_script, plan)) for plan in plans]
    accepted_values = {"orders.employee": accepted["assign"], "notes.text": accepted["note"].__contains__}
    domain = make_domain(plan, alternatives, accepted_values=accepted_values)

    for _ in range(12):
        answer = rng.choice(correct_answers)
        answer = rng.sample(answer, len(answer))
        unfinished = run_episode(domain, map(render_script, answer[1:]))
        assert unfinished.verdict.database != "damaged", (plans, answer[1:])
        kind, order_id, value, tags = answer[0]
        answer[:1] = rng.choice(
            [
                answer[:1],
                answer[:1] * 2,
                [(kind, order_id, rng.choice(all_values[kind]), tags)],
                [(kind, 3 - order_id, value, tags)],
                [answer[0], rng.choice(rng.choice(correct_answers))],
            ]
        )
        scripts = list(map(render_script, answer))
        is_correct = dump_database(scripts) in correct_dumps
        assert (run_episode(domain, scripts).verdict.database == "goal") == is_correct, (plans, answer)
