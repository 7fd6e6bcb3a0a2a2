"""What a sweep keeps in memory: which jobs are complete, their metrics, and some example episodes for the report."""

import bisect
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from actionproof.errors import InputError
from actionproof.records import Episode, TokenUsage
from actionproof.sweeps.diagnosis import Failure
from actionproof.sweeps.directory import EPISODES_FILE, SweepDirectory
from actionproof.sweeps.metrics import EpisodeMetrics, MetricsAccumulator
from actionproof.sweeps.plan import Job, SweepPlan
from actionproof.sweeps.runner import JobError, JobResult
from actionproof.sweeps.summary import SUMMARY_FORMAT_VERSION, Summary, build_summary

MAX_REPORT_EPISODES = 2000  # about how many episodes a report can choose from


class _ExampleGroup(NamedTuple):
    """Episodes that are interchangeable as examples."""

    policy: str
    condition: str
    domain: str
    outcome: str
    fault_fired: bool
    undetermined_cause: str


class _HabitExample(NamedTuple):
    """A stored episode that shows a habit."""

    failure: Failure
    condition: str
    byte_offset: int


class SweepResults:
    """Starts from the episodes in `directory`, and appends each new one to it.

    Args:
        plan: The scenarios.
        policies: The names of the policies.
        repeat_count: How often each policy plays each scenario.
        directory: The locked output directory, or None to store nothing.

    Attributes:
        total_count: The number of episodes in the whole sweep.
        completed_count: How many of them are scored or lost.
        crashed_offsets: The byte offsets of the stored episodes in which an agent raised or hung.

    Raises:
        InputError: `directory` holds an episode that is not part of this sweep.
    """

    def __init__(
        self, plan: SweepPlan, policies: Sequence[str], repeat_count: int, directory: SweepDirectory | None
    ) -> None:
        self.total_count = plan.scenario_count * len(policies) * repeat_count
        self.completed_count = 0
        self.crashed_offsets: set[int] = set()
        self._plan = plan
        self._repeat_count = repeat_count
        self._directory = directory
        self._has_lost_episodes = False
        self._played_counts = {policy: array("B", [0]) * plan.scenario_count for policy in policies}
        self._accumulator = MetricsAccumulator(len(policies) * repeat_count)
        self._timings = directory.read_timings() if directory else {}
        # For each group, the scenario index and byte offset of its first few episodes.
        self._examples: defaultdict[_ExampleGroup, list[tuple[int, int]]] = defaultdict(list)
        self._habit_examples: dict[tuple[str, str], _HabitExample] = {}  # the shortest, by policy and habit
        self._examples_per_group = self.total_count
        if self.total_count > MAX_REPORT_EPISODES:
            cell_count = len(policies) * len(plan.domains) * len(plan.conditions)
            self._examples_per_group = math.ceil(MAX_REPORT_EPISODES / cell_count)
        for byte_offset, episode in directory.read_episodes() if directory else ():
            self._count_episode(
                self._find_job(episode), EpisodeMetrics.from_episode(episode), episode.usage, byte_offset
            )

    @property
    def is_finished(self) -> bool:
        """Whether every episode is stored and none crashed, so that a rerun has nothing to play."""
        return self.completed_count == self.total_count and not (self.crashed_offsets or self._has_lost_episodes)

    def iterate_missing_jobs(self) -> Iterator[Job]:
        """Yield the jobs that are left. Those of one scenario are adjacent, so its task is built once."""
        for scenario_index in range(self._plan.scenario_count):
            scenario = self._plan[scenario_index]
            for policy, played_counts in self._played_counts.items():
                missing_count = self._repeat_count - played_counts[scenario_index]
                yield from [Job(scenario_index, policy, *scenario)] * missing_count

    def add_result(self, result: JobResult) -> None:
        """Count a result, and store it if it is an episode."""
        job = result.job
        if isinstance(result, JobError):
            self._accumulator.add_lost_episode((job.domain, job.seed, job.condition), job.policy, result.cause)
            self._has_lost_episodes = True
            self.completed_count += 1
            return
        byte_offset = self._directory.episode_log.append(result.json_line) if self._directory else None
        self._count_episode(job, result.metrics, result.usage, byte_offset)
        timing = self._timings.setdefault(job.policy, {"seconds": 0.0, "episodes": 0})
        timing["seconds"] += result.elapsed_seconds
        timing["episodes"] += 1

    def build_summary(self, settings: Summary) -> Summary:
        """Return the whole summary: `settings`, the figures, and the timings."""
        return {
            "format": SUMMARY_FORMAT_VERSION,
            "mix": settings["mix"],
            "settings": {key: value for key, value in settings.items() if key != "format"},
            **build_summary(self._accumulator, list(self._played_counts), self._plan.domains, self._plan.conditions),
            "time": self._timings,
        }

    def read_examples(self) -> Iterator[tuple[str, Episode]]:
        """Yield (condition, episode): the shortest of each habit, then the first of each group, the second, and so on.

        Within one round of the groups, false successes come first.
        """
        assert self._directory
        for _, example in sorted(self._habit_examples.items()):
            yield example.condition, self._directory.read_episode(example.byte_offset)
        yielded_offsets = {example.byte_offset for example in self._habit_examples.values()}
        ranked = [
            (rank, group.outcome != "false_success", scenario_index, group.policy, group.condition, byte_offset)
            for group, examples in self._examples.items()
            for rank, (scenario_index, byte_offset) in enumerate(examples)
            if byte_offset not in yielded_offsets
        ]
        for *_, condition, byte_offset in sorted(ranked):
            yield condition, self._directory.read_episode(byte_offset)

    def _find_job(self, episode: Episode) -> Job:
        policy, scenario = episode.policy, episode.scenario
        index = self._plan.find_scenario_index(scenario.domain, scenario.seed)
        played_counts = self._played_counts.get(policy)
        if index is None or played_counts is None or played_counts[index] == self._repeat_count:
            description = f"{policy} on {scenario.domain}, seed {scenario.seed}"
            raise InputError(f"{EPISODES_FILE} has an episode too many for this sweep: {description}; delete its line")
        return Job(index, policy, *self._plan[index])

    def _count_episode(
        self, job: Job, metrics: EpisodeMetrics, usage: TokenUsage | None, byte_offset: int | None
    ) -> None:
        self.completed_count += 1
        self._played_counts[job.policy][job.scenario_index] += 1
        self._accumulator.add_episode((job.domain, job.seed, job.condition), metrics, usage)
        if byte_offset is None:
            return
        if metrics.crash:
            self.crashed_offsets.add(byte_offset)
        condition = metrics.resolve_condition(job.condition)
        if metrics.failure:
            key, example = (job.policy, metrics.failure.habit), _HabitExample(metrics.failure, condition, byte_offset)
            self._habit_examples[key] = min(example, self._habit_examples.get(key, example))
        group = _ExampleGroup(
            job.policy, condition, job.domain, metrics.outcome, metrics.fault_fired, metrics.undetermined_cause
        )
        bisect.insort(self._examples[group], (job.scenario_index, byte_offset))
        del self._examples[group][self._examples_per_group :]
