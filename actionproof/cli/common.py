"""Options and output that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from actionproof.episodes.files import serialize_json

if TYPE_CHECKING:
    from actionproof.policies.agent import Agent

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
DomainOption = Annotated[str, typer.Option("--domain", help="A built-in domain, domain.yaml or file.py:name.")]
Seed = Annotated[int, typer.Option(min=0, help="Picks the task.")]
Tasks = Annotated[int | None, typer.Option(min=1, help="How many seeds, from 0. [default: one of each kind of task]")]
Adapter = Annotated[str | None, typer.Option(help="A LoRA adapter's directory, for base or hf:MODEL.")]
BaseUrl = Annotated[str | None, typer.Option(help="The endpoint of openai:MODEL.")]
Api = Annotated[str | None, typer.Option(help="chat or responses.  [default: responses on OpenAI's hosts, else chat]")]
Agents = Annotated[list[str] | None, typer.Option(help="An agent that owns its loop, as file.py:name. Repeatable.")]
MaxCallsOption = Annotated[
    int | None,
    typer.Option(help="The most calls in an episode. Default: 40, or more for a long plan or a conversation."),
]
Reader = Annotated[str | None, typer.Option(help="Reads the claim in final text: openai:MODEL or file.py:name.")]
GuardOption = Annotated[
    str | None, typer.Option("--guard", help="Verify each write with these postconditions: file.py:name or builtin.")
]
Concurrency = Annotated[int, typer.Option(help="Episodes that an agent, or an openai: or hf: model, plays at once.")]
Timeout = Annotated[float, typer.Option(help="Seconds to wait for an endpoint's answer, or an agent's next call.")]


def collect_policy_specs(policies: list[str] | None, agents: list[str] | None) -> "list[str | Agent]":
    """Return the policies that `--policy` and `--agent` name."""
    from actionproof.policies.agent import Agent

    return [*(policies or ()), *map(Agent, agents or ())]


def print_json(context: typer.Context, document: object) -> None:
    """Write the one document of `--json` to the real stdout."""
    context.obj.flush()
    context.obj.buffer.write(serialize_json(document, indent=2).encode() + b"\n")
    context.obj.buffer.flush()


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar on stderr if that is a terminal. Yields a function of the completed and total counts."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(escape(title), total=None)
        yield lambda completed_count, total_count: bar.update(task, completed=completed_count, total=total_count)
