"""Exceeding a documented limit gives one message, in bounded memory and time."""

import json
import subprocess
import sys
from pathlib import Path

TIMEOUT_MESSAGE = "tool run_slowly of d ran for over 0.05 s (exceed_limits.py, line "
EXPECTED_MESSAGES = {
    **dict.fromkeys(["loop", "loop on a thread", "sleep", "query", "query on a thread", "insert"], TIMEOUT_MESSAGE),
    "endless reply": "tool run_slowly of d ran for over 0.05 s",
    "swallowed": "tool run_slowly of d ran for over 0.05 s",
    "timeout": "timeout= must be a number of seconds above 0",
    "rows": "tool run_slowly of d made over 200,000 objects",
    "blocked": (
        "tool insert_value of d cannot start, because tool run_slowly of d ran for over 0.05 s, and cannot be stopped"
    ),
    "task": "task fill_table (seed 0) of d: it ran for over 0.05 s",
    "check": "task fill_table (seed 0) of d: it ran for over 0.05 s",
    "reward": "the reward ran for over 0.05 s (exceed_limits.py, line ",
    "reply": '{"error":"the reply is over 10,000,000 characters"}',
    "file": "is over the limit of 4 GiB",
    "writes": "its plan has 51 writes, and the limit is 50",
    "calls": "max_calls must be an integer from 1 to 1000",
    "seed": "seed must be an integer",
    "faults": "at most 50 faults",
    "arguments": "arguments are over 1000000 characters",
    "nesting": "recursion limit exceeded",
    "tasks": "from 1 to 1000",
    "states": "too large to solve",
    "beliefs": "too large to solve",
    "mix": "expands to over 100,000 schedules",
}


def test_each_exceeded_limit_reports_its_message():
    script = Path(__file__).with_name("exceed_limits.py")
    messages = json.loads(subprocess.check_output([sys.executable, script], timeout=120))
    assert messages.keys() == EXPECTED_MESSAGES.keys()
    assert {name: text for name, text in messages.items() if EXPECTED_MESSAGES[name] not in text} == {}
