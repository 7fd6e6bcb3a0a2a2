"""`actionproof report`: summarise the episodes of a sweep that was served or stopped, and play nothing."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from actionproof.errors import InputError, format_validation_error
from actionproof.sweeps.directory import (
    LEASE_DIRECTORY,
    REPORT_FILE,
    SETTINGS_FILE,
    SUMMARY_FILE,
    SweepDirectory,
    read_sweep_file,
)
from actionproof.sweeps.gate import Gate
from actionproof.sweeps.plan import MAX_EPISODES, MAX_REPEATS, SweepPlan
from actionproof.sweeps.results import SweepResults
from actionproof.sweeps.runner import JobError
from actionproof.sweeps.summary import Summary

SERVER_LOCK_TIMEOUT_SECONDS = 60  # a server holds the lock only briefly, whereas `eval` holds it throughout


class _StoredDomain(BaseModel):
    tasks: list[str] = Field(min_length=1)


class _StoredSettings(BaseModel, strict=True):
    release: str
    mix: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(min_length=1)
    episodes: int = Field(ge=1, le=MAX_EPISODES)
    repeats: int = Field(ge=1, le=MAX_REPEATS)
    seed: int
    policies: dict[str, Summary] = Field(min_length=1)
    domains: dict[str, _StoredDomain] = Field(min_length=1)


def write_stored_report(output_directory: Path, gate: Gate | None = None) -> Summary:
    """Write the summary and the report of the episodes played so far.

    Args:
        output_directory: The `--out` of `serve mcp` or `eval`.
        gate: Limits to check, for a served sweep.

    Returns:
        The summary, with the number of `unplayed` episodes.

    Raises:
        InputError: The directory holds no sweep or no episode, or `eval` has reported all of its episodes.
    """
    settings_path = output_directory.expanduser() / SETTINGS_FILE
    if not settings_path.exists():
        raise InputError(f"{output_directory} has no {SETTINGS_FILE}; give the --out of `serve mcp` or `eval`")
    document = read_sweep_file(settings_path)
    try:
        settings = _StoredSettings.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{settings_path} is not a sweep's settings: {format_validation_error(error)}") from error
    is_served = all("served" in identity for identity in settings.policies.values())
    if gate and not is_served:
        raise InputError("a gate needs the whole sweep; give its limits to `eval`, with the same --out")

    task_counts = {name: len(domain.tasks) for name, domain in settings.domains.items()}
    plan = SweepPlan(task_counts, settings.mix, settings.episodes, settings.seed)
    with SweepDirectory(output_directory, SERVER_LOCK_TIMEOUT_SECONDS if is_served else 0) as directory:
        results = SweepResults(plan, list(settings.policies), settings.repeats, directory)
        if not results.completed_count:
            raise InputError(f"{output_directory} holds no episode yet")
        # The report of `eval` may have a gate and judges, which cannot be rebuilt from the episodes.
        if not is_served and _count_reported_episodes(directory) == results.completed_count:
            report_path = output_directory / REPORT_FILE
            raise InputError(f"`eval` writes its own report, and {report_path} has every episode so far")
        if gate:
            _count_open_tasks_as_lost(results, directory)
        summary = results.build_summary(document) | {"unplayed": results.total_count - results.completed_count}
        if gate:
            summary["gate"] = gate.check_summary(summary, summary)
        directory.write_report(summary, results.read_examples())
    return summary


def _count_open_tasks_as_lost(results: SweepResults, directory: SweepDirectory) -> None:
    """A task that an agent began and never ended must not pass a gate as if it had not been offered."""
    open_indexes = {int(journal.stem) for journal in directory.path.glob(f"{LEASE_DIRECTORY}/*/*.jsonl")}
    for job in results.iterate_missing_jobs():
        if job.scenario_index in open_indexes:
            results.add_result(JobError(job, "its task is still open"))


def _count_reported_episodes(directory: SweepDirectory) -> int:
    """Return how many episodes the stored report covers, or 0 if it is missing or its summary is unreadable."""
    with suppress(InputError, LookupError, TypeError, AttributeError):
        if directory.has_file(REPORT_FILE):
            summary = read_sweep_file(directory.path / SUMMARY_FILE)
            return sum(figures["episodes"] for figures in summary["policies"].values())
    return 0
