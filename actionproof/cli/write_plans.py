"""`actionproof record --write-plans`: complete the tasks of a domain file, with the user's approval."""

import difflib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import typer

from actionproof.domain_files.editing import write_task_calls
from actionproof.domain_files.loader import build_domain
from actionproof.domain_files.parsing import read_domain_file
from actionproof.episodes.policy import Policy
from actionproof.errors import InputError
from actionproof.policies.scripts import ScriptPolicy
from actionproof.records import RowChange
from actionproof.render.text import escape_control_characters
from actionproof.search.plan_recording import RecordedTask, UnusableRunError, is_incomplete, record_task


@dataclass
class PlanSummary:
    """The names of the tasks that were written, and the reason for each that was not."""

    written: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def write_plans(path: Path, policy: Policy, max_calls: int | None, is_approved: bool) -> PlanSummary:
    """Record each incomplete task of a domain file, show it, and write it as soon as it is approved.

    Args:
        path: The domain file.
        policy: Runs each such task once.
        max_calls: The call limit of a run, or None for the default.
        is_approved: Whether to write without asking.

    Raises:
        InputError: If the file is invalid, or the policy or a server fails.
    """
    file = read_domain_file(path)
    if not file.content.tasks:
        raise file.make_error(["tasks"], "the domain has no task; add one with an instruction")
    sections = {index: section for index, section in enumerate(file.content.tasks) if is_incomplete(section)}
    if isinstance(policy, ScriptPolicy) and any(section.lacks_plan for section in sections.values()):
        raise InputError(f"the policy {policy.name} follows a plan, so it cannot record one; use --agent or a model")
    summary = PlanSummary()
    domain = build_domain(file)
    for index, section in sections.items():
        name = file.content.get_task_name(index)
        _print_line(f"{name}: {section.instruction}")
        try:
            recorded = record_task(domain, name, section, policy, max_calls)
        except UnusableRunError as error:
            summary.skipped[name] = str(error)
            _print_line(f"  Not written: {error}")
            continue
        for line in _format_task(recorded):
            _print_line(line)
        if not is_approved and not _ask_approval():
            summary.skipped[name] = "not approved"
            continue
        calls = {"plan": recorded.plan, "checks": recorded.checks}
        write_task_calls(path, index, section, {key: calls[key] for key in calls if getattr(section, key) is None})
        summary.written.append(name)
    _print_line(f"Completed {len(summary.written)} of {len(sections)} incomplete tasks in {path}.")
    return summary


def _ask_approval() -> bool:
    try:
        return typer.confirm("Are these the correct changes?", err=True)
    except typer.Abort:
        if sys.stdin.isatty():
            raise
        raise InputError("there is no input with which to approve the changes; pass --yes") from None


def _format_task(recorded: RecordedTask) -> Iterator[str]:
    yield from (f"  plan    {call}" for call in recorded.plan)
    yield from (f"  check   {call}" for call in recorded.checks)
    if recorded.changes and not recorded.checks:
        yield "  No read shows these changes. Write the checks yourself."
    for change in recorded.changes:
        yield from _format_change(change)


def _format_change(change: RowChange) -> Iterator[str]:
    """Yield a whole change, with no value truncated. Text of several lines is a unified diff."""
    before, after = change.before or {}, change.after or {}
    values = after or before
    first_name, first_value = next(iter((before or after).items()))
    yield f"  {change.kind:7} {change.table} {first_name}={first_value!r}"
    for name in values:
        old_value, new_value = before.get(name), after.get(name)
        if old_value == new_value or (name == first_name and change.kind != "update"):
            continue
        if any(isinstance(value, str) and "\n" in value for value in (old_value, new_value)):
            old_lines, new_lines = (str(value).split("\n") if value else [] for value in (old_value, new_value))
            diff_lines = difflib.unified_diff(old_lines, new_lines, n=1, lineterm="")
            yield f"            {name}:"
            yield from (f"              {line}" for line in list(diff_lines)[2:])
        elif change.kind == "update":
            yield f"            {name}: {old_value!r} -> {new_value!r}"
        else:
            yield f"            {name}: {values[name]!r}"


def _print_line(line: str) -> None:
    print(escape_control_characters(line), flush=True)
