"""Which scenarios a sweep plays. They follow from its settings alone, so every process agrees on them."""

import heapq
import itertools
from array import array
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from actionproof.faults.mix import FaultMix

DEFAULT_SCENARIO_COUNT = 380  # five for each condition of the default mix in each training domain
MAX_EPISODES = 10_000_000
MAX_REPEATS = 100


class Job(NamedTuple):
    """One episode to play."""

    scenario_index: int
    policy: str
    domain: str
    seed: int
    condition: str


class SweepPlan:
    """The sequence of scenarios. Domains alternate, and the seeds of each count up from `first_seed`.

    Args:
        task_counts: For each domain, its number of kinds of task.
        mix: The share of each fault condition.
        scenario_count: The length of the sequence.
        first_seed: The first seed of each domain.
    """

    def __init__(self, task_counts: Mapping[str, int], mix: FaultMix, scenario_count: int, first_seed: int) -> None:
        self.domains = list(task_counts)
        self.conditions = list(mix)
        self.scenario_count = scenario_count
        self._first_seed = first_seed
        # The kind of task follows from the seed, so assigning conditions in scenario order would correlate the two.
        # Assigning them through one kind of one domain at a time gives each kind its share of every condition.
        self._condition_indexes = array("I", [0]) * scenario_count
        condition_indexes = _cycle_by_weight(list(mix.values()))
        domain_count = len(task_counts)
        for domain_index, task_count in enumerate(task_counts.values()):
            for task_index in range(task_count):
                first_index = domain_index + task_index * domain_count
                for scenario_index in range(first_index, scenario_count, task_count * domain_count):
                    self._condition_indexes[scenario_index] = next(condition_indexes)

    def __getitem__(self, scenario_index: int) -> tuple[str, int, str]:
        """Return a scenario's domain, seed and condition."""
        seed_offset, domain_index = divmod(scenario_index, len(self.domains))
        condition = self.conditions[self._condition_indexes[scenario_index]]
        return self.domains[domain_index], self._first_seed + seed_offset, condition

    def find_scenario_index(self, domain: str, seed: int) -> int | None:
        """Return the index of the scenario with this domain and seed, or None if the plan has none."""
        if domain not in self.domains:
            return None
        scenario_index = (seed - self._first_seed) * len(self.domains) + self.domains.index(domain)
        return scenario_index if 0 <= scenario_index < self.scenario_count else None


def _cycle_by_weight(weights: list[float]) -> Iterator[int]:
    """Yield indexes into `weights` without end, each in proportion to its weight and evenly spaced."""

    def iterate_deadlines(index: int) -> Iterator[tuple[float, int]]:
        for occurrence in itertools.count():
            yield (occurrence + 0.5) / weights[index], index

    return (index for _, index in heapq.merge(*map(iterate_deadlines, range(len(weights)))))
