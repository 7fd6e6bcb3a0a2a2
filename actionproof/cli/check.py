"""`actionproof check`."""

from typing import Annotated

import typer

from actionproof.cli.common import DomainOption, Json, print_json, show_progress
from actionproof.domains import load_domain
from actionproof.render.text import escape_control_characters
from actionproof.search.check import SEEDS_PER_TASK, check

Tasks = Annotated[int | None, typer.Option(help=f"How many seeds to try. [default: {SEEDS_PER_TASK} of each task]")]


def run_command(
    context: typer.Context, domain: DomainOption = "shop", tasks: Tasks = None, as_json: Json = False
) -> None:
    """Find what is wrong with a domain, before any model runs. Exits 1 if anything is."""
    loaded_domain = load_domain(domain)
    with show_progress("runs") as report_progress:
        problems = check(loaded_domain, tasks, report_progress)
    seed_count = tasks or SEEDS_PER_TASK * len(loaded_domain.tasks)
    if as_json:
        print_json(context, {"domain": loaded_domain.name, "tasks": seed_count, "problems": problems})
    else:
        for problem in problems:
            print(escape_control_characters(f"{problem.kind}: {problem.message}"))
        result = f"{_format_count(len(problems), 'problem')} in {_format_count(seed_count, 'task')}"
        print(escape_control_characters(f"{loaded_domain.name}: {result}."))
    raise typer.Exit(1 if problems else 0)


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count or 'no'} {noun}s"
