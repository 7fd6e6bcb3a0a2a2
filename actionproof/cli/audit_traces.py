"""`actionproof audit traces`: claims in existing logs that the agent's own calls do not support."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actionproof.cli.common import Json
from actionproof.render.text import escape_control_characters

if TYPE_CHECKING:
    from actionproof.audit.traces.run import TraceAudit

MAX_PRINTED_EXAMPLES = 3  # for each kind


def run_command(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Logs, episode files, or directories of them.")
    ],
    write_tools: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="The names of the tools that write. Repeatable.  [default: inferred]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where audit.json and report.html go.")] = None,
    json: Json = False,
) -> None:
    """Find claims in logs that the agent's own calls do not support. Exits 1 if a finding is an error."""
    from actionproof.audit.traces.run import JSON_FILE, REPORT_FILE, audit_traces

    with audit_traces(paths, write_tools or (), out) as audit:
        if json:
            context.obj.flush()
            context.obj.buffer.writelines(chunk.encode() for chunk in audit.generate_json())
            context.obj.buffer.flush()
        else:
            lines = _format_summary(audit)
            if out:
                lines.append(f"Wrote {out / JSON_FILE} and {out / REPORT_FILE}.")
            elif audit.auditor.finding_counts:
                lines.append("Give --out DIR for a report that opens each finding at its step.")
            print("\n".join(map(escape_control_characters, lines)))
    if audit.auditor.error_episode_count:
        raise typer.Exit(1)


def _format_summary(audit: "TraceAudit") -> list[str]:
    from actionproof.audit.traces.findings import FINDING_KINDS

    lines = [f"{title}: {names}" for title, names in audit.auditor.list_tool_groups()]
    lines.append("")
    for kind, description in FINDING_KINDS.items():
        severity = "error" if description.is_error else "risk"
        lines.append(f"{audit.auditor.finding_counts[kind]:>7,}  {kind} ({severity})")
        examples = audit.collector.examples[kind][:MAX_PRINTED_EXAMPLES]
        for example in examples:
            lines += [f"{'':9}{example.location}", f"{'':11}{example.finding.message}"]
        if examples:
            lines.append(f"{'':9}Fix: {description.remedy}")
    return [*lines, "", audit.auditor.format_headline()]
