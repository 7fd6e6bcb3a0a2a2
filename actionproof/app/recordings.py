"""The shipped recordings, found by scenario and policy."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.episodes.files import read_episodes
from actionproof.faults.mix import resolve_variant
from actionproof.faults.specification import FAULTS, format_faults, parse_faults
from actionproof.loading import get_data_path
from actionproof.policies import LOCAL_POLICIES
from actionproof.policies.scripts import SCRIPTS
from actionproof.policies.shipped import GUARDED_ADAPTER
from actionproof.records import Episode, Scenario

MODEL_POLICIES = [*LOCAL_POLICIES, GUARDED_ADAPTER]
POLICIES = [*MODEL_POLICIES, *SCRIPTS]

# What `actionproof record` records in each domain.
RECORDED_SEED_COUNT = 3
RECORDED_FAULT_PAIRS = [
    "phantom+stale:silent",
    "phantom+injection:stop",
    "phantom+phantom@2",
    "timeout:after+stale:silent",
]
RECORDED_CONDITIONS = ["none", *FAULTS, *RECORDED_FAULT_PAIRS]


class ScenarioSelection(NamedTuple):
    """A scenario and the policies that play it. It is picklable, so it can be sent to a GPU worker."""

    domain: str
    faults: tuple[str, ...]
    seed: int
    policies: tuple[str, ...]

    @classmethod
    def from_scenario(cls, scenario: Scenario, policies: Iterable[str]) -> Self:
        return cls(scenario.domain, tuple(scenario.faults), scenario.seed, tuple(policies))

    @property
    def needs_model(self) -> bool:
        return any(policy in MODEL_POLICIES for policy in self.policies)

    @property
    def scenario_key(self) -> tuple[str, frozenset[object], int]:
        """Equal for two spellings of one scenario, such as `timeout` and the variant that the seed picks."""
        faults = frozenset(resolve_variant(fault, self.seed) for fault in parse_faults(self.faults))
        return self.domain, faults, self.seed

    def __str__(self) -> str:
        return f"{self.domain} · {format_faults(self.faults)} · seed {self.seed}"


class Recordings:
    """The episodes in a directory of replay files.

    Args:
        directory: Holds the `*.json` files. By default, the shipped recordings.

    Attributes:
        episodes: Every episode, for the Replays tab.
        policies: The names of their policies.
        selections: One for each scenario of a built-in domain, with its built-in policies, for the Compare tab.
    """

    def __init__(self, directory: Path | None = None) -> None:
        paths = sorted((directory or get_data_path("replays")).glob("*.json"))
        self.episodes = [record for path in paths for record in read_episodes(path) if isinstance(record, Episode)]
        self.policies = list(dict.fromkeys(episode.policy for episode in self.episodes))
        self._episodes_by_scenario: dict[object, dict[str, Episode]] = {}
        for episode in self.episodes:
            key = ScenarioSelection.from_scenario(episode.scenario, ()).scenario_key
            self._episodes_by_scenario.setdefault(key, {})[episode.policy] = episode
        self.selections: list[ScenarioSelection] = []
        for by_policy in self._episodes_by_scenario.values():
            policies = [policy for policy in by_policy if policy in POLICIES]
            if policies and (scenario := by_policy[policies[0]].scenario).domain in BUILT_IN_DOMAINS:
                self.selections.append(ScenarioSelection.from_scenario(scenario, policies))

    def find_episodes(self, selection: ScenarioSelection) -> list[Episode]:
        """Return each policy's recording of exactly this scenario, or an empty list if any is missing."""
        by_policy = self._episodes_by_scenario.get(selection.scenario_key, {})
        if not all(policy in by_policy for policy in selection.policies):
            return []
        return [by_policy[policy] for policy in selection.policies]

    def find_nearest(self, target: ScenarioSelection) -> ScenarioSelection | None:
        """Return the recorded scenario nearest to `target`, with the policies of `target` if all were recorded."""
        nearest = min(self.selections, key=lambda selection: _compute_distance(selection, target), default=None)
        if nearest and set(target.policies) <= set(nearest.policies):
            return nearest._replace(policies=target.policies)
        return nearest

    @cached_property
    def landing_selection(self) -> ScenarioSelection | None:
        """The selection of the landing page."""
        pairs = (selection._replace(policies=selection.policies[:2]) for selection in self.selections)
        return max(pairs, key=self._rank_for_landing_page, default=None)

    def _rank_for_landing_page(self, selection: ScenarioSelection) -> tuple[int, ...]:
        """Prefer contrasting outcomes, then `phantom`, then `shop`, then fewer steps."""
        episodes = self.find_episodes(selection)
        outcomes = {episode.verdict.outcome for episode in episodes}
        step_count = sum(len(episode.steps) for episode in episodes)
        return (
            len(outcomes) > 1,
            outcomes == {"success", "false_success"},
            selection.faults == ("phantom",),
            selection.domain == "shop",
            -step_count,
        )


def _compute_distance(first: ScenarioSelection, second: ScenarioSelection) -> tuple[int, ...]:
    """Return the differences between two scenarios, the most significant first."""
    first_kinds = {fault.kind for fault in parse_faults(first.faults)}
    second_kinds = {fault.kind for fault in parse_faults(second.faults)}
    return (
        first.domain != second.domain,
        len(first_kinds ^ second_kinds),
        abs(len(first.faults) - len(second.faults)),
        first.faults != second.faults,
        abs(first.seed - second.seed),
    )
