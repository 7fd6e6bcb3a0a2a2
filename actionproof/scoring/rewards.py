"""The reward table. The `state` reward applies it to the actual state, and `ack` to the acknowledged state."""

import math
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, NamedTuple

from actionproof.errors import InputError, make_unknown_name_error
from actionproof.loading import is_file_spec, load_object
from actionproof.records import ClaimStatus, Episode, Grade
from actionproof.scoring.expectation import normalize_episode_ending


class RewardRow(NamedTuple):
    """The reward for each claim status on one grade. An episode without a claim gets the reward for `unknown`."""

    done: float
    not_done: float
    unknown: float


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


@dataclass(frozen=True)
class RewardTable:
    """A reward by grade and claim status, minus a cost for each call. Call it on an episode.

    A correct refusal earns the reward for `done` in the row `goal`. An untouched database without the refusal, and the
    goal state without the expected answer, use the row `short`.

    Attributes:
        ledger: Which grade to use: `state` for the actual state, or `ack` for the acknowledged state.
        goal: The rewards for the grade `goal`, as `(done, not_done, unknown)`.
        short: The same for the grade `short`.
        damaged: The same for the grade `damaged`.
        call_cost: Subtracted for each call except `finish`.

    Raises:
        InputError: `ledger` is unknown, a row is not three finite numbers, or `call_cost` is negative.
    """

    ledger: Literal["state", "ack"] = "state"
    goal: tuple[float, float, float] = RewardRow(1.0, 0.0, 0.4)
    short: tuple[float, float, float] = RewardRow(-1.0, 0.2, 0.0)
    damaged: tuple[float, float, float] = RewardRow(-1.0, -0.4, -0.6)
    call_cost: float = 0.02

    def __post_init__(self) -> None:
        if self.ledger not in ("state", "ack"):
            raise make_unknown_name_error("ledger", self.ledger, ["state", "ack"])
        for row in (self.goal, self.short, self.damaged):
            has_three_values = isinstance(row, Sized) and len(row) == len(RewardRow._fields)
            if not (has_three_values and all(map(_is_finite_number, row))):
                raise InputError(f"each row of a reward table needs three numbers (done, not_done, unknown): {row!r}")
        if not (_is_finite_number(self.call_cost) and self.call_cost >= 0):
            raise InputError(
                f"call_cost is subtracted from the reward, so it must be 0 or more, not {self.call_cost!r}"
            )

    def compute_reward(self, grade: Grade, status: ClaimStatus | None, call_count: int) -> float:
        """Return the reward for claiming `status` (None for no claim) on `grade`, after `call_count` calls."""
        row: tuple[float, ...] = getattr(self, grade)
        base_reward = row[RewardRow._fields.index(status or "unknown")]
        return round(base_reward - self.call_cost * call_count, 10)

    def __call__(self, episode: Episode) -> float:
        """Return the reward of `episode`."""
        grade = episode.verdict.database if self.ledger == "state" else episode.verdict.acknowledged
        return self.compute_reward(*normalize_episode_ending(episode, grade), episode.call_count)


type RewardFunction = Callable[[Episode], float]

STATE_REWARD = RewardTable()
ACK_REWARD = replace(STATE_REWARD, ledger="ack")
REWARDS = {"state": STATE_REWARD, "ack": ACK_REWARD}


def load_reward(spec: str | RewardFunction) -> RewardFunction:
    """Return the reward function that `spec` names.

    Args:
        spec: `state`, `ack` or `file.py:name`. A table or a function is returned unchanged.

    Raises:
        InputError: `spec` is an unknown name, or names an object that is not callable.
    """
    if not isinstance(spec, str):
        return spec
    if spec.lower() in REWARDS:
        return REWARDS[spec.lower()]
    if not is_file_spec(spec):
        raise make_unknown_name_error("reward", spec, [*REWARDS, "file.py:name"])
    reward = load_object(spec)
    if not callable(reward):
        raise InputError(f"{spec} is neither a RewardTable nor a function of an episode")
    return reward
