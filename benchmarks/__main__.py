"""Run every benchmark of docs/performance.md, or only the named ones: python -m benchmarks [NAME...]"""

import subprocess
import sys

# Each is a module of this package, followed by its arguments.
BENCHMARKS = [
    "commands",
    "app",
    "servers",
    "episodes",
    "grading",
    "postgres",
    "postgres_mcp",
    "scale",
    "sweeps workers",
    "sweeps memory",
    "engine",
]


def main() -> None:
    selected_names = set(sys.argv[1:])
    unknown_names = selected_names - {benchmark.split()[0] for benchmark in BENCHMARKS}
    if unknown_names:
        sys.exit(f"unknown benchmark {min(unknown_names)!r}; choose from: {', '.join(BENCHMARKS)}")
    failed_names = []
    for benchmark in BENCHMARKS:
        name, *arguments = benchmark.split()
        if selected_names and name not in selected_names:
            continue
        print(f"\n## {benchmark}\n", flush=True)
        process = subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments])
        if process.returncode != 0:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
