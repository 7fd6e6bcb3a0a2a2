"""A retry with the same idempotency key applies only the missing edits, on the current data."""

import json

import pytest

import actionproof as ap
from actionproof.tools import results

ORDERS_SCHEMA = """
CREATE TABLE orders (id INTEGER PRIMARY KEY {}, note TEXT, total);
CREATE TABLE lines (order_id INTEGER REFERENCES orders, n INTEGER, PRIMARY KEY (order_id, n)) {};
CREATE TABLE parts (order_id INTEGER, n INTEGER, part TEXT, FOREIGN KEY (order_id, n) REFERENCES lines);
CREATE TABLE labels (order_id INTEGER PRIMARY KEY REFERENCES orders, label TEXT);
INSERT INTO orders VALUES (1, 'old', 0);
"""
LAST_ID = "(SELECT max(id) FROM orders)"


def make_order_sql(note):
    return f"""INSERT INTO orders (note) VALUES ('{note}'); INSERT INTO lines VALUES ({LAST_ID}, 1);
        INSERT INTO parts VALUES ({LAST_ID}, 1, '{note}'); INSERT INTO labels VALUES ({LAST_ID}, '{note}');
        UPDATE orders SET total = 5 WHERE id = {LAST_ID}"""


def retry_partial_write(domain, write, *other_writes, faults="partial"):
    """Truncate a keyed write, run `other_writes`, and retry it."""
    world = domain.open(faults=faults)
    for sql in (write, *other_writes, write):
        assert world.call("run", {"sql": sql, "idempotency_key": "k" if sql == write else None}) == '{"ok":null}'
    return world


def query_rows(world, sql):
    return json.loads(world.call("query", {"sql": sql}))["ok"]


def test_retry_with_key_repeats_reply_without_writing(bank):
    world = bank.open()
    first = world.call("deposit", {"account": 1, "amount": 10, "idempotency_key": "k"})
    assert world.call("deposit", '{"idempotency_key": "k", "amount": 10.0, "account": 1}') == first
    assert world.call("deposit", {"account": 1, "amount": 11, "idempotency_key": "k"}) == results.KEY_REUSED.text
    verdict = world.finish("done").verdict
    assert (verdict.database, verdict.acknowledged) == ("goal", "goal")


def test_rejected_write_does_not_consume_key(bank):
    world = bank.open()
    assert "CHECK" in world.call("deposit", {"account": 1, "amount": -500, "idempotency_key": "k"})
    world.call("deposit", {"account": 1, "amount": 10, "idempotency_key": "k"})
    assert world.finish("done").rewards == ap.records.Rewards(0.96, 0.96)


def test_tool_without_key_support_rejects_key(bank):
    assert "idempotency_key" in bank.open().call("rename", {"account": 1, "owner": "x", "idempotency_key": "k"})


@pytest.mark.parametrize("options", [("", ""), ("AUTOINCREMENT", "WITHOUT ROWID")])
@pytest.mark.parametrize("faults", ["partial", "partial+partial@3"])
def test_retry_remaps_children_to_committed_parent(make_sql_domain, options, faults):
    domain = make_sql_domain(ORDERS_SCHEMA.format(*options), make_order_sql("a"), make_order_sql("b"))
    world = retry_partial_write(domain, make_order_sql("a"), make_order_sql("b"), faults=faults)
    world.call("run", {"sql": make_order_sql("a"), "idempotency_key": "k"})
    join_sql = "SELECT id, note, total, part, label FROM orders, lines NATURAL JOIN parts NATURAL JOIN labels"
    assert query_rows(world, f"{join_sql} WHERE id = order_id ORDER BY id") == [
        [2, "a", 5, "a", "a"],
        [3, "b", 5, "b", "b"],
    ]
    assert world.finish("done").verdict.outcome == "success"


def test_retry_does_not_reuse_id_of_committed_row(make_sql_domain):
    write, other = "INSERT INTO t (v) VALUES ('a'), ('b')", "DELETE FROM t WHERE v = 'old'"
    domain = make_sql_domain(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v); INSERT INTO t VALUES (1, 'old')", write, other
    )
    assert query_rows(retry_partial_write(domain, write, other), "SELECT v FROM t") == [["a"], ["b"]]


