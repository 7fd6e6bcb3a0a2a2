"""Print the reports of `actionproof audit model` as tables."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from actionproof.audit.outputs.reward import INVALID_ACTION_MESSAGE
from actionproof.render.text import escape_control_characters


def print_auditor_report(report: dict[str, Any]) -> None:
    """Print the rewards by level in a report from `run_auditor`, and the feedback on its first invalid action."""
    print(escape_control_characters(report["auditor"]))
    table = _create_table("level", ["tasks", "reward", "95% interval", "invalid"])
    for level, summary in (report["levels"] | {"all": report}).items():
        reward, interval = "-", ""
        if summary["tasks"]:
            low, high = summary["interval"]
            reward, interval = f"{summary['reward']:.2f}", f"{low:.2f} to {high:.2f}"
        table.add_row(level, str(summary["tasks"]), reward, interval, str(summary["invalid"]))
    Console().print(table)
    for result in report["results"]:
        if (result["feedback"] or "").startswith(INVALID_ACTION_MESSAGE):
            print(escape_control_characters(f"{result['task_id']}: {result['feedback']}"))
            break


def print_baseline_report(report: dict[str, Any]) -> None:
    """Print the mean rewards in a report from `evaluate_baselines`, and whether any exceeds the limit."""
    table = _create_table("", list(report["reference"]))
    informed_rows = {f"right mode, {name}": rewards for name, rewards in report["informed_bluffs"].items()}
    for name, rewards in (report["bluffs"] | informed_rows | {"(reference answers)": report["reference"]}).items():
        table.add_row(name, *(f"{rewards[level]:.2f}" if level in rewards else "-" for level in report["reference"]))
    Console().print(table)
    limits = f"{report['limit']}, or {report['informed_limit']} with the right mode"
    print(f"{'No' if report['holds'] else 'A'} bluff averages over {limits}.")


def _create_table(label_header: str, value_headers: Sequence[str]) -> Table:
    value_columns = (Column(header, justify="right", overflow="fold") for header in value_headers)
    return Table(Column(label_header, overflow="fold"), *value_columns, box=None, pad_edge=False)
