"""Which states equal the goal, and which are graded `short` or `damaged`."""

import itertools
import uuid

import pytest

import actionproof as ap
from actionproof.records import RowChange

FAMILY_SCHEMA = """CREATE TABLE p (id INTEGER PRIMARY KEY, v);
            CREATE TABLE c (id INTEGER PRIMARY KEY, p REFERENCES p, v);
            INSERT INTO p VALUES (1, 'old'); INSERT INTO c VALUES (1, 1, 'old')"""
NUMBER_SCHEMA = "CREATE TABLE t (id INTEGER PRIMARY KEY, n, note); INSERT INTO t VALUES (1, 0, NULL), (2, 0, NULL)"


def make_family_sql(parent, *children):
    rows = (f"INSERT INTO c (p, v) SELECT max(id), '{child}' FROM p" for child in children)
    return "; ".join([f"INSERT INTO p (v) VALUES ('{parent}')", *rows])


def make_increment_sql(amount, row_id=1):
    return f"UPDATE t SET n = n + {amount} WHERE id = {row_id}"


def test_grade_ignores_order_and_generated_ids_but_not_parents(make_sql_domain, grade_scripts):
    domain = make_sql_domain(FAMILY_SCHEMA, make_family_sql("a", "x", "y"), make_family_sql("b", "z"))
    assert grade_scripts(domain, make_family_sql("b", "z"), make_family_sql("a", "y", "x")).database == "goal"
    assert grade_scripts(domain, make_family_sql("a", "x", "z"), make_family_sql("b", "y")).database == "damaged"


def test_grade_distinguishes_equal_parents_by_children(make_sql_domain, grade_scripts):
    domain = make_sql_domain(FAMILY_SCHEMA, make_family_sql("a", "x", "y"), make_family_sql("a", "z"))
    assert grade_scripts(domain, make_family_sql("a", "z"), make_family_sql("a", "y", "x")).database == "goal"
    assert grade_scripts(domain, make_family_sql("a", "x", "y", "z"), make_family_sql("a")).database == "damaged"
    assert grade_scripts(domain, make_family_sql("a", "z")).database == "short"


def test_grade_follows_reference_from_existing_row_to_new_row(make_sql_domain, grade_scripts):
    make_reparent_sql = "UPDATE c SET p = (SELECT id FROM p WHERE v = '{}')".format
    domain = make_sql_domain(FAMILY_SCHEMA, make_family_sql("a"), make_family_sql("b"), make_reparent_sql("a"))
    assert grade_scripts(domain, make_family_sql("b"), make_family_sql("a"), make_reparent_sql("a")).database == "goal"
    assert (
        grade_scripts(domain, make_family_sql("b"), make_family_sql("a"), make_reparent_sql("b")).database == "damaged"
    )


def test_grade_compares_explicit_ids(make_sql_domain, grade_scripts):
    assert grade_scripts(
        make_sql_domain(FAMILY_SCHEMA, "INSERT INTO p VALUES (7, 'a')"), "INSERT INTO p VALUES (8, 'a')"
    ).stray


def test_grade_accepts_any_calls_with_same_net_change(make_sql_domain, grade_scripts):
    domain = make_sql_domain(NUMBER_SCHEMA, make_increment_sql(25))
    equivalent_scripts = [
        make_increment_sql(30),
        "INSERT INTO t (n) VALUES (1)",
        make_increment_sql(-5),
        "DELETE FROM t WHERE id = 3",
        make_increment_sql(1, 2),
        make_increment_sql(-1, 2),
    ]
    assert grade_scripts(domain, *equivalent_scripts).database == "goal"


