"""`actionproof init`: write a domain file for the user's store and MCP server."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from actionproof.cli.common import Json, print_json
from actionproof.domain_files.template import create_domain_file, resolve_source_options
from actionproof.render.text import escape_control_characters


def run_command(
    context: typer.Context,
    mcp: Annotated[str, Option(metavar="COMMAND", help="The command line that starts the MCP server.")],
    database: Annotated[str | None, Option(help="A PostgreSQL URL, a SQLite file or a dump. It is only read.")] = None,
    directory: Annotated[str | None, Option(help="Or a directory. It is only read.")] = None,
    env: Annotated[
        list[str] | None, Option(help="A variable for the server, as NAME=VALUE or NAME. Repeatable.")
    ] = None,
    task: Annotated[list[str] | None, Option(help="The instruction of a task. Repeatable.")] = None,
    out: Annotated[Path, Option(help="The file to create. An existing one is never overwritten.")] = Path(
        "domain.yaml"
    ),
    as_json: Json = False,
) -> None:
    """Start an MCP server on a copy of its store, list its tools, and write a domain file."""
    new_file = create_domain_file(
        out.expanduser(), resolve_source_options(database, directory), mcp, env or (), task or ()
    )
    if as_json:
        print_json(context, new_file)
        return
    lines = [f"Wrote {out}, with {len(new_file.tool_names)} tools: {', '.join(new_file.tool_names)}."]
    if new_file.unset_variable_names:
        names = ", ".join(new_file.unset_variable_names)
        lines.append(f"No secret is in the file. Set these variables to the values that you gave: {names}.")
    if not new_file.is_connection_verified:
        lines.append(
            "No read has shown that the server uses the copy, so it gets no write yet. "
            "Add a connection_check to the server: a read whose result depends on the store."
        )
    next_command = f"actionproof record --agent FILE.py:NAME --domain {shlex.quote(str(out))} --write-plans"
    lines.append(f"Next, {'' if task else 'add tasks to the file, and '}run: {next_command}")
    for line in lines:
        print(escape_control_characters(line))
