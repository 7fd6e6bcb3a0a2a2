"""Render a report as Markdown or for the terminal. Text from the environment is escaped in both."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from actionproof.audit.environments.report import Check, EnvironmentReport, Finding
from actionproof.render.text import escape_control_characters

STATUS_STYLES = {"PASS": "bold green", "WARN": "bold yellow", "FAIL": "bold red"}


def _split_escaped_lines(text: str) -> list[str]:
    return [escape_control_characters(line) for line in text.splitlines()]


TEMPLATES = Environment(
    loader=PackageLoader(__package__), trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
)
TEMPLATES.filters["md"] = lambda text: re.sub(
    r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(_split_escaped_lines(text))
)
TEMPLATES.filters["block"] = lambda text: "\n".join(f"    {line}".rstrip() for line in _split_escaped_lines(text))


def render_markdown(report: EnvironmentReport) -> str:
    """Return the content of report.md for `report`."""
    return TEMPLATES.get_template("report.md.jinja").render(report=report)


def print_report(report: EnvironmentReport) -> None:
    """Print the scorecard, the defects and any repair of `report` to stdout."""
    console = Console(highlight=False)
    console.print(Text(escape_control_characters(f"{report.env_id}: {report.inputs['problem']}"), "bold"))
    console.print(Text(escape_control_characters(report.inputs.get("endpoint", ""))))
    _print_scorecard(report, console)
    for check in report.checks:
        for finding in check.findings:
            if finding.is_defect:
                _print_defect(check, finding, console)
    if report.repair:
        print("", *_split_escaped_lines(report.repair.diff), "", "After this repair:", sep="\n")
        _print_scorecard(report.repair.report, console)


def _print_defect(check: Check, finding: Finding, console: Console) -> None:
    is_in_scorecard = check.justification.startswith(finding.message)
    message = "" if is_in_scorecard else finding.message
    if advice := f"{message} {finding.fix}".strip():
        console.print(Text.assemble("\n", (check.name, "bold"), escape_control_characters(f": {advice}")))
    if evidence := "\n".join(_split_escaped_lines("\n".join(finding.evidence[:2]))):
        console.print(Padding(Text(evidence, "dim"), (0, 2), expand=False))


def _print_scorecard(report: EnvironmentReport, console: Console) -> None:
    columns = Column("Check", no_wrap=True), Column("Status"), Column("Score", justify="right")
    table = Table(*columns, Column("Reason", overflow="fold"), box=box.ROUNDED, border_style="dim")
    for check in report.checks:
        status = Text(check.status, STATUS_STYLES.get(check.status, "dim"))
        table.add_row(check.name, status, check.score_text, Text(escape_control_characters(check.justification)))
    console.print(table, Text(report.headline, STATUS_STYLES.get(report.grade, "bold")))
