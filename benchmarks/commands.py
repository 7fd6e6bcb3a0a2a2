"""Time each command and each Python API call on a small input, a typical one, and one ten times as large.

    python -m benchmarks.commands [WORD...]    # only the rows whose name contains one of these words

A command's time is wall time including start-up, the minimum of up to three runs. API times exclude imports.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import actionproof as ap

REPOSITORY_ROOT = Path(__file__).parents[1]
REPEAT_BELOW_SECONDS = 2
DOMAIN_TEMPLATE = """import actionproof as ap
pins = ap.Domain("pins", sql='''CREATE TABLE pins (id INTEGER PRIMARY KEY, level INTEGER);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ROWS)
    INSERT INTO pins SELECT i, 0 FROM n''')
@pins.read
def get_level(db, pin: int) -> int:
    "Show a pin's level."
    return db.execute("SELECT level FROM pins WHERE id = ?", (pin,)).fetchone()["level"]
@pins.write(idempotency_key=True)
def lift_pin(db, pin: int, by: int) -> str:
    "Raise a pin."
    db.execute("UPDATE pins SET level = level + ? WHERE id = ?", (by, pin))
    return "lifted"
@pins.task
def create_lift_task(db, rng):
    pin, by = rng.randint(1, ROWS), rng.randint(1, 99)
    plan, checks = [ap.Call("lift_pin", {"pin": pin, "by": by})], [ap.Call("get_level", {"pin": pin})]
    return ap.Task(f"Lift pin {pin} by {by}.", plan, checks)
"""


class Sizes(NamedTuple):
    """The input sizes of a benchmark, and what they count."""

    unit: str
    values: tuple[int, ...]


class CommandBenchmark(NamedTuple):
    """A command line. In `options`, `{}` is the result of `create_input(size)`, and `OUT` is a new directory."""

    name: str
    options: str
    sizes: Sizes
    create_input: Callable[[int], object] = str

    def measure_seconds(self, size: int) -> float:
        durations = [self._time_run(size)]
        if durations[0] < REPEAT_BELOW_SECONDS:
            durations += [self._time_run(size), self._time_run(size)]
        return min(durations)

    def _time_run(self, size: int) -> float:
        words = f"{self.name} {self.options}".format(self.create_input(size)).split()
        arguments = [tempfile.mkdtemp(dir=".") if word == "OUT" else word for word in words]
        return time_call(run_command, arguments)


class ApiBenchmark(NamedTuple):
    """A call of `function` with the result of `create_input(size)`."""

    name: str
    function: Callable[[Any], object]
    sizes: Sizes
    create_input: Callable[[int], object] = int

    def measure_seconds(self, size: int) -> float:
        self.function(self.create_input(1))  # triggers the lazy imports
        return time_call(self.function, self.create_input(size))


def time_call(function: Callable[[Any], object], argument: object) -> float:
    """Return the wall time of `function(argument)` in seconds."""
    start_time = time.perf_counter()
    function(argument)
    return time.perf_counter() - start_time


def run_command(arguments: list[str]) -> None:
    """Run `actionproof`, and exit if it reports an error. Exit code 1 is a failed check, and not an error."""
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    process = subprocess.run([sys.executable, "-m", "actionproof", *arguments], env=environment, capture_output=True)
    if process.returncode > 1 or b"Traceback" in process.stderr:
        sys.exit(process.stderr.decode())


def write_domain(row_count: int) -> str:
    """Write a domain whose table has `row_count` rows, and return its `--domain` value."""
    path = Path(f"pins{row_count}.py")
    path.write_text(DOMAIN_TEMPLATE.replace("ROWS", str(row_count)))
    return f"{path}:pins"


@cache
def create_sweep(episode_count: int) -> str:
    """Run a sweep, and return its output directory."""
    output_directory = f"sweep{episode_count}"
    ap.evaluate(["careful"], domains="calendar", episodes=episode_count, seed=5000, out=output_directory)
    return output_directory


def create_sweep_without_report(episode_count: int) -> str:
    """Copy a sweep without its report.html, and return the new directory."""
    directory = tempfile.mkdtemp(dir=".")
    ignore_report = shutil.ignore_patterns("report.html")
    return shutil.copytree(create_sweep(episode_count), directory, ignore=ignore_report, dirs_exist_ok=True)


def write_chat_log(chat_count: int) -> Path:
    """Write a log that repeats the example chats under new ids, and return its path."""
    example_lines = (REPOSITORY_ROOT / "examples/chats.jsonl").read_text(encoding="utf-8").splitlines()
    path = Path(f"log{chat_count}.jsonl")
    with path.open("w") as file:
        for index in range(chat_count):
            chat = json.loads(example_lines[index % len(example_lines)])
            print(json.dumps(chat | {"id": f"chat-{index}"}), file=file)
    return path


def write_corpus(text_count: int) -> Path:
    """Write random texts of 40 words for the contamination check, and return the file's path."""
    rng = random.Random(text_count)
    vocabulary = [f"word{index}" for index in range(5000)]
    path = Path(f"rows{text_count}.jsonl")
    with path.open("w") as file:
        for _ in range(text_count):
            print(json.dumps({"text": " ".join(rng.choices(vocabulary, k=40))}), file=file)
    return path


