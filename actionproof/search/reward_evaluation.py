"""Call a user's reward, with a timeout and a check of its result."""

import math
from copy import deepcopy

from actionproof.errors import USER_CODE_EXCEPTIONS, InputError, format_exception_with_location
from actionproof.records import Episode
from actionproof.runtime.watchdog import WATCHDOG, LimitExceededError
from actionproof.scoring.rewards import RewardFunction, RewardTable

REWARD_TIMEOUT_SECONDS = 120.0  # enough for a model that judges the episode


def evaluate_reward(reward: RewardFunction, episode: Episode) -> float:
    """Return the reward of an episode.

    Args:
        reward: A table or a function.
        episode: A finished episode. A function may mutate it.

    Raises:
        InputError: If `reward` raises, exceeds `REWARD_TIMEOUT_SECONDS`, or returns anything but a finite number.
    """
    outcome = episode.verdict.outcome
    try:
        result = WATCHDOG.run_with_limits("the reward", lambda: reward(episode), REWARD_TIMEOUT_SECONDS)
        value = float(result) if hasattr(result, "__float__") else math.nan
    except LimitExceededError as error:
        raise InputError(f"the reward {error} on one episode") from error
    except USER_CODE_EXCEPTIONS as error:
        raise InputError(
            f"the reward must give a number for each episode, but: {format_exception_with_location(error)}"
        ) from error
    if not math.isfinite(value):
        raise InputError(f"the reward must be finite, and a number, but gave {result!r:.80} for a {outcome} episode")
    return value


def evaluate_reward_on_copy(reward: RewardFunction, episode: Episode) -> float:
    """Like `evaluate_reward`, but a function gets a copy, so that it cannot mutate `episode`."""
    return evaluate_reward(reward, episode if isinstance(reward, RewardTable) else deepcopy(episode))