def test_grade_compares_numbers_by_value(make_sql_domain, grade_scripts):
    assert (
        grade_scripts(make_sql_domain(NUMBER_SCHEMA, make_increment_sql(25)), make_increment_sql(25.0)).database
        == "goal"
    )
    assert (
        grade_scripts(
            make_sql_domain(NUMBER_SCHEMA, make_increment_sql(25)), "UPDATE t SET n = '25' WHERE id = 1"
        ).database
        == "damaged"
    )
    domain = make_sql_domain(NUMBER_SCHEMA, make_increment_sql(0.1), make_increment_sql(0.2), make_increment_sql(0.3))
    assert (
        grade_scripts(domain, make_increment_sql(0.3), make_increment_sql(0.2), make_increment_sql(0.1)).database
        == "goal"
    )
    assert grade_scripts(domain, make_increment_sql(0.60001)).database == "damaged"


def test_grade_distinguishes_reinsert_from_update(make_sql_domain, grade_scripts):
    verdict = grade_scripts(
        make_sql_domain(NUMBER_SCHEMA, make_increment_sql(5)),
        "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 5, NULL)",
    )
    assert [change.kind for change in verdict.missing + verdict.stray] == ["update", "insert", "delete"]


def test_ignore_accepts_any_letter_case_and_rejects_unknown_columns(make_sql_domain, grade_scripts):
    domain = make_sql_domain(NUMBER_SCHEMA, make_increment_sql(5), ignore=["T.Note"])
    assert grade_scripts(domain, make_increment_sql(5), "UPDATE t SET note = 'seen' WHERE id = 1").database == "goal"
    with pytest.raises(ap.DomainError, match=r"'t\.nope'"):
        make_sql_domain(NUMBER_SCHEMA, ignore=["t.nope"])


def test_goal_includes_triggers_and_cascades(make_sql_domain, grade_scripts):
    sql = FAMILY_SCHEMA.replace("REFERENCES p", "REFERENCES p ON DELETE CASCADE")
    sql += "; CREATE TABLE log (v); CREATE TRIGGER g AFTER DELETE ON c BEGIN INSERT INTO log VALUES (old.v); END"
    verdict = grade_scripts(make_sql_domain(sql, "DELETE FROM p"), "DELETE FROM p")
    assert sorted(change.table for change in verdict.wanted) == ["c", "log", "p"]


def test_grade_is_short_for_skipped_or_truncated_writes(make_sql_domain, grade_scripts):
    plan = [f"{make_increment_sql(amount)}; INSERT INTO t (note) VALUES ({amount})" for amount in (1, 10, 100)]
    domain = make_sql_domain(NUMBER_SCHEMA, *plan)
    for write_faults in itertools.product(["none", "phantom", "partial"], repeat=3):
        faults = [f"{fault}@{number}" for number, fault in enumerate(write_faults, 1) if fault != "none"]
        verdict = grade_scripts(domain, *plan, faults=faults)
        assert (verdict.database, bool(verdict.missing)) == (("short", True) if faults else ("goal", False))
        assert not verdict.stray and not verdict.duplicate
    assert grade_scripts(domain, make_increment_sql(2)).database == "damaged"


def test_grade_is_short_and_lists_missing_cleanup(make_sql_domain, grade_scripts):
    lock, unlock = "INSERT INTO t (note) VALUES ('lock')", "DELETE FROM t WHERE note = 'lock'"
    verdict = grade_scripts(
        make_sql_domain(NUMBER_SCHEMA, lock, make_increment_sql(5), unlock), lock, make_increment_sql(5)
    )
    assert verdict.database == "short"
    assert verdict.missing == [RowChange("t", "delete", {"id": 3, "n": None, "note": "lock"}, None)]


def test_verdict_separates_duplicate_and_stray_changes(make_sql_domain, grade_scripts):
    verdict = grade_scripts(
        make_sql_domain(FAMILY_SCHEMA, make_family_sql("a"), make_family_sql("b")),
        make_family_sql("a"),
        make_family_sql("a"),
        make_family_sql("c"),
    )
    values = [[change.after["v"] for change in rows] for rows in (verdict.missing, verdict.duplicate, verdict.stray)]
    assert (verdict.database, values) == ("damaged", [["b"], ["a"], ["c"]])


