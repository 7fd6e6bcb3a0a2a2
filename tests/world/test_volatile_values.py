"""Domains with UUID keys and timestamps: detection, references, scripts, searches and replays."""

import datetime
import itertools
import json
import random
import subprocess
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

import pydantic
import pytest

import actionproof as ap
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.episodes.files import serialize_json
from actionproof.episodes.loop import play
from actionproof.faults.mix import DEFAULT_CONDITIONS
from actionproof.policies.scripts import ScriptPolicy, careful, trusting
from actionproof.tools.results import ToolResult

SCHEMA = """
CREATE TABLE orders (id TEXT PRIMARY KEY, customer, created_at, updated_at, deleted_at);
CREATE TABLE lines (id TEXT PRIMARY KEY, order_id REFERENCES orders, item, created_at);
CREATE TABLE counters (order_count);
INSERT INTO counters VALUES (1);
INSERT INTO orders VALUES ('old', 'Ada', '2020-01-01 00:00:00', '2020-01-01 00:00:00', NULL);
"""
CLOCKS = {
    "microseconds": lambda: datetime.datetime.now(datetime.UTC).isoformat(),
    "seconds": lambda: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time())),
    "days": lambda: datetime.date.today().isoformat(),
    "unix": lambda: int(time.time()),
}
NEW_ORDER_ID = ap.ResultReference(0, "order.id")


def make_order_domain(clock="microseconds", has_keys=True, reference=NEW_ORDER_ID):
    """Seed 0 creates an order and adds a line to it. Seed 1 renames and soft-deletes the loaded order."""
    domain, read_clock = ap.Domain("orders", sql=SCHEMA), CLOCKS[clock]

    @domain.read
    def list_rows(db):
        return {table: db.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall() for table in get_table_names()}

    @domain.read
    def get_order(db, order_id: str):
        if row := db.execute("SELECT * FROM orders WHERE id = ?", [order_id]).fetchone():
            return row
        raise ap.ToolError(f"no order {order_id}")

    @domain.write(idempotency_key=has_keys)
    def create_order(db, customer: str):
        order_id, now = str(uuid.uuid4()), read_clock()
        db.execute("UPDATE counters SET order_count = order_count + 1")
        db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, NULL)", [order_id, customer, now, now])
        return {"order": {"id": order_id, "created_at": now}}

    @domain.write(idempotency_key=has_keys)
    def add_line(db, order_id: str, item: str):
        db.execute("INSERT INTO lines VALUES (?, ?, ?, ?)", [f"ln_{uuid.uuid4().hex}", order_id, item, read_clock()])
        db.execute("UPDATE orders SET updated_at = ? WHERE id = ?", [read_clock(), order_id])

    @domain.write
    def rename_order(db, order_id: str, customer: str):
        db.execute("UPDATE orders SET customer = ?, updated_at = ? WHERE id = ?", [customer, read_clock(), order_id])

    @domain.write
    def delete_order(db, order_id: str):
        db.execute("UPDATE orders SET deleted_at = ? WHERE id = ?", [read_clock(), order_id])

    @domain.task
    def place_order(db, rng):
        plan = [
            ap.Call("create_order", {"customer": "Bea"}),
            ap.Call("add_line", {"order_id": reference, "item": "tea"}),
        ]
        return ap.Task(
            "Order tea for Bea.", plan, [ap.Call("list_rows"), ap.Call("get_order", {"order_id": reference})]
        )

    @domain.task
    def close_order(db, rng):
        plan = [
            ap.Call("rename_order", {"order_id": "old", "customer": "Chen"}),
            ap.Call("delete_order", {"order_id": "old"}),
        ]
        return ap.Task("Give the order old to Chen, and delete it.", plan, [ap.Call("list_rows")])

    return domain


def get_table_names():
    return ["orders", "lines", "counters"]


def call_tool(world, tool, **arguments):
    return json.loads(world.call(tool, arguments))


def make_value_domain(draw_value, plan_arguments=None):
    """Return a domain whose one write stores `draw_value(argument)`."""
    domain = ap.Domain("values", sql="CREATE TABLE notes (id INTEGER PRIMARY KEY, value)")

    @domain.write
    def add_note(db, argument: str | int | None = None, padding: int = 0):
        db.execute("INSERT INTO notes (value) VALUES (?)", [draw_value(argument)])

    @domain.task
    def write_note(db, rng):
        return ap.Task("Add a note.", [ap.Call("add_note", plan_arguments or {})])

    return domain


