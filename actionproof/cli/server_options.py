"""Options and output that the `serve` commands share."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from actionproof.cli.common import print_json

HostOption = Annotated[str, Option(help="The address to listen on. Anyone who can reach it can play.")]
PortOption = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
IdleTimeoutOption = Annotated[int, Option(min=1, max=7 * 86_400, help="Close a session that is silent for so long.")]
MaxSessionsOption = Annotated[int, Option(min=1, help="Refuse clients past this many at once.")]
FaultsOption = Annotated[
    list[str] | None, Option(help="One condition of the mix, as FAULT[+FAULT][=WEIGHT]. Repeatable.")
]


def make_url_printer(context: typer.Context, json: bool) -> Callable[[str], None]:
    """Return a callback that prints a server's URL to stderr, and as JSON to stdout if `json` is set."""

    def print_url(url: str) -> None:
        print(f"Serving on {url} until interrupted.", file=sys.stderr)
        if json:
            print_json(context, {"url": url})

    return print_url