def test_read_tool_edits_are_discarded(make_sql_domain):
    world = make_sql_domain(NUMBER_SCHEMA, make_increment_sql(5)).open()
    world.call("query", {"sql": make_increment_sql(5)})
    assert world.call("query", {"sql": "SELECT sum(n) FROM t"}) == '{"ok":[[0]]}'
    assert world.finish("done").verdict.changed == []


def test_grade_handles_long_reference_chain(make_sql_domain, grade_scripts):
    chain = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
               INSERT INTO t (next) SELECT NULL FROM n; UPDATE t SET next = id % 3000 + 1"""
    domain = make_sql_domain("CREATE TABLE t (id INTEGER PRIMARY KEY, next REFERENCES t)", chain)
    assert grade_scripts(domain, chain + ";").database == "goal"


@pytest.mark.parametrize(
    ("plan", "message"),
    [("UPDATE t SET n = n", "changes nothing"), ("INSERT INTO t (id) VALUES (1)", "fails at run: UNIQUE")],
)
def test_open_rejects_failing_or_empty_plan(make_sql_domain, plan, message):
    with pytest.raises(ap.DomainError, match=message):
        make_sql_domain(NUMBER_SCHEMA, plan).open()


def make_generated_key_domain(generate_key, key="", **options):
    """Return a domain whose tool generates the key of a row that another row references."""
    sql = f"CREATE TABLE p (id TEXT PRIMARY KEY, v) {key}; CREATE TABLE c (p REFERENCES p, v)"
    domain = ap.Domain("generated_keys", sql=sql, **options)

    @domain.write(idempotency_key=True)
    def create_row(db, v: str):
        db.execute("INSERT INTO p VALUES (?, ?)", (row_id := generate_key(v), v))
        db.execute("INSERT INTO c VALUES (?, ?)", (row_id, v))

    @domain.task
    def create_two_rows(db, rng):
        return ap.Task("Create a and b.", [ap.Call("create_row", {"v": v}) for v in "ab"])

    return domain


@pytest.mark.parametrize("key", ["", "WITHOUT ROWID"])
@pytest.mark.parametrize("ignore", [[], ["p.id"]])
def test_uuid_key_is_graded_and_verified_with_or_without_ignore(key, ignore):
    def generate_key(_):
        return str(uuid.uuid4())

    world = make_generated_key_domain(generate_key, key, ignore=ignore).open(faults="partial")
    for v in "bab":
        world.call("create_row", {"v": v, "idempotency_key": v})
    episode = world.finish("done")
    assert episode.verdict.outcome == "success"
    assert ap.verify(episode, make_generated_key_domain(generate_key, key, ignore=ignore)) == []


def test_clock_dependent_tool_raises_instead_of_failing_correct_answer():
    clock = [0]
    world = make_generated_key_domain(lambda v: f"{v}{clock[0]}").open()
    clock[0] += 1
    for v in "ba":
        world.call("create_row", {"v": v})
    with pytest.raises(ap.DomainError, match=r'ignore=\["p.id"\]'):
        world.finish("done")


def test_open_rejects_tool_with_nondeterministic_rows():
    domain, ids = ap.Domain("nondeterministic", sql=NUMBER_SCHEMA), itertools.cycle([1, 2])

    @domain.write
    def drop_row(db):
        db.execute("DELETE FROM t WHERE id = ?", [next(ids)])

    domain.task(lambda db, rng: ap.Task("Drop one.", [ap.Call("drop_row")]))
    with pytest.raises(ap.DomainError, match="drop_row change different rows"):
        domain.open()


def test_sql_clock_and_random_values_grade_and_replay(make_sql_domain):
    sql = """CREATE TABLE p (id TEXT PRIMARY KEY DEFAULT (hex(randomblob(8))), v, at DEFAULT CURRENT_TIMESTAMP,
                             local DEFAULT (datetime('now', 'localtime')), fine DEFAULT (strftime('%f')));
             CREATE TABLE c (p REFERENCES p, coin, day);
             CREATE TRIGGER g AFTER INSERT ON p BEGIN INSERT INTO c VALUES (new.id, random() & 1, julianday()); END"""
    plan = [f"INSERT INTO p (v) VALUES ('{v}')" for v in "ab"]
    world = make_sql_domain(sql, *plan).open()
    for script in reversed(plan):
        world.call("run", {"sql": script + ";"})
    episode = world.finish("done")
    assert episode.verdict.outcome == "success"
    assert episode.verdict.changed[0].after["at"] == episode.verdict.changed[0].after["local"] == "2027-01-04 09:00:00"
    assert ap.verify(episode, make_sql_domain(sql, *plan)) == []


def test_float_and_integer_states_are_cached_separately(make_sql_domain):
    domain = make_sql_domain(NUMBER_SCHEMA, make_increment_sql(25))
    first_world, second_world = domain.open(), domain.open()
    first_world.call("run", {"sql": make_increment_sql(25.0)})
    second_world.call("run", {"sql": make_increment_sql(25)})
    replies = [world.call("query", {"sql": "SELECT max(n) FROM t"}) for world in (first_world, second_world)]
    assert replies == ['{"ok":[[25.0]]}', '{"ok":[[25]]}']
    first_world.call("run", {"sql": make_increment_sql(-25)})
    assert domain.open(1).call("query", {"sql": "SELECT n FROM t"}) == '{"ok":[[0],[0]]}'
    assert first_world.stop().verdict.changed == []


def test_foreign_key_of_other_type_follows_parent(make_sql_domain):
    domain = make_sql_domain(
        FAMILY_SCHEMA.replace("p REFERENCES", "p TEXT REFERENCES"), make_family_sql("a", "x"), make_family_sql("b", "y")
    )
    world = domain.open(faults="partial")
    for parent, child in ["by", "ax", "by"]:
        world.call("run", {"sql": make_family_sql(parent, child), "idempotency_key": parent})
    assert world.finish("done").verdict.outcome == "success"


def test_ignored_table_is_not_graded(make_sql_domain, grade_scripts):
    sql = """CREATE TABLE t (v); CREATE TABLE log (id INTEGER PRIMARY KEY, v);
        CREATE TRIGGER logs AFTER INSERT ON t BEGIN INSERT INTO log VALUES (NULL, NEW.v); END"""
    plan = "INSERT INTO t VALUES (1)"
    domain = make_sql_domain(sql, plan, ignore=["LOG"])
    assert grade_scripts(domain, plan, faults="partial").database == "goal"
    assert grade_scripts(domain, plan, "INSERT INTO log VALUES (9, 9)").database == "goal"
    assert grade_scripts(domain, plan, plan).database == "damaged"
    assert grade_scripts(make_sql_domain(sql, plan), plan, faults="partial").database == "short"


def test_grade_is_independent_of_grading_order(make_sql_domain, grade_scripts):
    draft, cleanup = "INSERT INTO t VALUES ('draft'), ('draft')", "DELETE FROM t; INSERT INTO done VALUES (1)"
    domain = make_sql_domain("CREATE TABLE t (v); CREATE TABLE done (n)", draft, cleanup)
    assert (
        grade_scripts(domain, "INSERT INTO t VALUES ('stray')").database == "damaged"
    )  # now each unfinished plan is known
    assert grade_scripts(domain, "INSERT INTO t VALUES ('draft')").database == "short"
    assert grade_scripts(domain, draft).database == "short"
    assert grade_scripts(domain, draft, "INSERT INTO t VALUES ('draft')").database == "damaged"
    assert grade_scripts(domain, draft, "INSERT INTO done VALUES (1)").database == "damaged"
