"""The output directory of an audit."""

import itertools
import os
import re
from pathlib import Path

from actionproof.audit.environments.records import RolloutGroups
from actionproof.audit.environments.render import render_markdown
from actionproof.audit.environments.report import EnvironmentReport, read_report
from actionproof.errors import InputError
from actionproof.runtime.files import make_write_error, write_text
from actionproof.runtime.run_directory import RunDirectory

DEFAULT_ROOT = "rlenv_audit_reports"
JSON_FILE = "report.json"
MARKDOWN_FILE = "report.md"
ROLLOUTS_FILE = "rollouts.jsonl"
UNFINISHED_FILE = "unfinished.jsonl"
FINISHED_FILE = ".finished.jsonl"


class ReportWriteError(InputError):
    """The audit ran, and its report could not be written."""

    def __init__(self, report: EnvironmentReport, cause: InputError) -> None:
        super().__init__(f"the report was not saved: {cause}")
        self.report = report


def resolve_output_directory(out: str | os.PathLike[str] | None, env_id: str) -> Path:
    """Return `out`, or the default directory for `env_id`, without creating it.

    Raises:
        InputError: If it is not writable, or holds output files that no audit wrote.
    """
    directory = Path(out or Path(DEFAULT_ROOT, re.sub(r"[^\w-]", "_", env_id.replace("/", "__")))).expanduser()
    existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise InputError(f"--out {directory} must be a writable directory")
    if existing_names := [name for name in (JSON_FILE, MARKDOWN_FILE, ROLLOUTS_FILE) if (directory / name).exists()]:
        try:
            read_report((directory / JSON_FILE).read_bytes())
        except (InputError, OSError):
            raise InputError(
                f"{directory} holds a {existing_names[0]} that no audit wrote; choose another --out"
            ) from None
    return directory


def save_report(report: EnvironmentReport, rollout_groups: RolloutGroups, directory: Path) -> None:
    """Write `report` and `rollout_groups` to `directory`, and set `report.output_directory`.

    An earlier report that differs is kept as `report-N.json`, `report-N.md` and `rollouts-N.jsonl`.

    Raises:
        ReportWriteError: If a file cannot be written.
    """
    contents = {JSON_FILE: report.model_dump_json(indent=2) + "\n", MARKDOWN_FILE: render_markdown(report)}
    if rollout_groups:
        contents[ROLLOUTS_FILE] = "".join(
            rollout.model_dump_json() + "\n" for group in rollout_groups for rollout in group
        )
    try:
        with RunDirectory(
            directory,
            "audit",
            (JSON_FILE, MARKDOWN_FILE, ROLLOUTS_FILE),
            lock_name=".audit.lock",
            lock_timeout_seconds=60,
        ):
            _archive_report(directory, contents)
            for name, text in contents.items():
                write_text(directory / name, text)
    except InputError as error:
        raise ReportWriteError(report, error) from error
    report.output_directory = directory


def _archive_report(directory: Path, new_contents: dict[str, str]) -> None:
    """Rename the report's files to the first unused number, unless they equal `new_contents`."""
    paths = [path for name in (MARKDOWN_FILE, ROLLOUTS_FILE, JSON_FILE) if (path := directory / name).exists()]
    number = next(number for number in itertools.count(1) if not any(directory.glob(f"*-{number}.*")))
    try:
        if any(path.read_bytes() != new_contents.get(path.name, "").encode() for path in paths):
            for path in paths:  # JSON_FILE is last, because it marks the others as an audit's
                path.rename(path.with_stem(f"{path.stem}-{number}"))
    except OSError as error:
        raise make_write_error(directory, error) from error
