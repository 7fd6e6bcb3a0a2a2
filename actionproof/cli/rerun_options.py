"""The two options that choose what happens to the results already in `--out`. See `RerunOptions` for the rule."""

from typing import Annotated

import typer

Resume = Annotated[bool, typer.Option("--resume", help="Reuse the results of a finished run in --out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Discard the results in --out, and run again.")]
