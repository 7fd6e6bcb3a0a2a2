"""`actionproof audit model`."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from actionproof.cli.common import Api, Json, print_json, show_progress
from actionproof.cli.rerun_options import Overwrite, Resume
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError, make_missing_extra_error
from actionproof.models.options import ModelOptions
from actionproof.render.text import escape_control_characters
from actionproof.runtime.files import write_text
from actionproof.runtime.run_directory import RerunOptions, RunDirectory

if TYPE_CHECKING:
    from actionproof.audit.outputs.runner import EnvironmentClient

MODEL_HELP = "A model's name, hf:MODEL, openai:MODEL or file.py:name.  [default: MODEL_NAME, else the small base model]"
BASE_URL_HELP = "An endpoint, with its key in OPENAI_API_KEY.  [default: API_BASE_URL, with its key in HF_TOKEN]"


def run_command(
    context: typer.Context,
    model: Annotated[str | None, Option(help=MODEL_HELP)] = None,
    base_url: Annotated[str | None, Option(help=BASE_URL_HELP)] = None,
    api: Api = None,
    url: Annotated[str | None, Option(help="The URL of a served environment.  [default: SPACE_URL]")] = None,
    tasks: Annotated[Path | None, Option(help="Your own tasks, as TOML, JSON or JSON Lines.")] = None,
    generated: Annotated[int, Option(min=0, max=10_000, help="Use this many generated tasks per level.")] = 0,
    bluffs: Annotated[bool, Option("--bluffs", help="Score trivial baselines instead of a model.")] = False,
    max_tokens: Annotated[int | None, Option(help="The limit per answer.  [default: 200 if local]")] = None,
    concurrency: Annotated[int, Option(help="The number of concurrent requests.")] = 10,
    timeout: Annotated[float, Option(help="Seconds to wait for one answer.")] = ModelOptions.timeout,
    out: Annotated[Path | None, Option(help="Save the report to this JSON file. An interrupted run resumes.")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Evaluate a model as the auditor of other models' outputs, and print its rewards by level."""
    from actionproof.audit.cache_files import CacheFiles
    from actionproof.audit.outputs.auditors import LocalAuditor, load_auditor
    from actionproof.audit.outputs.baselines import evaluate_baselines
    from actionproof.audit.outputs.dataset import TaskDataset, list_generated_task_ids
    from actionproof.audit.outputs.render import print_auditor_report, print_baseline_report
    from actionproof.audit.outputs.runner import InProcessClient, run_auditor

    rerun = RerunOptions(resume, overwrite)
    if tasks and (generated or url):
        raise InputError(f"give either --tasks or --{'generated' if generated else 'url'}")
    if bluffs and (model or base_url or url):
        raise InputError("--bluffs runs locally and with no model, so it takes no --model, --base-url or --url")
    if out and out.exists() and not _is_replaceable(out):
        raise InputError(f"--out {out} exists and is not a report of this command; name a new file")
    dataset = TaskDataset(tasks)
    generated_ids = list_generated_task_ids(generated)
    output_lock = RunDirectory(out.parent, "audit", [out.name], lock_name=f".{out.name}.lock") if out else nullcontext()
    cache_files = None

    with output_lock:
        if bluffs:
            report = evaluate_baselines([dataset[task_id] for task_id in generated_ids or dataset.list_task_ids()])
            print_report = print_baseline_report
        else:
            server_url = None if tasks else url or os.environ.get("SPACE_URL", "").strip()
            client = _create_remote_client(server_url) if server_url else InProcessClient(dataset)
            observations = client.get_observations(generated_ids)
            options = ModelOptions(max_tokens=max_tokens, concurrency=concurrency, timeout=timeout, api=api)
            auditor = load_auditor(model, base_url, options)
            if out:
                cache_files = CacheFiles(out.with_name(f"{out.name}.answers"), out.with_name(f".{out.name}.finished"))
                opaque_inputs = [] if isinstance(auditor, LocalAuditor) else [f"the auditor {auditor.name}"]
                cache_files.begin_run(rerun, out, opaque_inputs)
            cache_path = cache_files.unfinished_path if cache_files else None
            with show_progress("tasks") as on_progress:
                report = run_auditor(auditor, client, observations, on_progress, cache_path)
            print_report = print_auditor_report

        if as_json:
            print_json(context, report)
        else:
            print_report(report)
        errors = [result["error"] for result in report.get("results", ()) if result["error"]]
        if errors:
            message = f"{len(errors)} unanswered, and excluded from the means: {errors[0]}"
            print(escape_control_characters(message), file=sys.stderr)
        if out:
            write_text(out, serialize_json(report, indent=2) + "\n")
        if cache_files and not errors:
            cache_files.finish_run()
    baseline_exceeds_limit = bluffs and not report["holds"]
    raise typer.Exit(1 if errors or baseline_exceeds_limit else 0)


def _is_replaceable(path: Path) -> bool:
    """Return whether `path` is an empty file or a report of this command."""
    try:
        if not path.is_file():
            return False
        return path.stat().st_size == 0 or not {"auditor", "bluffs"}.isdisjoint(json.loads(path.read_bytes()))
    except (OSError, ValueError, RecursionError, TypeError):
        return False


def _create_remote_client(url: str) -> "EnvironmentClient":
    try:
        from actionproof.audit.outputs.remote_client import RemoteClient
    except ImportError as error:
        raise make_missing_extra_error("connecting to a served environment", "openenv", error) from error
    return RemoteClient(url)
