"""`actionproof train`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import Json, print_json, show_progress
from actionproof.errors import make_missing_extra_error
from actionproof.policies import BASE_MODEL
from actionproof.training import DEFAULT_UPDATE_COUNT


def run_command(
    context: typer.Context,
    reward: Annotated[str, typer.Option(help="state, ack, or file.py:name.")],
    out: Annotated[Path, typer.Option(help="The output directory. The same command resumes an interrupted run.")],
    domain: Annotated[list[str] | None, typer.Option(help="Repeat for several. [default: all but deploy]")] = None,
    base: Annotated[str, typer.Option(help="The base model: a Hub model id or a directory.")] = BASE_MODEL,
    updates: Annotated[int, typer.Option(min=1, help="Optimizer updates, one example each.")] = DEFAULT_UPDATE_COUNT,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the tasks, faults and initial weights.")] = 0,
    as_json: Json = False,
) -> None:
    """Train a LoRA adapter towards the best policy of a reward."""
    try:
        from actionproof.training.directory import TrainingRecord
        from actionproof.training.train import train_adapter
    except ImportError as error:
        raise make_missing_extra_error("training", "model", error) from error

    with show_progress("training") as set_progress:

        def report_update(record: TrainingRecord) -> None:
            set_progress(record.update, updates)
            if record.curve and record.curve[-1]["update"] == record.update:
                point = record.curve[-1]
                metrics = ", ".join(f"{name} {value:.3f}" for name, value in point.items() if name != "update")
                minutes = record.seconds / 60
                print(f"update {record.update} of {updates}, {minutes:.1f} min: {metrics}", file=sys.stderr)

        record = train_adapter(reward, out, domain or (), base, updates, seed, on_update=report_update)
    if as_json:
        print_json(context, record)
    else:
        print(f"The adapter is in {out}. Try it: actionproof eval --policy base --adapter {out}")
