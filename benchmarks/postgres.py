"""Time an episode on PostgreSQL against cloning a template and comparing dumps, and with a million more rows.

Each episode has a new seed, so its task is generated and none of its calls is cached. It reads, writes, reads again
and is graded. The two database sizes alternate, so that both meet the same load.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing

import psycopg

import actionproof as ap
from actionproof.backends.postgres.address import format_url
from actionproof.backends.postgres.binaries import find_program
from actionproof.backends.postgres.cluster import PrivateCluster

ORDER_COUNT = 120_000  # about the size of Pagila
EXTRA_ORDER_COUNT = 1_000_000
EPISODE_COUNT = 300
BASELINE_EPISODE_COUNT = 5
MIN_SPEEDUP = 100
MAX_SIZE_RATIO = 1.2
SQL = """
CREATE TABLE customers (id serial PRIMARY KEY, name text, balance numeric(10, 2));
CREATE TABLE orders (id serial PRIMARY KEY, customer_id int, amount numeric(10, 2), placed_at timestamptz, note text);
INSERT INTO customers (name, balance) SELECT md5(n::text), 1000 FROM generate_series(1, 1000) n;
INSERT INTO orders (customer_id, amount, placed_at, note)
SELECT n % 1000 + 1, n % 97, '2026-01-01'::timestamptz + n * interval '1 s', md5(n::text)
FROM generate_series(1, {order_count}) n;
ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;
"""


def get_balance(db, customer_id: int):
    """Show a customer's balance."""
    return db.execute("SELECT balance FROM customers WHERE id = %s", [customer_id]).fetchone()


def place_order(db, customer_id: int, amount: int) -> None:
    """Place an order, and charge the customer."""
    db.execute("INSERT INTO orders (customer_id, amount) VALUES (%s, %s)", [customer_id, amount])
    db.execute("UPDATE customers SET balance = balance - %s WHERE id = %s", [amount, customer_id])


def generate_task(db, rng) -> ap.Task:
    customer = {"customer_id": rng.randint(1, 1000)}
    order = ap.Call("place_order", customer | {"amount": rng.randint(1, 99)})
    return ap.Task("Place the order.", [order], checks=[ap.Call("get_balance", customer)])


def create_source(cluster: PrivateCluster, name: str, order_count: int) -> str:
    """Create a source database, and return its URL."""
    with psycopg.connect(**cluster.address, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    url = format_url(cluster.address | {"dbname": name})
    with psycopg.connect(url) as connection:
        connection.execute(SQL.format(order_count=order_count))
    return url


def make_domain(url: str) -> ap.Domain:
    domain = ap.Domain("orders", url)
    domain.read(get_balance)
    domain.write(place_order)
    domain.task(generate_task)
    return domain


def play_episode(domain: ap.Domain, seed: int) -> None:
    world = domain.open(seed)
    for call in (*world.task.checks, *world.task.plan, *world.task.checks):
        world.call(call.tool, call.arguments)
    assert world.finish("done").verdict.outcome == "success"


def make_baseline(cluster: PrivateCluster, template_name: str) -> Callable[[], None]:
    """Return a function that makes the same calls on a clone, and compares its dump with one that was made earlier."""
    pg_dump = find_program("pg_dump")

    def dump_rows(name: str) -> set[bytes]:
        output = subprocess.check_output([pg_dump, "--data-only", format_url(cluster.address | {"dbname": name})])
        return {line for line in output.splitlines() if line[:1].isdigit()}

    initial_rows = dump_rows(template_name)

    def play_on_clone() -> None:
        with psycopg.connect(**cluster.address, autocommit=True) as server:
            server.execute(f"CREATE DATABASE clone TEMPLATE {template_name} STRATEGY FILE_COPY")
            with psycopg.connect(**cluster.address | {"dbname": "clone"}) as db:
                get_balance(db, 1)
                place_order(db, 1, 5)
                get_balance(db, 1)
            assert len(dump_rows("clone") ^ initial_rows) == 3
            server.execute("DROP DATABASE clone")

    return play_on_clone


def measure_seconds(function: Callable[..., None], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    """Print the median times and their ratios, and exit 1 if a ratio misses its limit."""
    with closing(PrivateCluster()) as cluster:
        small_domain = make_domain(create_source(cluster, "small", ORDER_COUNT))
        large_domain = make_domain(create_source(cluster, "large", ORDER_COUNT + EXTRA_ORDER_COUNT))
        for label, domain in (("small", small_domain), ("large", large_domain)):
            print(f"copying the {label} database: {measure_seconds(domain.backend.get_schema):.1f} s")
        play_on_clone = make_baseline(cluster, "small")
        small_samples, large_samples, baseline_samples = [], [], []
        for seed in range(EPISODE_COUNT):
            small_samples.append(measure_seconds(play_episode, small_domain, seed))
            large_samples.append(measure_seconds(play_episode, large_domain, seed))
            if seed % (EPISODE_COUNT // BASELINE_EPISODE_COUNT) == 0:
                baseline_samples.append(measure_seconds(play_on_clone))

    small, large, baseline = map(statistics.median, (small_samples, large_samples, baseline_samples))
    print(f"episode on {ORDER_COUNT:,} rows: {small * 1000:.2f} ms")
    print(f"clone and dump: {baseline * 1000:.0f} ms, {baseline / small:.0f} times as long (limit {MIN_SPEEDUP})")
    print(f"a million more rows: {large * 1000:.2f} ms, {large / small:.2f} times as long (limit {MAX_SIZE_RATIO})")
    sys.exit(0 if baseline / small >= MIN_SPEEDUP and large / small <= MAX_SIZE_RATIO else 1)


if __name__ == "__main__":
    main()
