"""What grows with the database, with the number of episodes and worlds, and with the size of a write and of a plan.

    python benchmarks/scale.py

Memory is the resident set, read from /proc, so this needs Linux.
"""

import argparse
import gc
import itertools
import os
import random
import sqlite3
import statistics
import time
from pathlib import Path

import actionproof as ap
from actionproof.faults.mix import DEFAULT_CONDITIONS

TRUSTING, CAREFUL = ap.load_policy("trusting"), ap.load_policy("careful")


def build_bank_domain(row_count: int, batch_size: int = 1) -> ap.Domain:
    """Build a domain of `row_count` accounts. A task credits `batch_size` of them, which changes two rows for each."""
    domain = ap.Domain(
        "bank",
        sql=f"""CREATE TABLE accounts (id INTEGER PRIMARY KEY, holder TEXT UNIQUE, balance INTEGER);
        CREATE TABLE payments (id INTEGER PRIMARY KEY, amount INTEGER);
        CREATE TABLE entries (id INTEGER PRIMARY KEY, account INTEGER REFERENCES accounts, payment REFERENCES payments);
        CREATE INDEX by_account ON entries (account);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {row_count})
        INSERT INTO accounts SELECT i, 'holder ' || i, 100 FROM n""",
    )

    @domain.read
    def get_rows(db: sqlite3.Connection, account: int) -> object:
        entries = db.execute("SELECT count(*) FROM entries WHERE account = ?", [account]).fetchone()[0]
        return [db.execute("SELECT balance FROM accounts WHERE id = ?", [account]).fetchone()[0], entries]

    @domain.write(idempotency_key=True)
    def credit_accounts(db: sqlite3.Connection, first: int, last: int, amount: int) -> None:
        payment = db.execute("INSERT INTO payments (amount) VALUES (?)", [amount]).lastrowid
        db.execute("UPDATE accounts SET balance = balance + ? WHERE id BETWEEN ? AND ?", [amount, first, last])
        db.executemany("INSERT INTO entries VALUES (NULL, ?, ?)", [(id, payment) for id in range(first, last + 1)])

    @domain.task
    def make_credit_task(db: sqlite3.Connection, rng: random.Random) -> ap.Task:
        last = rng.randint(batch_size, row_count)
        call = ap.Call("credit_accounts", {"first": last - batch_size + 1, "last": last, "amount": rng.randint(1, 99)})
        return ap.Task("Credit the accounts.", [call], [ap.Call("get_rows", {"account": last})])

    return domain


def get_resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def time_episodes(domain: ap.Domain, seeds: range) -> float:
    """CPU-seconds an episode, on the default mix."""
    start = time.process_time()
    for seed, condition in zip(seeds, itertools.cycle(DEFAULT_CONDITIONS)):
        ap.play(TRUSTING, domain.open(seed, condition))
    return (time.process_time() - start) / len(seeds)


def measure_database_scaling(row_count: int) -> None:
    small, before = build_bank_domain(1000), get_resident_megabytes()
    large = build_bank_domain(row_count)
    size = get_resident_megabytes() - before
    rounds = [[time_episodes(domain, range(n, n + 950)) for domain in (small, large)] for n in range(0, 10_000, 1000)][
        1:
    ]
    times = [statistics.median(column) * 1e6 for column in zip(*rounds, strict=True)]
    ratio = statistics.median(large / small for small, large in rounds)
    print(f"An episode: {times[0]:.0f} µs on 1,000 rows, {times[1]:.0f} µs on {row_count:,}: {ratio:.2f}x (target 1.2)")

    before = get_resident_megabytes()
    worlds = [large.open(seed) for seed in range(100)]
    for world in worlds:
        world.call("credit_accounts", world.task.plan[0].arguments)
    growth = get_resident_megabytes() - before
    print(f"100 open worlds, each with a write: {growth:.1f} MB more, on a database of {size:.0f} MB")
    assert all(world.finish("done").verdict.outcome == "success" for world in worlds)


def measure_memory_growth(episode_count: int) -> None:
    shop, step, sizes = ap.load_domain("shop"), episode_count // 5, []
    time_episodes(shop, range(1000))
    for start in range(1000, 1000 + 5 * step, step):
        sizes.append(get_resident_megabytes())
        time_episodes(shop, range(start, start + step))
    print(
        f"Memory at each {step:,} of {episode_count:,} episodes:",
        *(f"{mb:.1f}" for mb in [*sizes, get_resident_megabytes()]),
        "MB",
    )


def measure_write_scaling(change_count: int) -> None:
    for row_count in (change_count // 10, change_count):
        domain, start = build_bank_domain(row_count, row_count // 2), time.process_time()
        assert ap.play(CAREFUL, domain.open(0, "partial")).verdict.outcome == "success"
        cpu_seconds = time.process_time() - start
        row_microseconds = cpu_seconds / row_count * 1e6
        print(f"A partial write of {row_count:,} rows, completed: {cpu_seconds:.2f} s, {row_microseconds:.0f} µs a row")


def build_log_domain(write_count: int, has_idempotency_key: bool) -> ap.Domain:
    """Build a domain whose task has `write_count` writes, none of them idempotent."""
    domain = ap.Domain("log", sql="CREATE TABLE log (id INTEGER PRIMARY KEY, n); CREATE TABLE copy (n)")

    @domain.read
    def get_rows(db: sqlite3.Connection) -> object:
        return [db.execute(f"SELECT n FROM {table} ORDER BY n").fetchall() for table in ("log", "copy")]

    @domain.write(idempotency_key=has_idempotency_key)
    def add_row(db: sqlite3.Connection, n: int) -> None:
        db.execute("INSERT INTO log (n) VALUES (?)", [n])
        db.execute("INSERT INTO copy VALUES (?)", [n])

    domain.task(
        lambda db, rng: ap.Task(
            "Add.", [ap.Call("add_row", {"n": n}) for n in range(write_count)], [ap.Call("get_rows")]
        )
    )
    return domain


def measure_plan_scaling(max_write_count: int) -> None:
    searches = {
        "check": lambda write_count: ap.check(build_log_domain(write_count, has_idempotency_key=True)),
        "prove": lambda write_count: ap.prove(CAREFUL, build_log_domain(write_count, has_idempotency_key=True)),
        "solve": lambda write_count: ap.solve("state", build_log_domain(write_count, has_idempotency_key=True)),
        "solve with no keys": lambda write_count: ap.solve(
            "state", build_log_domain(write_count, has_idempotency_key=False)
        ),
    }
    for name, search in searches.items():
        times = []
        for write_count in (1, 3, max_write_count):
            start = time.process_time()
            search(write_count)
            times.append(f"{time.process_time() - start:.2f}")
        print(f"{name}, on plans of 1, 3 and {max_write_count} writes: {', '.join(times)} CPU-s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--changes", type=int, default=50_000)
    parser.add_argument("--writes", type=int, default=8)
    options = parser.parse_args()
    measure_memory_growth(options.episodes)  # first, while there is no freed memory for growth to hide in
    measure_database_scaling(options.rows)
    measure_write_scaling(options.changes)
    measure_plan_scaling(options.writes)


if __name__ == "__main__":
    main()
