"""Time the grading of an episode with one duplicated write, by the number of writes in the plan.

Each sample uses a new task instance, so the scorer's caches are empty. Only `World.finish` is timed.
"""

import statistics
import sys
import time
from random import Random
from typing import Any

import actionproof as ap

SAMPLE_COUNT = 30
MAX_RATIOS = {(10, 1): 20, (50, 10): 30}  # for two write counts, the limit on the ratio of their times
SQL = """
CREATE TABLE stock (id INTEGER PRIMARY KEY, quantity);
CREATE TABLE moves (id INTEGER PRIMARY KEY, item REFERENCES stock);
WITH RECURSIVE items(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM items WHERE id < 49)
INSERT INTO stock SELECT id, 0 FROM items
"""


def make_domain(write_count: int) -> ap.Domain:
    """Return a domain whose plan restocks `write_count` items. Each write updates one row and inserts another."""
    domain = ap.Domain("stock", sql=SQL)

    @domain.write
    def restock_item(db: Any, item: int) -> None:
        db.execute("UPDATE stock SET quantity = quantity + 1 WHERE id = ?", [item])
        db.execute("INSERT INTO moves (item) VALUES (?)", [item])

    @domain.task
    def restock_all(db: Any, rng: Random) -> ap.Task:
        return ap.Task("Restock.", [ap.Call("restock_item", {"item": item}) for item in range(write_count)])

    return domain


def measure_grading(write_count: int) -> float:
    """Return the median CPU-seconds of grading, with the duplicate at each position of the plan in turn."""
    domain = make_domain(write_count)
    samples = []
    for seed in range(SAMPLE_COUNT):
        world = domain.open(seed, f"redelivery@{seed * write_count // SAMPLE_COUNT + 1}", max_calls=100)
        for call in world.task.plan:
            world.call(call.tool, call.arguments)
        start = time.process_time()
        episode = world.finish("done")
        samples.append(time.process_time() - start)
        assert episode.verdict.database == "damaged"
    return statistics.median(samples)


def main() -> None:
    """Print the times and their ratios, and exit 1 if a ratio is over its limit."""
    seconds = {write_count: measure_grading(write_count) for write_count in (1, 10, 50)}
    for write_count, duration in seconds.items():
        print(f"{write_count:>2} writes: {duration * 1000:.2f} ms")
    is_within_limits = True
    for (larger, smaller), max_ratio in MAX_RATIOS.items():
        ratio = seconds[larger] / seconds[smaller]
        print(f"{larger} writes against {smaller}: {ratio:.1f} times (limit {max_ratio})")
        is_within_limits &= ratio <= max_ratio
    sys.exit(0 if is_within_limits else 1)


if __name__ == "__main__":
    main()
