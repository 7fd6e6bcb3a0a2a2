"""The grade `short` in plans that are too long for an exhaustive search."""

import random

import pytest

from actionproof.scoring.unfinished import MAX_BEAM_WIDTH

SQL = """CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, is_locked);
         CREATE TABLE entries (id INTEGER PRIMARY KEY, amount);
         CREATE TABLE details (entry REFERENCES entries, text);
         INSERT INTO accounts VALUES (1, 1, 0), (2, 1, 0), (3, 1, 0); INSERT INTO entries VALUES (1, 0)"""
ADD = "UPDATE accounts SET balance = balance + {amount} WHERE id = {account};"
LOG_AMOUNT = "INSERT INTO entries (amount) VALUES ({amount});"
LOG_BALANCE = "INSERT INTO entries (amount) SELECT balance FROM accounts WHERE id = {account};"
ADD_DETAIL = "INSERT INTO details SELECT max(id), {amount} FROM entries;"
TEMPLATES = [
    ADD,
    ADD + LOG_AMOUNT,
    ADD + LOG_BALANCE,
    LOG_BALANCE,
    LOG_AMOUNT + ADD_DETAIL,
    ADD_DETAIL,
    "UPDATE accounts SET balance = balance * 2 WHERE id = {account};",
    "UPDATE accounts SET is_locked = 1 - is_locked WHERE id = {account};",
    "UPDATE entries SET amount = amount + 1 WHERE id = (SELECT max(id) FROM entries);",
    "DELETE FROM details WHERE rowid = (SELECT max(rowid) FROM details);",
]


def grade_calls(domain, scripts, faults=()):
    world = domain.open(faults=faults, max_calls=100)
    for script in scripts:
        world.call("run", {"sql": script})
    return world.finish("done").verdict.database


@pytest.mark.parametrize("seed", range(30))
def test_grade_is_never_damaged_after_lost_or_truncated_writes(make_sql_domain, seed):
    rng = random.Random(seed)
    templates = [ADD + LOG_AMOUNT, *rng.choices(TEMPLATES, k=rng.randint(4, 9))]
    plan = [template.format(account=rng.randint(1, 3), amount=rng.choice([-5, 1, 5, 20])) for template in templates]
    domain = make_sql_domain(SQL, *plan)
    for _ in range(4):
        write_numbers = rng.sample(range(1, len(plan) + 1), rng.randint(1, 3))
        faults = [f"{rng.choice(['phantom', 'partial'])}@{number}" for number in write_numbers]
        assert grade_calls(domain, plan[: rng.randint(3, len(plan))], faults) != "damaged", (plan, faults)
    assert grade_calls(domain, [*plan, ADD.format(account=1, amount=0.5)]) == "damaged"


@pytest.mark.parametrize("template", [ADD, ADD + LOG_AMOUNT, ADD + LOG_BALANCE])
def test_grade_is_short_for_lost_write_among_many_to_one_row(make_sql_domain, template):
    plan = [template.format(account=1, amount=2**index) for index in range(14)]
    domain = make_sql_domain(SQL, *plan)
    assert grade_calls(domain, plan, ["phantom@2", "partial@7"]) == "short"
    assert grade_calls(domain, plan, ["redelivery@2"]) == "damaged"
    assert domain.get_task_instance(0).transitions.state_count < 2 * 2 * MAX_BEAM_WIDTH * len(plan)


@pytest.mark.parametrize("log", [LOG_AMOUNT, LOG_BALANCE])
def test_grade_rejects_duplicate_in_longest_plan_without_search(make_sql_domain, log):
    plan = [(ADD + log).format(account=1, amount=index + 1) for index in range(50)]
    domain = make_sql_domain(SQL, *plan)
    assert grade_calls(domain, plan, ["redelivery@25"]) == "damaged"
    assert domain.get_task_instance(0).transitions.state_count < 3 * len(plan)
