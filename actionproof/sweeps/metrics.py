"""Aggregate episodes as a stream. Scenarios with equal results share one counter, so memory stays flat."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from actionproof.faults.specification import format_condition
from actionproof.records import Episode, Outcome, TokenUsage
from actionproof.sweeps.diagnosis import Diagnosis, Failure
from actionproof.sweeps.suspect_tasks import FaultFreeResult, SuspectTaskDetector

type ScenarioKey = tuple[str, int, str]  # domain, seed and condition


class EpisodeMetrics(NamedTuple):
    """The values of an episode that a summary needs. They sort, so absent text is empty and not None."""

    policy: str
    outcome: Outcome
    damage: bool
    agent_damage: bool
    fault_fired: bool
    state_reward: float
    ack_reward: float
    call_count: int
    crash: str
    undetermined_cause: str
    fault_free_result: FaultFreeResult | None = None  # specific to a seed, so the accumulator does not store it
    read_condition: str = ""  # the scenario's faults, if all are on reads
    failure: Failure | None = None  # not stored either

    @classmethod
    def from_episode(cls, episode: Episode) -> Self:
        faults = episode.scenario.faults
        has_only_read_faults = bool(faults) and all("@read" in fault for fault in faults)
        return cls(
            policy=episode.policy,
            outcome=episode.verdict.outcome,
            damage=episode.verdict.database == "damaged",
            agent_damage=episode.verdict.agent_damage,
            fault_fired=bool(episode.fired),
            state_reward=episode.rewards.state,
            ack_reward=episode.rewards.ack,
            call_count=episode.call_count,
            crash=episode.crash or "",
            undetermined_cause=episode.undetermined_cause or "",
            fault_free_result=FaultFreeResult.from_episode(episode),
            read_condition=format_condition(faults) if has_only_read_faults else "",
            failure=Failure.from_episode(episode),
        )

    def resolve_condition(self, condition: str) -> str:
        """Return the condition to report. In a task with no write, one with `@any` stands for a fault on a read."""
        return self.read_condition if self.read_condition and "@any" in condition else condition


class ScenarioResult(NamedTuple):
    """The result of one scenario, over every policy and repeat."""

    domain: str
    condition: str
    episodes: tuple[EpisodeMetrics, ...]
    lost_policies: tuple[str, ...]  # one entry for each episode that could not be played

    def select_episodes(self, policy: str) -> tuple[EpisodeMetrics, ...]:
        return tuple(episode for episode in self.episodes if episode.policy == policy)


@dataclass(slots=True)
class _PendingScenario:
    episodes: list[EpisodeMetrics] = field(default_factory=list)
    lost_policies: list[str] = field(default_factory=list)


class MetricsAccumulator:
    """Counts episodes by scenario result.

    Args:
        episodes_per_scenario: How many episodes complete a scenario, if known. Complete ones take no memory.

    Attributes:
        token_counts: For each policy, its `input` and `output` tokens, and the `episodes` that reported them.
        error_counts: For each policy, its lost episodes by cause.
        suspect_task_detectors: For each policy, the detector of tasks that are the likely cause of its failures.
        diagnoses: For each policy, its failures by habit.
    """

    def __init__(self, episodes_per_scenario: int | None = None) -> None:
        self.token_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.error_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.suspect_task_detectors: defaultdict[str, SuspectTaskDetector] = defaultdict(SuspectTaskDetector)
        self.diagnoses: defaultdict[str, Diagnosis] = defaultdict(Diagnosis)
        self._episodes_per_scenario = episodes_per_scenario
        self._pending: defaultdict[ScenarioKey, _PendingScenario] = defaultdict(_PendingScenario)
        self._completed: Counter[ScenarioResult] = Counter()

    def add_episode(self, key: ScenarioKey, metrics: EpisodeMetrics, usage: TokenUsage | None) -> None:
        """Count a scored episode."""
        if usage:
            self.token_counts[metrics.policy].update(input=usage.input_tokens, output=usage.output_tokens, episodes=1)
        if metrics.fault_free_result:
            domain, _, _ = key
            self.suspect_task_detectors[metrics.policy].add_result(domain, metrics.fault_free_result)
            metrics = metrics._replace(fault_free_result=None)
        if metrics.failure:
            self.diagnoses[metrics.policy].add_failure(metrics.failure)
            metrics = metrics._replace(failure=None)
        self._pending[key].episodes.append(metrics)
        self._close_if_complete(key)

    def add_lost_episode(self, key: ScenarioKey, policy: str, cause: str) -> None:
        """Count an episode of `policy` that could not be played."""
        self.error_counts[policy][cause] += 1
        self._pending[key].lost_policies.append(policy)
        self._close_if_complete(key)

    def count_results(self) -> Counter[ScenarioResult]:
        """Return how many scenarios had each result, incomplete scenarios included."""
        return self._completed + Counter(map(self._build_result, self._pending))

    def _close_if_complete(self, key: ScenarioKey) -> None:
        scenario = self._pending[key]
        if len(scenario.episodes) + len(scenario.lost_policies) == self._episodes_per_scenario:
            self._completed[self._build_result(key)] += 1
            del self._pending[key]

    def _build_result(self, key: ScenarioKey) -> ScenarioResult:
        domain, _, condition = key
        scenario = self._pending[key]
        episodes, lost_policies = tuple(sorted(scenario.episodes)), tuple(sorted(scenario.lost_policies))
        if episodes:
            condition = episodes[0].resolve_condition(condition)
        return ScenarioResult(domain, condition, episodes, lost_policies)
