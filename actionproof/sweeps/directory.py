"""A sweep's output directory. `episodes.jsonl` is the one record of what has been played."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from actionproof.episodes.files import get_type_adapter
from actionproof.errors import InputError
from actionproof.records import Episode
from actionproof.runtime.files import write_text
from actionproof.runtime.jsonl_log import JsonlLog
from actionproof.runtime.run_directory import RunDirectory
from actionproof.sweeps.summary import SUMMARY_FORMAT_VERSION, Summary

SETTINGS_FILE = "sweep.json"
EPISODES_FILE = "episodes.jsonl"
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
RESULT_FILES = (SUMMARY_FILE, REPORT_FILE, EPISODES_FILE)
CONTROL_DIRECTORY = "control"  # the gate's episodes without faults, as a sweep of their own
LEASE_DIRECTORY = ".playing"  # the tasks that `serve mcp` has open


class SweepDirectory(RunDirectory):
    """The files of one sweep. Enter it to acquire its lock.

    Args:
        path: The directory.
        lock_timeout_seconds: How long to wait for another process to release the lock.

    Attributes:
        episode_log: The file of episodes.
    """

    def __init__(self, path: str | os.PathLike[str], lock_timeout_seconds: float = 0) -> None:
        super().__init__(path, "sweep", (SETTINGS_FILE, *RESULT_FILES), lock_timeout_seconds=lock_timeout_seconds)
        self.episode_log = JsonlLog(self.path / EPISODES_FILE)

    def __enter__(self) -> Self:
        if not self.has_file(SETTINGS_FILE):
            for name in filter(self.has_file, RESULT_FILES):
                raise InputError(f"{self.path} has a {name} but no {SETTINGS_FILE}; choose another --out")
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self.episode_log.close()
        super().__exit__(*exception)

    def has_file(self, name: str) -> bool:
        return (self.path / name).exists()

    def start_sweep(self, settings: Summary) -> None:
        """Store `settings`, or check that the stored sweep has the same ones.

        Raises:
            InputError: The directory holds results of a sweep with other settings.
        """
        stored = read_sweep_file(self.path / SETTINGS_FILE) if self.has_file(SETTINGS_FILE) else {}
        episodes_path = self.episode_log.path
        has_results = episodes_path.stat().st_size if episodes_path.exists() else self.has_file(SUMMARY_FILE)
        if not has_results:
            self._write_json(SETTINGS_FILE, settings)
            episodes_path.touch()
        elif difference := _describe_difference(stored, json.loads(json.dumps(settings)), "settings"):
            is_served = any("served" in identity for identity in settings["policies"].values())
            remedy = "choose another --out" if is_served else "choose another --out, or give --overwrite to replace it"
            raise InputError(f"{self.path} holds another sweep: {difference}; {remedy}")

    def remove_results(self) -> None:
        """Delete the stored sweep's results, and those of its control sweep. Other files stay."""
        if not self.has_file(SETTINGS_FILE):
            return
        read_sweep_file(self.path / SETTINGS_FILE)  # raises if the file is another program's
        if self.has_file(f"{CONTROL_DIRECTORY}/{SETTINGS_FILE}"):
            with SweepDirectory(self.path / CONTROL_DIRECTORY) as control_directory:
                control_directory.remove_results()
        for name in (*RESULT_FILES, SETTINGS_FILE):
            (self.path / name).unlink(missing_ok=True)

    def read_episodes(self, only_new: bool = False) -> Iterator[tuple[int, Episode]]:
        """Yield each stored episode with its byte offset. With `only_new`, continue from the previous call.

        Raises:
            InputError: A line is not an episode.
        """
        for line in self.episode_log.read_lines(only_new):
            try:
                episode = get_type_adapter(Episode).validate_json(line.content)
            except ValidationError:
                location = f"{self.episode_log.path}, line {line.line_number}"
                raise InputError(f"{location} is not an episode; delete that line to play it again") from None
            yield line.byte_offset, episode

    def read_episode(self, byte_offset: int) -> Episode:
        return get_type_adapter(Episode).validate_json(self.episode_log.read_line(byte_offset))

    def read_timings(self) -> Summary:
        """Return the `time` of the stored summary. Episodes hold no time, so that their bytes never vary."""
        try:
            return dict(read_sweep_file(self.path / SUMMARY_FILE)["time"])
        except (InputError, KeyError):
            return {}

    def write_report(self, summary: Summary, examples: Iterable[tuple[str, Episode]]) -> None:
        """Write the report and then the summary, so that a summary implies both."""
        from actionproof.render.report import render_report_html

        write_text(self.path / REPORT_FILE, render_report_html(summary, examples))
        self._write_json(SUMMARY_FILE, summary)

    def _write_json(self, name: str, document: Summary) -> None:
        write_text(self.path / name, json.dumps(document, indent=1) + "\n")


def read_sweep_file(path: Path) -> Summary:
    """Read a sweep's `summary.json` or `sweep.json`.

    Raises:
        InputError: The file is unreadable, or is not of this format.
    """
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict) or document.get("format") != SUMMARY_FORMAT_VERSION:
        raise InputError(f"{path} is not a sweep's file of format {SUMMARY_FORMAT_VERSION}")
    return document


def _describe_difference(stored: Any, requested: Any, name: str) -> str | None:
    """Describe the first difference between two settings. Key order counts only where it shapes the plan."""
    if not (isinstance(stored, dict) and isinstance(requested, dict)):
        return None if stored == requested else f"its {name} was {stored}, not {requested}"
    is_reordered = name in ("domains", "mix") and list(stored) != list(requested)
    if is_reordered or (name == "policies" and stored.keys() != requested.keys()):
        return f"its {name} had {', '.join(stored)}, not {', '.join(requested)}"
    prefix = "" if name == "settings" else f"{name}."
    for key in stored | requested:
        if difference := _describe_difference(stored.get(key), requested.get(key), prefix + key):
            return difference
    return None
