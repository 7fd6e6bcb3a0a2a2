"""`actionproof demo`: the app."""

from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import Json, print_json
from actionproof.errors import make_missing_extra_error


def run_command(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: the first free one from 7860]")] = None,
    replays: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A directory from `record`.")
    ] = None,
    json: Json = False,
) -> None:
    """Serve the app, until interrupted."""
    try:
        from actionproof.app.server import create_app_state, launch_app
    except ImportError as error:
        raise make_missing_extra_error("the app", "app", error) from error

    blocks = launch_app(create_app_state(replays), port)
    if json:
        print_json(context, {"url": blocks.local_url})
    blocks.block_thread()
