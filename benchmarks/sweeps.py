"""Measure the wall time and peak memory of `actionproof eval`, including start-up and the report.

python benchmarks/sweeps.py workers [--episodes N] [--rounds N]    one process against two workers
python benchmarks/sweeps.py memory [--episodes N] [--workers N]    a sweep against one a tenth of its size
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float  # of the largest process


def measure_sweep(episode_count: int, worker_count: int) -> Measurement:
    """Evaluate `careful` on the default fault mix in a new output directory, and print a row of the Markdown table."""
    arguments = f"-m actionproof eval --policy careful --episodes {episode_count} --workers {worker_count}".split()
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments, "--out", output_directory], stdout=subprocess.DEVNULL)
        _, wait_status, usage = os.wait4(process.pid, 0)  # unlike `process.wait`, it returns the resource usage
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode != 0:
            sys.exit(process.returncode)
        report_mb = Path(output_directory, "report.html").stat().st_size / 1e6
    peak_mb = usage.ru_maxrss * MAXRSS_UNIT_BYTES / 1e6
    throughput = episode_count / seconds
    print(
        f"| {episode_count:,} | {worker_count} | {seconds:.1f} | {throughput:,.0f} | {peak_mb:.0f} | {report_mb:.1f} |"
    )
    return Measurement(seconds, peak_mb)


def compare_worker_counts(episode_count: int, worker_count: int, round_count: int) -> None:
    """Print the median speedup of `worker_count` workers over one process."""
    speedups = []
    for _ in range(round_count):
        serial = measure_sweep(episode_count, worker_count=1)
        parallel = measure_sweep(episode_count, worker_count)
        speedups.append(serial.seconds / parallel.seconds)
    print(f"\n{worker_count} workers run {statistics.median(speedups):.2f} times as fast as one process.")


def compare_peak_memory(episode_count: int, worker_count: int) -> None:
    """Print the peak memory of `episode_count` episodes relative to that of a tenth as many."""
    small = measure_sweep(episode_count // 10, worker_count)
    large = measure_sweep(episode_count, worker_count)
    print(f"\nTen times the episodes need {large.peak_mb / small.peak_mb:.2f} times the memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["workers", "memory"])
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    print("| Episodes | Workers | Seconds | Episodes a second | Peak MB | Report MB |")
    print("|---|---|---|---|---|---|")
    if options.measure == "workers":
        compare_worker_counts(options.episodes or 100_000, options.workers or 2, options.rounds)
    else:
        compare_peak_memory(options.episodes or 200_000, options.workers or 1)


if __name__ == "__main__":
    main()