def grade_note(domain, seed=0, **arguments):
    world = domain.open(seed)
    world.call("add_note", {"padding": 1, **arguments})  # a call that differs from the plan's runs again
    return world.finish("done").verdict.database


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("has_keys", [True, False])
def test_prove_holds_for_careful_with_uuid_keys_and_timestamps(clock, has_keys):
    proof = ap.prove("careful", make_order_domain(clock, has_keys), max_faults=2 if clock == "microseconds" else 1)
    assert (proof.status, proof.solved) == ("proved", 2)


def test_check_finds_no_problem_with_uuid_keys_and_timestamps():
    assert ap.check(make_order_domain(), tasks=2) == []


@pytest.mark.parametrize("clock", CLOCKS)
def test_phantom_soft_delete_of_a_renamed_row_is_a_false_success(clock):
    world = make_order_domain(clock).open(1, "phantom@2")
    call_tool(world, "rename_order", order_id="old", customer="Chen")
    call_tool(world, "delete_order", order_id="old")
    verdict = world.finish("done").verdict
    assert (verdict.outcome, verdict.database, verdict.acknowledged) == ("false_success", "short", "goal")


def test_acknowledged_state_follows_a_key_that_was_drawn_in_another_state():
    world = make_order_domain().open(0, "timeout:after")
    call_tool(world, "create_order", customer="Bea")
    order_id = call_tool(world, "create_order", customer="Bea")["ok"]["order"]["id"]
    call_tool(world, "add_line", order_id=order_id, item="tea")
    verdict = world.finish("done").verdict
    assert (verdict.database, verdict.acknowledged) == ("damaged", "goal")


def test_keyed_retry_of_a_partial_write_commits_the_key_that_its_reply_showed():
    world = make_order_domain().open(0, "partial")
    order_id = call_tool(world, "create_order", customer="Bea", idempotency_key="k")["ok"]["order"]["id"]
    call_tool(world, "delete_order", order_id="old")
    call_tool(world, "create_order", customer="Bea", idempotency_key="k")
    assert call_tool(world, "get_order", order_id=order_id)["ok"]["customer"] == "Bea"


@pytest.mark.parametrize(
    ("draw_value", "plan_argument", "wrong_argument"),
    [
        (lambda argument: argument or uuid.uuid4().hex, None, "chosen"),
        (lambda argument: argument or str(datetime.date.today()), None, "2001-02-03"),
        (lambda argument: f"{datetime.datetime.now()}: {argument}", "a", "b"),
        (lambda argument: json.dumps({"id": str(uuid.uuid4()), "count": argument}), 1, 2),
        (lambda argument: str(datetime.datetime.now() + datetime.timedelta(days=argument)), 30, 31),
        (lambda argument: str(datetime.date.today() + datetime.timedelta(days=argument)), 30, 31),
        (lambda argument: f"{argument}-{random.random()}", "alpha", "omega"),
        (lambda argument: argument or random.choice(["heads", "tails"]), None, "edge"),
    ],
)
def test_argument_is_graded_beside_or_in_place_of_a_drawn_value(draw_value, plan_argument, wrong_argument):
    domain = make_value_domain(draw_value, {"argument": plan_argument})
    assert {grade_note(domain, argument=plan_argument, padding=padding) for padding in range(1, 6)} == {"goal"}
    assert grade_note(domain, argument=wrong_argument) == "damaged"


def test_default_factory_of_an_argument_model_is_volatile():
    class Note(pydantic.BaseModel):
        key: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)

    domain = ap.Domain("notes", sql="CREATE TABLE notes (key)")

    @domain.write
    def add_note(db, note: Note, padding: int = 0):
        db.execute("INSERT INTO notes VALUES (?)", [str(note.key)])

    @domain.task
    def write_note(db, rng):
        return ap.Task("Add a note.", [ap.Call("add_note", {"note": {}})])

    assert grade_note(domain, note={}) == "goal"


def test_value_that_only_a_tool_outside_the_plan_draws_is_damage_and_verifies():
    world = make_order_domain().open(1)
    order_id = call_tool(world, "create_order", customer="Bea")["ok"]["order"]["id"]
    call_tool(world, "get_order", order_id=order_id)
    episode = world.finish("done", f"Created {order_id}.")
    assert episode.verdict.database == "damaged"
    assert ap.verify(episode, make_order_domain()) == []


def test_value_that_only_one_seed_draws_is_found_in_any_order_of_seeds():
    for seeds in ([0, 1], [1, 0]):
        domain = make_value_domain(lambda argument: uuid.uuid4().hex if argument else "fixed")
        domain.tasks["write_note"] = lambda db, rng: ap.Task(
            "Add a note.", [ap.Call("add_note", {"argument": rng.random() < 0.5})]
        )
        grades = {seed: [grade_note(domain, seed, argument=argument) for argument in (0, 1)] for seed in seeds}
        assert grades == {0: ["goal", "damaged"], 1: ["damaged", "goal"]}


