"""`actionproof import`: other tools' trajectories, as episodes with a report."""

from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import Json, print_json
from actionproof.render.text import escape_control_characters


def run_command(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logs, or directories of them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where episodes.jsonl and report.html go.")],
    json: Json = False,
) -> None:
    """Turn logs into episodes: OpenAI, Anthropic, OpenTelemetry, LangSmith, Inspect, tau-bench or tau2-bench."""
    from actionproof.connect.logs import import_logs
    from actionproof.render.imported import RESULT_LABELS, format_headline
    from actionproof.sweeps.directory import EPISODES_FILE, REPORT_FILE

    groups = import_logs(paths, out)
    counts_by_group = {
        group.title: {
            "episodes": group.count_episodes(),
            **{result: group.count_episodes(result) for result in RESULT_LABELS},
            "calls": group.call_count,
        }
        for group in groups
    }
    if json:
        totals = {
            key: sum(counts[key] for counts in counts_by_group.values())
            for key in ("episodes", *RESULT_LABELS, "calls")
        }
        print_json(context, {**totals, "groups": counts_by_group})
        return
    for title, counts in counts_by_group.items():
        summary = ", ".join(f"{key} {count:,}" for key, count in counts.items() if count)
        print(escape_control_characters(f"{title}: {summary}"))
    print(format_headline(groups))
    print(escape_control_characters(f"Wrote {out / EPISODES_FILE} and {out / REPORT_FILE}."))
