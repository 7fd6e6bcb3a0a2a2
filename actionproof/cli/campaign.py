"""What `--config` adds to `eval`. The file's settings are the defaults of the options, so flags override them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actionproof.cli.common import print_json
from actionproof.runtime.run_directory import RerunOptions

if TYPE_CHECKING:
    from actionproof.audit.judges.runner import ProgressCallback
    from actionproof.audit.judges.sweep import PanelReview

# The options of `eval` that also apply to the judges.
JUDGE_OPTIONS = ("domain", "out", "base_url", "api", "concurrency", "timeout", "retries")


def _load_option_defaults(context: typer.Context, path: Path | None) -> Path | None:
    if path:
        from actionproof.audit.judges.campaign_file import load_campaign

        campaign = load_campaign(path)
        context.meta["campaign"] = campaign
        context.default_map = campaign.model_dump(exclude={"evaluation"}, exclude_none=True)
    return path


Config = Annotated[
    Path | None,
    typer.Option(callback=_load_option_defaults, is_eager=True, help="A campaign file: these options, and judges."),
]


@contextmanager
def open_panel_review(context: typer.Context, progress: "ProgressCallback") -> Iterator["PanelReview | None"]:
    """Provide the `review` argument of `evaluate`, and print the audit of the judges afterwards.

    Args:
        context: The context of `eval`.
        progress: Called with the counts of obtained and of all answers.

    Yields:
        The review, or None if there is no campaign with judges.

    Raises:
        typer.Exit: With code 1, if a failed audit stops the sweep.
    """
    campaign = context.meta.get("campaign")
    if not campaign or not (campaign.evaluation.judges or campaign.evaluation.audit.enabled):
        yield None
        return
    from actionproof.audit.judges import AuditFailed, format_report
    from actionproof.audit.judges.sweep import PanelReview

    overrides = {name: context.params[name] for name in JUDGE_OPTIONS if _is_on_command_line(context, name)}
    rerun = RerunOptions(context.params["resume"], context.params["overwrite"])
    review = PanelReview(campaign.with_overrides(overrides), rerun, progress)
    try:
        yield review
    except AuditFailed as failure:
        if context.params["as_json"]:
            print_json(context, {"audit": failure.report.model_dump(), "policies": {}})
        print(f"{format_report(failure.report)}\nThe judges failed their audit, so nothing was played.")
        raise typer.Exit(1) from None
    if review.report:
        print(format_report(review.report), end="\n\n")


def _is_on_command_line(context: typer.Context, option_name: str) -> bool:
    source = context.get_parameter_source(option_name)
    return source is not None and source.name == "COMMANDLINE"