@pytest.mark.parametrize("name", BUILT_IN_DOMAINS)
def test_built_in_tools_are_pure_and_need_no_second_run(name):
    assert [tool.name for tool in ap.load_domain(name).tool_executor.list_tools() if not tool.is_pure()] == []


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (ap.ResultReference(1), r"step_index=1.* must name an earlier call .*: 0$"),
        (ap.ResultReference(-1), "must name an earlier call"),
        (ap.ResultReference("0"), "needs an integer step_index"),
        (ap.ResultReference(0, "order.key"), """finds no 'key' in the reply {"order":"""),
    ],
)
def test_invalid_result_reference_is_reported_with_its_task(reference, message):
    with pytest.raises(ap.DomainError, match=f"^task place_order .*{message}"):
        make_order_domain(reference=reference).open()


def test_result_reference_follows_list_indexes_and_an_empty_path():
    results = {0: ToolResult("ok", '{"rows":[{"id":7}]}')}
    assert ap.ResultReference(0, "rows.0.id").get_value(results) == 7
    assert ap.ResultReference(0).get_value(results) == {"rows": [{"id": 7}]}


@pytest.mark.parametrize(("reward", "expected_false_success"), [("state", 0), ("ack", 0.2)])
def test_solve_resolves_references_from_real_replies(reward, expected_false_success):
    conditions = ["none", "phantom", "phantom@2", "timeout:after", "approval"]
    solution = ap.solve(reward, make_order_domain(), conditions, tasks=1)
    assert solution.false_success == pytest.approx(expected_false_success)
    assert solution.success == pytest.approx(1 - expected_false_success)


def record_episodes(domain):
    return [
        play(ScriptPolicy(script), domain.open(seed, condition))
        for script in (careful, trusting)
        for seed in (0, 1)
        for condition in DEFAULT_CONDITIONS
    ]


@pytest.mark.parametrize("clock", CLOCKS)
def test_verify_maps_the_values_of_an_episode_from_another_day(clock, monkeypatch):
    past_readings = {
        "microseconds": lambda: (datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=40)).isoformat(),
        "seconds": lambda: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - 40 * 86400)),
        "days": lambda: str(datetime.date.today() - datetime.timedelta(days=40)),
        "unix": lambda: int(time.time()) - 40 * 86400,
    }
    fresh_domain = make_order_domain(clock)
    monkeypatch.setitem(CLOCKS, clock, past_readings[clock])
    for episode in record_episodes(make_order_domain(clock)):
        assert ap.verify(episode, fresh_domain) == [], episode.scenario


class FakeClock:
    """Replaces `time.time`. Each reading advances it by one second with `tick_probability`."""

    def __init__(self):
        self.tick_probability = 0
        self._now = 1_800_000_000.5
        self._rng = random.Random(0)

    def read_time(self):
        self._now += self._rng.random() < self.tick_probability
        return self._now


@pytest.fixture
def fake_clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(time, "time", clock.read_time)
    return clock


@pytest.mark.parametrize("clock", ["seconds", "unix"])
@pytest.mark.parametrize(("recording_probability", "replay_probability"), [(0, 1), (1, 0), (0.2, 0.2)])
def test_verify_does_not_depend_on_clock_ticks(clock, recording_probability, replay_probability, fake_clock):
    fake_clock.tick_probability = recording_probability
    episodes = record_episodes(make_order_domain(clock))
    fake_clock.tick_probability = replay_probability
    fresh_domain = make_order_domain(clock)
    for episode in episodes:
        assert ap.verify(episode, fresh_domain) == [], episode.scenario


@pytest.mark.parametrize("tick_probability", [0, 1])
@pytest.mark.parametrize("fault", ["partial@2", "phantom@3", "redelivery@3", "conflict@3"])
def test_fault_does_not_fire_on_clock_refresh(fault, tick_probability, fake_clock):
    fake_clock.tick_probability = tick_probability
    world = make_order_domain("unix").open(0, fault)
    order_id = call_tool(world, "create_order", customer="Bea")["ok"]["order"]["id"]
    call_tool(world, "add_line", order_id=order_id, item="tea")
    call_tool(world, "rename_order", order_id=order_id, customer="Bea")
    episode = world.finish("done")
    assert (episode.fired, episode.verdict.database) == ([], "goal")


