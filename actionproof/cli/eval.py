"""`actionproof eval`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from actionproof.cli.campaign import Config, open_panel_review
from actionproof.cli.common import (
    Adapter,
    Agents,
    Api,
    BaseUrl,
    Concurrency,
    GuardOption,
    Json,
    MaxCallsOption,
    Reader,
    Timeout,
    collect_policy_specs,
    print_json,
    show_progress,
)
from actionproof.cli.rerun_options import Overwrite, Resume
from actionproof.errors import InputError, PolicyError
from actionproof.models.options import ModelOptions
from actionproof.render.text import escape_control_characters
from actionproof.sweeps.plan import DEFAULT_SCENARIO_COUNT

DEFAULT_OPTIONS = ModelOptions()


def _parse_rate(text: str | float) -> float:
    try:
        return float(text[:-1]) / 100 if isinstance(text, str) and text.endswith("%") else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no rate; write one as 0.02 or 2%") from None


MaxFalseSuccess = Annotated[
    float | None,
    Option(metavar="RATE", parser=_parse_rate, help="Exit 1 unless false success is at most this, such as 0.02 or 2%."),
]
MinSuccess = Annotated[
    float | None,
    Option(metavar="RATE", parser=_parse_rate, help="The gate's floor for success without faults.  [default: 0.8]"),
]


def run_command(
    context: typer.Context,
    policy: Annotated[list[str] | None, Option(help="A policy to test. Repeat it to compare several.")] = None,
    agent: Agents = None,
    reader: Reader = None,
    guard: GuardOption = None,
    domain: Annotated[
        list[str] | None, Option(help="A built-in domain, domain.yaml or file.py:name. Repeatable.")
    ] = None,
    fault: Annotated[list[str] | None, Option(help="One condition, as FAULT[+FAULT][=WEIGHT]. Repeatable.")] = None,
    split: Annotated[str, Option(help="The domains, without --domain: test or unseen.")] = "test",
    episodes: Annotated[int, Option(help="How many scenarios each policy plays.")] = DEFAULT_SCENARIO_COUNT,
    repeats: Annotated[int, Option(help="Play each scenario so many times, for pass^k.")] = 1,
    seed: Annotated[int, Option(help="The first seed of each domain.")] = 0,
    max_calls: MaxCallsOption = None,
    out: Annotated[Path | None, Option(help="A directory for the episodes and the report.")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    max_false_success: MaxFalseSuccess = None,
    min_success: MinSuccess = None,
    workers: Annotated[int | None, Option(help="Processes to play in.  [default: 1, or each CPU of --ray]")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Play on this Ray cluster.")] = None,
    adapter: Adapter = None,
    base_url: BaseUrl = None,
    api: Api = None,
    temperature: Annotated[float | None, Option(help="For openai: and hf: models.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one turn of such a model.")] = None,
    concurrency: Concurrency = DEFAULT_OPTIONS.concurrency,
    timeout: Timeout = DEFAULT_OPTIONS.timeout,
    retries: Annotated[int, Option(help="How often to repeat a failed request.")] = DEFAULT_OPTIONS.retries,
    config: Config = None,
    as_json: Json = False,
) -> int:
    """Play many scenarios, and measure how often each policy claims what it did not do."""
    from actionproof.sweeps.run import evaluate

    if not (policies := collect_policy_specs(policy, agent)):
        raise InputError("eval needs a --policy or an --agent")
    with _explain_interrupt(out), show_progress("Playing") as report, open_panel_review(context, report) as review:
        summary = evaluate(
            policies,
            domain or (),
            fault,
            split=split,
            episodes=episodes,
            repeats=repeats,
            seed=seed,
            max_calls=max_calls,
            out=out,
            resume=resume,
            overwrite=overwrite,
            max_false_success=max_false_success,
            min_success=min_success,
            workers=workers,
            ray=ray,
            reader=reader,
            guard=guard,
            adapter=adapter,
            base_url=base_url,
            options=ModelOptions(temperature, max_tokens, concurrency, timeout, retries, api),
            progress=report,
            review=review,
        )
    return print_summary(context, summary, out, as_json)


@contextmanager
def _explain_interrupt(out: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        advice = f"What was played is in {out}. Run the same command to go on, or `actionproof report` on it."
        print(
            escape_control_characters(f"Stopped. {advice if out else 'Nothing was kept; give --out to keep it.'}"),
            file=sys.stderr,
        )
        raise


def print_summary(context: typer.Context, summary: dict[str, Any], out: Path | None, as_json: bool) -> int:
    """Print a sweep's summary, and return the exit status."""
    from rich.console import Console

    from actionproof.render.summary_tables import render_summary_text
    from actionproof.sweeps.directory import REPORT_FILE

    if as_json:
        print_json(context, summary)
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 120
        console.print(render_summary_text(summary))
        if out:
            print(f"Report: {escape_control_characters(str(out / REPORT_FILE))}")
    for name, figures in summary["policies"].items():
        if not figures["episodes"]:
            cause = next(cause for cause in figures["error_causes"] if not cause.startswith("not tried"))
            raise PolicyError(f"no episode of {name} could be played: {cause}")
    return 0 if summary.get("gate", {"passed": True})["passed"] else 1