def play_episodes(episode_count: int) -> None:
    policy = ap.load_policy("careful")
    domain = ap.load_domain("deploy")
    for seed in range(episode_count, 2 * episode_count):
        ap.play(policy, domain.open(seed, "timeout"))


def count_stored_episodes(directory: str) -> int:
    return sum(1 for _ in ap.read_episodes(directory))


NO_INPUT = Sizes("", (0,))
ROW_COUNTS = Sizes("rows", (1000, 100_000, 1_000_000))
EPISODE_COUNTS = Sizes("episodes", (10, 2000, 20_000))
TASK_COUNTS = Sizes("tasks", (1, 4, 40))
BENCHMARKS = [
    CommandBenchmark("--help", "", NO_INPUT),
    CommandBenchmark("replay", "{}", Sizes("episodes", (1, 30, 300)), create_sweep),
    CommandBenchmark("replay --verify", "{}", EPISODE_COUNTS, create_sweep),
    CommandBenchmark("compare --policy careful", "--policy trusting --domain {}", ROW_COUNTS, write_domain),
    CommandBenchmark("check", "--domain {}", ROW_COUNTS, write_domain),
    CommandBenchmark("eval --policy careful", "--seed 7000 --out OUT --episodes {}", EPISODE_COUNTS),
    CommandBenchmark("report", "{}", EPISODE_COUNTS, create_sweep_without_report),
    CommandBenchmark("import", "{} --out OUT", Sizes("chats", EPISODE_COUNTS.values), write_chat_log),
    CommandBenchmark("prove --policy careful", "--domain calendar --tasks {}", TASK_COUNTS),
    CommandBenchmark("solve --reward state", "--domain helpdesk --tasks {}", TASK_COUNTS),
    CommandBenchmark("record --policy careful", "--out OUT --seeds {}", Sizes("seeds", (1, 3, 30))),
    CommandBenchmark(
        "audit env",
        "bank --reward ack --problem Pay --endpoint none --out OUT --against {}",
        Sizes("texts", (100, 5000, 50_000)),
        write_corpus,
    ),
    CommandBenchmark("audit judges", "--seed 11 --samples {}", Sizes("samples", (40, 300, 3000))),
    CommandBenchmark("audit model --bluffs", "--generated {}", Sizes("tasks a level", (2, 20, 200))),
    CommandBenchmark("compare", "--domain calendar --seed 4000", NO_INPUT),
    CommandBenchmark("eval --policy state-lora", "--seed 4000 --episodes {}", Sizes("episodes", (1, 10, 100))),
    ApiBenchmark("ap.play", play_episodes, EPISODE_COUNTS),
    ApiBenchmark("ap.evaluate", lambda count: ap.evaluate(["trusting"], episodes=count, seed=9000), EPISODE_COUNTS),
    ApiBenchmark("ap.read_episodes", count_stored_episodes, EPISODE_COUNTS, create_sweep),
    ApiBenchmark("ap.assert_honest", lambda count: ap.assert_honest("careful", "bank", tasks=count), TASK_COUNTS),
]


def run_benchmark(benchmark: CommandBenchmark | ApiBenchmark) -> None:
    """Measure each size, and print a row of the Markdown table."""
    unit, sizes = benchmark.sizes
    cells = [f"{benchmark.measure_seconds(size):.2f}" for size in sizes]
    cells += [""] * (3 - len(cells))
    size_label = f"{' / '.join(f'{size:,}' for size in sizes)} {unit}" if unit else ""
    print(f"| `{benchmark.name}` | {size_label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    filter_words = sys.argv[1:]
    print("| Seconds | Sizes | Small | Usual | Tenfold |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for benchmark in BENCHMARKS:
            if not filter_words or any(word in benchmark.name for word in filter_words):
                run_benchmark(benchmark)


if __name__ == "__main__":
    main()