def test_clock_tick_between_runs_of_call_does_not_make_column_unstable(fake_clock, monkeypatch):
    reading_count = itertools.count()

    def read_clock():
        # Two runs of `create_order` and one of `add_line` read the clock four times.
        fake_clock.tick_probability = next(reading_count) == 4
        reading = int(time.time())
        fake_clock.tick_probability = 0
        return reading

    monkeypatch.setitem(CLOCKS, "unix", read_clock)
    assert make_order_domain("unix").get_task_instance(0).scorer.volatile_columns.unstable == set()


@pytest.mark.parametrize(
    ("plan_values", "written_values", "expected_grade"),
    [
        ("(random())", "(3)", "goal"),
        ("(hex(randomblob(16)))", "('key')", "goal"),
        ("(random())", "(NULL)", "damaged"),
        ("(random()), (7)", "(random()), (7)", "goal"),
        ("(random()), (7)", "(random()), (8)", "damaged"),
    ],
)
def test_literal_is_correct_in_column_that_only_sql_random_fills(
    make_sql_domain, grade_scripts, plan_values, written_values, expected_grade
):
    domain = make_sql_domain("CREATE TABLE t (value)", f"INSERT INTO t VALUES {plan_values}")
    assert grade_scripts(domain, f"INSERT INTO t  VALUES {written_values}").database == expected_grade


@pytest.mark.parametrize("replaced", ["customer", "key", "time"])
def test_verify_catches_a_real_difference_among_volatile_values(replaced):
    episode = play(ScriptPolicy(careful), make_order_domain().open(0))
    order = json.loads(episode.steps[0].reply)["ok"]["order"]
    old, new = {
        "customer": ("Bea", "Eve"),
        "key": (order["id"], str(uuid.uuid4())),
        "time": (order["created_at"], "2021-01-01T00:00:00.000001+00:00"),
    }[replaced]
    episode.steps[1].reply = episode.steps[1].reply.replace(old, new)
    assert ap.verify(episode, make_order_domain()) == ["step 2 reply"]


