"""`actionproof report`."""

from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import Json
from actionproof.cli.eval import MaxFalseSuccess, MinSuccess, print_summary


def run_command(
    context: typer.Context,
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The --out of `serve mcp`, or of a stopped `eval`.")
    ],
    max_false_success: MaxFalseSuccess = None,
    min_success: MinSuccess = None,
    as_json: Json = False,
) -> int:
    """Give the rates and the report of the episodes played so far, by an MCP client or by a sweep that was stopped."""
    from actionproof.sweeps.gate import build_gate
    from actionproof.sweeps.stored_report import write_stored_report

    summary = write_stored_report(output_directory, build_gate(max_false_success, min_success))
    return print_summary(context, summary, output_directory, as_json)