def test_retry_sees_later_changes_to_committed_row(make_sql_domain):
    sql = "CREATE TABLE t (status, city); CREATE TABLE log (line); INSERT INTO t VALUES ('paid', 'Rome')"
    write = "UPDATE t SET status = 'sent' WHERE status = 'paid'; INSERT INTO log SELECT 'to ' || city FROM t"
    world = retry_partial_write(make_sql_domain(sql, write), write, "UPDATE t SET city = 'Oslo'")
    assert query_rows(world, "SELECT * FROM t, log") == [["sent", "Oslo", "to Oslo"]]


def test_retry_does_not_update_committed_row_twice(make_sql_domain):
    write = "UPDATE t SET n = n + 1"
    domain = make_sql_domain("CREATE TABLE t (id INTEGER PRIMARY KEY, n); INSERT INTO t VALUES (2, 0), (3, 0)", write)
    world = retry_partial_write(domain, write, "INSERT INTO t VALUES (1, 0)")
    assert query_rows(world, "SELECT n FROM t") == [[1], [1], [1]]


def test_retry_keeps_later_write_to_same_column(bank):
    world = bank.open(faults="partial")
    for amount, key in [(10, "k"), (5, None), (10, "k")]:
        world.call("deposit", {"account": 1, "amount": amount, "idempotency_key": key})
    assert world.call("show", {"account": 1}) == '{"ok":[115,2]}'


def test_retry_does_not_restore_deleted_row(make_sql_domain):
    write = "INSERT INTO t VALUES ('a', 0); UPDATE t SET n = 1; INSERT INTO t VALUES ('b', 0)"
    world = retry_partial_write(make_sql_domain("CREATE TABLE t (v, n)", write), write, "DELETE FROM t")
    assert query_rows(world, "SELECT v FROM t") == [["b"]]


def test_conflict_on_retry_reverts_whole_write_and_key(bank):
    world = bank.open(faults="partial+conflict@3")
    for account, key in [(1, "k"), (2, None), (1, "k")]:
        world.call("deposit", {"account": account, "amount": 10, "idempotency_key": key})
    assert [world.call("show", {"account": account}) for account in (1, 2)] == ['{"ok":[100,0]}', '{"ok":[110,1]}']
    assert world.steps[2].changes[-1].after["balance"] == 100
    world.call("deposit", {"account": 1, "amount": 5, "idempotency_key": "k"})
    assert world.call("show", {"account": 1}) == '{"ok":[105,1]}'


@pytest.mark.parametrize(
    ("first", "later", "expected_rows"),
    [
        ("INSERT INTO t VALUES (2, 'new')", "UPDATE t SET v = 'newer' WHERE id = 2", [[1, "old"], [2, "newer"]]),
        ("INSERT INTO t VALUES (2, 'new')", "INSERT INTO child VALUES (2)", [[1, "old"], [2, "new"]]),
        ("INSERT INTO t VALUES (2, 'new')", "INSERT INTO child VALUES (1)", [[1, "old"]]),
        ("UPDATE t SET v = 'new'", "INSERT INTO t VALUES (2, 'old')", [[1, "new"], [2, "old"]]),
    ],
)
def test_conflict_keeps_partial_row_only_if_later_write_depends_on_it(make_sql_domain, first, later, expected_rows):
    sql = """CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE); INSERT INTO t VALUES (1, 'old');
        CREATE TABLE child (t REFERENCES t); CREATE TABLE log (line)"""
    write = f"{first}; INSERT INTO log VALUES ('done')"
    world = make_sql_domain(sql, write).open(faults="partial+conflict@3")
    for script, key in [(write, "k"), (later, None), (write, "k")]:
        world.call("run", {"sql": script, "idempotency_key": key})
    assert query_rows(world, "SELECT * FROM t ORDER BY id") == expected_rows
    assert query_rows(world, "SELECT * FROM log") == []


def test_retry_can_update_one_row_repeatedly(make_sql_domain):
    write = "UPDATE t SET a = 1; UPDATE t SET b = 1; UPDATE t SET c = 1"
    world = retry_partial_write(
        make_sql_domain("CREATE TABLE t (a, b, c); INSERT INTO t VALUES (0, 0, 0)", write), write
    )
    assert query_rows(world, "SELECT * FROM t") == [[1, 1, 1]]