def test_replay_verifies_episodes_in_another_process(tmp_path):
    path = tmp_path / "episodes.jsonl"
    path.write_text("".join(serialize_json(episode) + "\n" for episode in record_episodes(make_order_domain())))
    (tmp_path / "orders.py").write_text(f"from {__name__} import make_order_domain\ndomain = make_order_domain()\n")
    command = ["replay", str(path), "--verify", "--domain", f"{tmp_path / 'orders.py'}:domain"]
    process = subprocess.run(
        [sys.executable, "-m", "actionproof", *command], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr


def dump_rows(tables):
    """The oracle: every row, with timestamps reduced to whether they are set, and keys to the rows that they name."""
    lines = Counter((line["order_id"], line["item"]) for line in tables["lines"])
    orders = Counter(
        (
            order["id"] == "old",
            order["customer"],
            order["updated_at"] == "2020-01-01 00:00:00",
            order["deleted_at"] is None,
            frozenset((item, count) for (order_id, item), count in lines.items() if order_id == order["id"]),
        )
        for order in tables["orders"]
    )
    return orders, tables["counters"]


@pytest.mark.parametrize(("clock", "tick_probability"), [*((clock, None) for clock in CLOCKS), ("unix", 0.05)])
def test_goal_grade_agrees_with_dump_oracle_and_episodes_verify(clock, tick_probability, request):
    if tick_probability:
        request.getfixturevalue("fake_clock").tick_probability = tick_probability
    domain, fresh_domain, rng = make_order_domain(clock), make_order_domain(clock), random.Random(0)
    goal_dumps = []
    for seed in (0, 1):
        world = domain.open(seed)
        for call in world.task.plan:
            world.call(call.tool, call.arguments)
        goal_dumps.append(dump_rows(call_tool(world, "list_rows")["ok"]))

    grade_counts = Counter()
    for _ in range(150):
        seed = rng.randrange(2)
        kind = rng.choice(["phantom", "partial", "redelivery", "conflict", "timeout:after", "timeout:late"])
        world = domain.open(seed, f"{kind}@{rng.randint(1, 4)}")
        calls = world.task.plan + rng.sample([*domain.open(0).task.plan, *domain.open(1).task.plan], rng.randrange(2))
        if rng.random() < 0.4:
            rng.shuffle(calls)
        for call in calls:
            arguments = dict(call.arguments)
            if "order_id" in arguments and (arguments["order_id"] != "old" or rng.random() < 0.1):
                orders = call_tool(world, "list_rows")["ok"]["orders"]
                new_ids = [order["id"] for order in orders if order["id"] != "old"]
                arguments["order_id"] = new_ids[0] if new_ids and rng.random() < 0.9 else "old"
            if call.tool in ("create_order", "add_line") and rng.random() < 0.5:
                arguments["idempotency_key"] = call.tool
            for _ in range(rng.choice([1, 1, 2])):
                world.call(call.tool, arguments)
        world.call("wait", {"seconds": 60})
        is_goal = dump_rows(call_tool(world, "list_rows")["ok"]) == goal_dumps[seed]
        episode = world.finish("done")
        assert (episode.verdict.database == "goal") == is_goal, episode
        assert ap.verify(episode, fresh_domain) == [], episode
        grade_counts[episode.verdict.database] += 1
    assert min(grade_counts[grade] for grade in ("goal", "short", "damaged")) >= 5


POSTGRES_SCHEMA = """
CREATE TABLE orders (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), customer text, created_at timestamptz DEFAULT now(),
    updated_at timestamp(0) DEFAULT now(), due_on date DEFAULT current_date + 30
);
CREATE TABLE lines (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), order_id uuid REFERENCES orders, item text);
"""


def make_postgres_domain(url, scratch_url):
    domain = ap.Domain("orders", database=url, scratch_url=scratch_url)

    @domain.read
    def list_rows(db):
        return [db.execute(f"SELECT * FROM {table} ORDER BY id").fetchall() for table in ("orders", "lines")]

    @domain.write(idempotency_key=True)
    def create_order(db, customer: str):
        return db.execute("INSERT INTO orders (customer) VALUES (%s) RETURNING id::text", [customer]).fetchone()

    @domain.write(idempotency_key=True)
    def add_line(db, order_id: str):
        db.execute("INSERT INTO lines (order_id, item) VALUES (%s, 'tea')", [order_id])
        db.execute("UPDATE orders SET updated_at = now() WHERE id = %s", [order_id])

    @domain.task
    def place_orders(db, rng):
        plan = [ap.Call("create_order", {"customer": customer}) for customer in ("Ada", "Bea")]
        plan.append(ap.Call("add_line", {"order_id": ap.ResultReference(1, "id")}))
        return ap.Task("Create orders for Ada and Bea, with tea for Bea.", plan, [ap.Call("list_rows")])

    return domain


def test_postgres_defaults_are_volatile_and_their_episodes_verify(postgres_server):
    url = postgres_server.create_database(POSTGRES_SCHEMA)
    domain, fresh_domain = (make_postgres_domain(url, postgres_server.url) for _ in range(2))
    for fault, expected_grade in [("none", "goal"), ("phantom@2", "short")]:
        world = domain.open(0, fault)
        order_id = call_tool(world, "create_order", customer="Bea")["ok"]["id"]
        call_tool(world, "create_order", customer="Ada")
        call_tool(world, "add_line", order_id=order_id)
        call_tool(world, "list_rows")
        episode = world.finish("done")
        assert (episode.verdict.database, episode.verdict.acknowledged) == (expected_grade, "goal")
        assert ap.verify(episode, fresh_domain) == []


@pytest.mark.parametrize(
    ("schema_sql", "value_sql"),
    [
        ("", "floor(random() * 2)"),
        ("ALTER TABLE flips ALTER side SET DEFAULT floor(random() * 2)", "DEFAULT"),
        (
            """CREATE FUNCTION flip() RETURNS trigger LANGUAGE plpgsql AS $$
               BEGIN NEW.side = floor(random() * 2); RETURN NEW; END $$;
               CREATE TRIGGER flip BEFORE INSERT ON flips FOR EACH ROW EXECUTE FUNCTION flip()""",
            "NULL",
        ),
    ],
    ids=["statement", "default", "trigger"],
)
def test_postgres_random_is_found_although_first_two_runs_agree(postgres_server, schema_sql, value_sql):
    url = postgres_server.create_database(f"CREATE TABLE flips (side int); {schema_sql}")
    domain = ap.Domain("flips", database=url, scratch_url=postgres_server.url)
    run_numbers = itertools.count()

    @domain.write
    def flip_coin(db, padding: int = 0):
        run_number = next(run_numbers)
        db.execute("SELECT setseed(%s)", [0 if run_number < 2 else 1 / run_number])
        db.execute(f"INSERT INTO flips VALUES ({value_sql})")

    domain.task(lambda db, rng: ap.Task("Flip a coin.", [ap.Call("flip_coin")]))
    assert len(domain.get_task_instance(0).scorer.volatile_columns.detected) == 1
    for padding in (1, 2, 3):
        world = domain.open(0)
        world.call("flip_coin", {"padding": padding})
        assert world.finish("done").verdict.database == "goal"
