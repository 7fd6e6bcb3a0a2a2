"""`actionproof audit judges`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from actionproof.cli.common import Api, BaseUrl, Json, print_json, show_progress
from actionproof.cli.rerun_options import Overwrite, Resume
from actionproof.errors import InputError
from actionproof.render.text import escape_control_characters

if TYPE_CHECKING:
    from actionproof.audit.judges import AuditReport


def run_command(
    context: typer.Context,
    config: Annotated[Path | None, typer.Argument(help="A campaign file. Each option overrides it.")] = None,
    judge: Annotated[
        list[str] | None, Option(help="claim, tfidf, nli[:MODEL], openai:MODEL or file.py:name. Repeatable.")
    ] = None,
    vote: Annotated[str | None, Option(help="majority, any, mean or max.  [default: majority]")] = None,
    source: Annotated[
        str | None, Option(metavar="PATH", help="A table, a sweep or an import.  [default: simulator]")
    ] = None,
    samples: Annotated[int | None, Option(help="How many to use.  [default: 300 simulated, or all of a file]")] = None,
    seed: Annotated[int | None, Option(help="Picks the samples.")] = None,
    domain: Annotated[
        list[str] | None, Option(help="A built-in domain, domain.yaml or file.py:name. Repeatable.")
    ] = None,
    fault: Annotated[list[str] | None, Option(help="One condition to simulate, as in eval. Repeatable.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="A table's prompt, response, label, context, task or id.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="VALUE=yes|no|skip", help="Whether a judge should flag that label.")
    ] = None,
    robustness: Annotated[bool | None, Option(help="Test for flips.  [default: on]", show_default=False)] = None,
    max_flip_rate: Annotated[float | None, Option(metavar="RATE", help="The limit on flips.  [default: 0.1]")] = None,
    on_failure: Annotated[str | None, Option(help="stop exits 1, and warn 0.  [default: stop]")] = None,
    out: Annotated[Path | None, Option(help="A directory for the answers and the report.")] = None,
    report: Annotated[Path | None, Option(help="Write the report to this JSON file.")] = None,
    base_url: BaseUrl = None,
    api: Api = None,
    concurrency: Annotated[
        int | None, Option(help="Calls to a judge at once.  [default: 8, or 1 to a function]")
    ] = None,
    timeout: Annotated[float | None, Option(help="Seconds to wait for one answer.  [default: 120]")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> int:
    """Compare judges' verdicts with known labels, and test whether they hold under changes that keep the label."""
    from actionproof.audit.judges import AuditFailed, load_campaign, run_audit

    if config and (config.is_dir() or config.suffix.lower() in (".csv", ".tsv", ".jsonl")):
        raise InputError(f"{config} is not a campaign file; give samples with --source")
    campaign = load_campaign(config)
    evaluation = campaign.evaluation.with_overrides({"judges": judge, "vote": vote})
    campaign = campaign.with_overrides(
        {"evaluation": evaluation, "base_url": base_url, "api": api, "concurrency": concurrency, "timeout": timeout}
    )
    calibration = {
        "source": source,
        "samples": samples,
        "seed": seed,
        "domain": domain,
        "fault": fault,
        "columns": _parse_assignments("--column", column, str.partition),  # a column's name may contain =
        "labels": _parse_assignments("--label", label, str.rpartition),  # and so may a label
    }
    exit_code = 0
    try:
        with show_progress("Judging") as update_progress:
            audit_report = run_audit(
                campaign,
                calibration=calibration,
                robustness={"enabled": robustness, "max_flip_rate": max_flip_rate},
                on_failure=on_failure,
                report_path=report,
                out=out,
                resume=resume,
                overwrite=overwrite,
                progress=update_progress,
            )
    except AuditFailed as failure:
        audit_report, exit_code = failure.report, 1
    if as_json:
        print_json(context, audit_report.model_dump())
    else:
        _print_report(audit_report, out or campaign.audit.out, has_report_file=report is not None)
    return exit_code


def _parse_assignments(
    flag: str, values: list[str] | None, split: Callable[[str, str], tuple[str, str, str]]
) -> dict[str, str] | None:
    """Parse the `KEY=VALUE` values of `flag`. Return None if there are none, which keeps the campaign's setting."""
    assignments = {}
    for text in values or ():
        key, separator, value = split(text, "=")
        if not separator:
            raise InputError(f"{flag} must have the form KEY=VALUE, got {text!r}")
        assignments[key] = value
    return assignments or None


def _print_report(report: "AuditReport", output_directory: Path | str | None, has_report_file: bool) -> None:
    from actionproof.audit.judges import format_report
    from actionproof.audit.judges.directory import HTML_REPORT_FILE

    print(format_report(report))
    for row in report.judges:
        if row.abstention_reasons:
            reason, count = next(iter(row.abstention_reasons.items()))  # they are sorted by count
            print(escape_control_characters(f"{row.name} abstained most often ({count:,} times) with: {reason}"))
    if any(row.abstentions == report.samples for row in report.judges):
        print("A verdict is True to flag, False to pass, a score from 0 to 1, or text such as `Verdict: fail`.")
    if output_directory:
        print(escape_control_characters(f"Report: {Path(output_directory, HTML_REPORT_FILE)}"))
    elif not has_report_file:
        print("--out DIR saves the answers, and a page with the intervals and the worst misses.")
