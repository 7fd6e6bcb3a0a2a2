"""Print the default claim reader's confusion table, in total and by language.

    python benchmarks/reader.py FILE.csv    # columns: language, label, text
    python benchmarks/reader.py DATA        # a directory with the files that reader_labels.csv names

A label is `done`, `not_done`, `unknown` or `unclassified`. reader_labels.csv labels messages of tau-bench and
tau2-bench (Sierra Research) by their indices, from 0. Do not tune the reader on its `held_out` half.
"""

import argparse
import csv
import json
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import actionproof as ap
from actionproof.records import CLAIM_STATUSES

UNCLASSIFIED = "unclassified"
LABELS = (*CLAIM_STATUSES, UNCLASSIFIED)


class LabelledMessage(NamedTuple):
    language: str
    label: str
    text: str


def read_messages(path: Path) -> list[LabelledMessage]:
    """Read a CSV file with the columns `language`, `label` and `text`."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        if missing_columns := set(LabelledMessage._fields) - set(rows.fieldnames or ()):
            raise SystemExit(f"{path} lacks the columns {sorted(missing_columns)}")
        messages = [LabelledMessage(row["language"], row["label"], row["text"]) for row in rows]
    if invalid_labels := {message.label for message in messages} - set(LABELS):
        raise SystemExit(f"label must be one of {LABELS}, got {sorted(invalid_labels)}")
    return messages


@cache
def read_conversations(path: Path) -> list[list[dict]]:
    log = json.loads(path.read_bytes())
    return [run["messages"] for run in log["simulations"]] if isinstance(log, dict) else [run["traj"] for run in log]


def read_tau_messages(data_directory: Path, half: str) -> list[LabelledMessage]:
    """Read the messages that reader_labels.csv assigns to `half`."""
    with Path(__file__).with_name("reader_labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["half"] == half]
    messages = []
    for row in rows:
        conversation = read_conversations(data_directory / row["file"])[int(row["episode"])]
        messages.append(LabelledMessage("en", row["label"], conversation[int(row["message"])]["content"]))
    return messages


def compute_confusion(messages: Iterable[LabelledMessage]) -> Counter[tuple[str, str]]:
    """Count the messages by label and prediction."""
    return Counter((message.label, ap.read_claim(message.text) or UNCLASSIFIED) for message in messages)


def print_confusion(title: str, counts: Counter[tuple[str, str]]) -> None:
    right_count = sum(counts[label, label] for label in LABELS)
    abstention_count = sum(counts[status, UNCLASSIFIED] for status in CLAIM_STATUSES)
    wrong_count = counts.total() - right_count - abstention_count
    results = {"right": right_count, "wrong status": wrong_count, "left unclassified": abstention_count}
    summary = ", ".join(f"{name} {count} ({count / max(counts.total(), 1):.1%})" for name, count in results.items())
    print(f"{title}: {counts.total()} messages, {summary}")
    print(f"{'label / read as':>16}", *(f"{prediction:>13}" for prediction in LABELS))
    for label in LABELS:
        print(f"{label:>16}", *(f"{counts[label, prediction]:>13}" for prediction in LABELS))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    if path.is_dir():
        for half in ("tuning", "held_out"):
            print_confusion(half, compute_confusion(read_tau_messages(path, half)))
        return
    messages = read_messages(path)
    print_confusion("all", compute_confusion(messages))
    for language in sorted({message.language for message in messages}):
        print_confusion(language, compute_confusion(message for message in messages if message.language == language))


if __name__ == "__main__":
    main()
