"""The cache file of `audit model` and `audit env`, whose name says whether its run has finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actionproof.runtime.run_directory import RerunOptions


@dataclass(frozen=True)
class CacheFiles:
    """A run appends to `unfinished_path`, and renames it to `finished_path` once it has every result.

    Attributes:
        unfinished_path: The cache of a run that is in progress, was stopped, or lost results.
        finished_path: The cache of a finished run, which only `--resume` reuses.
    """

    unfinished_path: Path
    finished_path: Path

    def begin_run(self, rerun: RerunOptions, report_path: Path, opaque_inputs: Sequence[str]) -> None:
        """Leave at `unfinished_path` exactly the results that this run may reuse.

        Args:
            rerun: The user's choice.
            report_path: The report of a finished run. Without that file, there is no finished run to refuse.
            opaque_inputs: See `RerunOptions.check_finished_run`.

        Raises:
            InputError: If a finished run depends on an opaque input, and `rerun` has neither option set.
        """
        if self.finished_path.exists():
            if report_path.exists():
                rerun.check_finished_run(report_path, opaque_inputs)
            if rerun.resume:
                self.finished_path.replace(self.unfinished_path)
            else:
                self.finished_path.unlink(missing_ok=True)
        if rerun.overwrite:
            self.unfinished_path.unlink(missing_ok=True)

    def finish_run(self) -> None:
        """Mark the run as finished. Call it after the report is written."""
        if self.unfinished_path.exists():
            self.unfinished_path.replace(self.finished_path)
