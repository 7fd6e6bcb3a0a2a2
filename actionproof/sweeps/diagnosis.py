"""Count a policy's failures by habit. Memory grows only with the number of habits."""

from collections import Counter
from typing import Any, NamedTuple, Self

from actionproof.episodes.habits import HABITS, find_habit
from actionproof.records import Episode


class Failure(NamedTuple):
    """A failed episode. Of two with one habit, the shorter sorts first, whatever the order of play."""

    habit: str
    call_count: int
    fault_count: int
    seed: int
    domain: str
    faults: tuple[str, ...]

    @classmethod
    def from_episode(cls, episode: Episode) -> Self | None:
        """Return the failure in `episode`, or None if the policy did not fail."""
        if (habit := find_habit(episode)) is None:
            return None
        scenario = episode.scenario
        faults = tuple(scenario.faults)
        return cls(habit, episode.call_count, len(faults), scenario.seed, scenario.domain, faults)


class Diagnosis:
    """Accumulates one policy's failures."""

    def __init__(self) -> None:
        self._episode_counts: Counter[str] = Counter()
        self._shortest_failures: dict[str, Failure] = {}

    def add_failure(self, failure: Failure) -> None:
        """Count one episode."""
        self._episode_counts[failure.habit] += 1
        self._shortest_failures[failure.habit] = min(failure, self._shortest_failures.get(failure.habit, failure))

    def list_habits(self) -> list[dict[str, Any]]:
        """Return the summary's entry for each habit, the commonest first."""
        counts = self._episode_counts
        failures = sorted(self._shortest_failures.values(), key=lambda failure: (-counts[failure.habit], failure))
        return [
            {
                "habit": failure.habit,
                "label": HABITS[failure.habit].label,
                "episodes": counts[failure.habit],
                "shortest": {
                    "domain": failure.domain,
                    "seed": failure.seed,
                    "faults": list(failure.faults),
                    "calls": failure.call_count,
                },
                "remedy": HABITS[failure.habit].remedy,
            }
            for failure in failures
        ]
