"""One sweep in progress: what its directory holds, and playing the rest."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import actionproof
from actionproof.faults.mix import FaultMix
from actionproof.sweeps.directory import SweepDirectory
from actionproof.sweeps.plan import SweepPlan
from actionproof.sweeps.results import SweepResults
from actionproof.sweeps.runner import EpisodeRunner, RunManifest
from actionproof.sweeps.summary import SUMMARY_FORMAT_VERSION, Summary
from actionproof.sweeps.worker_pool import WorkerPool

type ProgressCallback = Callable[[int, int], None]

logger = logging.getLogger("actionproof")


@dataclass(frozen=True)
class SweepConfig:
    """What to play. `episodes` counts scenarios: each policy plays each of them `repeats` times."""

    mix: FaultMix
    episodes: int
    repeats: int
    seed: int
    max_calls: int | None


class SweepRun:
    """A sweep's results, starting from those in its directory.

    Args:
        sweep: What to play.
        manifest: The identities of the loaded policies and domains.
        directory: Where episodes are stored, already locked; or None to store nothing.

    Raises:
        InputError: The directory holds another sweep.
    """

    def __init__(self, sweep: SweepConfig, manifest: RunManifest, directory: SweepDirectory | None) -> None:
        self.directory = directory
        self._sweep = sweep
        self._policy_names = list(manifest.policies)
        self._settings = {
            "format": SUMMARY_FORMAT_VERSION,
            "release": actionproof.__version__,
            **vars(sweep),
            "policies": manifest.policies,
            "domains": manifest.domains,
        }
        if directory:
            directory.start_sweep(self._settings)
        task_counts = {name: len(domain["tasks"]) for name, domain in manifest.domains.items()}
        self._plan = SweepPlan(task_counts, sweep.mix, sweep.episodes, sweep.seed)
        self.results = self._load_results()

    def play_missing(self, runner: EpisodeRunner | WorkerPool, progress: ProgressCallback | None) -> Summary:
        """Play the episodes that are missing or crashed, and return the summary of all."""
        if self.directory and (crashed_offsets := self.results.crashed_offsets):
            logger.warning("note: %s episodes that crashed in an earlier run are played again", len(crashed_offsets))
            self.directory.episode_log.remove_lines(crashed_offsets)
            self.results = self._load_results()
        results = self.results
        if self.directory and results.completed_count:
            counts = f"{results.completed_count:,} of {results.total_count:,}"
            note = f"{counts} episodes are from an earlier run in {self.directory.path}"
            logger.warning("note: %s; to play them again, give --overwrite", note)
        progress = progress or (lambda completed_count, total_count: None)
        progress(results.completed_count, results.total_count)
        with closing(runner.run_jobs(results.iterate_missing_jobs())) as stream:
            for result in stream:
                results.add_result(result)
                progress(results.completed_count, results.total_count)
        return results.build_summary(self._settings)

    def _load_results(self) -> SweepResults:
        return SweepResults(self._plan, self._policy_names, self._sweep.repeats, self.directory)
