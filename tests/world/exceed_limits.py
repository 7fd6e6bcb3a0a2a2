"""Exceed each limit under a memory cap, and print the resulting messages as JSON. test_limits.py runs this."""

import itertools
import json
import resource
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import actionproof as ap
from actionproof.runtime import watchdog
from actionproof.search import reward_evaluation
from actionproof.search.pomdp import solver, task_pomdp

ENDLESS_CTE = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def make_domain(tool=lambda db: None, task=lambda db: None, write_count=1, timeout=0.05):
    domain = ap.Domain("d", sql="CREATE TABLE t (v)", timeout=timeout)

    @domain.write
    def insert_value(db, v: int = 1):
        db.execute("INSERT INTO t VALUES (?)", [v])

    @domain.write
    def run_slowly(db):
        insert_value(db, 2)
        return tool(db)

    @domain.task
    def fill_table(db, rng):
        task(db)
        return ap.Task("Fill it.", [ap.Call("insert_value", {"v": v}) for v in range(1, write_count + 1)])

    return domain


def loop_forever(db):
    while True:
        pass


def sleep_forever(db):
    while True:
        try:
            time.sleep(600)
        except Exception:
            continue


def suppress_timeout(db):
    with suppress(BaseException):
        loop_forever(db)


def call_slow_tool(tool, use_thread=False, timeout=0.05):
    """Return the call's reply or error message, after asserting that the call left no trace in the world."""
    world, messages = make_domain(tool, timeout=60).open(), []
    world.task_instance.domain.timeout = timeout
    worker = threading.Thread(target=lambda: messages.append(get_error_message(lambda: world.call("run_slowly"))))
    if use_thread:
        worker.start()
        worker.join()
    else:
        worker.run()
    world.task_instance.domain.timeout = 60
    world.call("insert_value", {"v": 1})
    backend = world.task_instance.domain.backend
    assert backend.execute_function({}, lambda db: db.execute("SELECT * FROM t").fetchall()).result == []
    assert world.finish("done").verdict.outcome == "success"
    return messages[0]


def block_another_thread():
    release, entered = threading.Event(), threading.Event()
    domain = make_domain(lambda db: entered.set() or release.wait(), timeout=60)
    first_world, second_world = domain.open(), domain.open()
    domain.timeout = 0.05
    worker = threading.Thread(target=get_error_message, args=[lambda: first_world.call("run_slowly")])
    worker.start()
    entered.wait()
    try:
        second_world.call("insert_value", {"v": 3})
    finally:
        release.set()
        worker.join()


def open_oversized_file():
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "large.db")).open("wb") as file:
            file.truncate(4 * 2**30 + 1)
        ap.Domain("d", path)


def run_with_lower_limit(module, name, value, function):
    original_value = getattr(module, name)
    setattr(module, name, value)
    try:
        return function()
    finally:
        setattr(module, name, original_value)


def get_error_message(attempt):
    try:
        return attempt()
    except ap.InputError as error:
        return str(error)


def fetch_endless_rows(db):
    return [dict(row) for row in db.execute(f"{ENDLESS_CTE} SELECT i FROM n")]


ATTEMPTS = {
    "loop": lambda: call_slow_tool(loop_forever),
    "loop on a thread": lambda: call_slow_tool(loop_forever, use_thread=True),
    "swallowed": lambda: call_slow_tool(suppress_timeout),
    "timeout": lambda: make_domain(timeout=0),
    "sleep": lambda: call_slow_tool(sleep_forever),
    "query": lambda: call_slow_tool(lambda db: db.execute(f"{ENDLESS_CTE} SELECT count(*) FROM n")),
    "query on a thread": lambda: call_slow_tool(
        lambda db: db.execute(f"{ENDLESS_CTE} SELECT count(*) FROM n"), use_thread=True
    ),
    "insert": lambda: call_slow_tool(lambda db: db.execute(f"{ENDLESS_CTE} INSERT INTO t SELECT i FROM n")),
    "endless reply": lambda: call_slow_tool(lambda db: itertools.count()),
    "rows": lambda: run_with_lower_limit(
        watchdog, "MAX_OBJECTS", 200_000, lambda: call_slow_tool(fetch_endless_rows, timeout=60)
    ),
    "blocked": block_another_thread,
    "task": lambda: make_domain(task=loop_forever).open(),
    "check": lambda: [problem.message for problem in ap.check(make_domain(task=sleep_forever))].pop(),
    "reward": lambda: run_with_lower_limit(
        reward_evaluation, "REWARD_TIMEOUT_SECONDS", 0.05, lambda: ap.solve(sleep_forever, make_domain(timeout=60))
    ),
    "reply": lambda: call_slow_tool(lambda db: "x" * 10_000_000, timeout=60),
    "file": open_oversized_file,
    "writes": lambda: make_domain(write_count=51, timeout=60).open(),
    "calls": lambda: make_domain().open(max_calls=1001),
    "seed": lambda: make_domain().open(2**53),
    "faults": lambda: make_domain(timeout=60).open(0, [f"phantom@{write_number}" for write_number in range(1, 52)]),
    "arguments": lambda: make_domain(timeout=60).open().call("insert_value", {"v": "9" * 10**7}),
    "nesting": lambda: make_domain(timeout=60).open().call("insert_value", "[" * 500_000),
    "tasks": lambda: ap.prove("careful", tasks=1001),
    "states": lambda: run_with_lower_limit(task_pomdp, "MAX_STATES", 50, lambda: ap.solve("state")),
    "beliefs": lambda: run_with_lower_limit(solver, "MAX_BELIEFS", 5, lambda: ap.solve("state")),
    "mix": lambda: ap.solve(
        "state", make_domain(write_count=10, timeout=60), "+".join(f"{kind}@any" for kind in FAULT_KINDS)
    ),
}
FAULT_KINDS = "phantom stale partial timeout approval redelivery rate_limit outage conflict".split()

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    watchdog.TICK_SECONDS = 0.02
    print(json.dumps({name: get_error_message(attempt) for name, attempt in ATTEMPTS.items()}))
