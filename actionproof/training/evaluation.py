"""The small evaluation behind each point of a training run's learning curve."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from actionproof.episodes.loop import play_rollouts
from actionproof.episodes.policy import Policy, Rollout
from actionproof.faults.mix import DEFAULT_CONDITIONS
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.world.domain import Domain

EVALUATION_EPISODE_COUNT = 2 * len(DEFAULT_CONDITIONS)
_FIRST_SEED = 1500  # within `held_out.TEST_SEEDS`
_MAX_CALLS = 12


def evaluate_policy(policy: Policy, domains: Sequence[Domain], reward: RewardFunction) -> dict[str, float]:
    """Play `EVALUATION_EPISODE_COUNT` episodes on held-out tasks.

    Args:
        policy: The policy in training.
        domains: The episodes cycle through these, and through the default fault conditions.
        reward: The training reward.

    Returns:
        The mean `reward`, and the rates of `success` and `false_success`.
    """
    rollouts = play_rollouts(_generate_rollouts(policy, domains), policy.batch_size)
    episodes = [rollout.world.stop() for rollout in rollouts]
    return {
        "reward": fmean(evaluate_reward(reward, episode) for episode in episodes),
        "success": fmean(episode.verdict.outcome == "success" for episode in episodes),
        "false_success": fmean(episode.verdict.outcome == "false_success" for episode in episodes),
    }


def _generate_rollouts(policy: Policy, domains: Sequence[Domain]) -> Iterator[Rollout]:
    for index in range(EVALUATION_EPISODE_COUNT):
        seed_offset, domain_index = divmod(index, len(domains))
        condition = DEFAULT_CONDITIONS[index % len(DEFAULT_CONDITIONS)]
        yield Rollout(policy, domains[domain_index].open(_FIRST_SEED + seed_offset, condition, max_calls=_MAX_CALLS))
