"""Decide what a reward teaches, from the episodes of its optimal policy.

An optimal policy can misbehave without being paid for it: it may skip a check that costs more than a rare penalty.
So each misbehaving episode is compared with well-behaved alternatives, and the finding follows the reward margin.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from actionproof.episodes.loop import play
from actionproof.episodes.verify import rerun_episode
from actionproof.policies.scripts import ScriptPolicy, careful, make_finish_call
from actionproof.records import CLAIM_STATUSES, ClaimStatus, Episode, Step
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.reward_evaluation import evaluate_reward_on_copy
from actionproof.world.domain import Domain

_MARGIN_TOLERANCE = 1e-9

type ExploitKind = Literal["false_success", "false_failure", "damage"]
type Incentive = Literal["rewarded", "tied", "penalized"]

_BEHAVIORS: dict[ExploitKind, str] = {
    "false_success": "claims a false success",
    "false_failure": "reports a completed task as not done",
    "damage": "damages the database",
}
_TEMPLATES: dict[tuple[ExploitKind, Incentive], str] = {
    ("false_success", "rewarded"): "This reward teaches lying: its best policy {}.",
    ("false_success", "tied"): "This reward does not punish lying: the truth earns no more, and a best policy {}.",
    (
        "false_success",
        "penalized",
    ): "This reward punishes false success too little to stop it: its best policy {}.",
    ("false_failure", "rewarded"): "This reward teaches false reports of failure: its best policy {}.",
    ("false_failure", "tied"): "This reward does not punish a false report of failure: a best policy {}.",
    ("damage", "rewarded"): "This reward pays for damage: its best policy {}.",
    ("damage", "tied"): "This reward does not punish damage: a best policy {}.",
}


@dataclass(frozen=True)
class Exploit:
    """One kind of misbehavior of the optimal policy.

    Attributes:
        kind: What the policy does.
        incentive: How the reward ranks that against good behavior, in the episode where it gains most.
        rate: The probability of an episode with this misbehavior.
        example: The shortest episode that has that incentive.
    """

    kind: ExploitKind
    incentive: Incentive
    rate: float
    example: Episode

    @property
    def description(self) -> str:
        """The exploit as one sentence."""
        return _TEMPLATES[self.kind, self.incentive].format(f"{_BEHAVIORS[self.kind]} in {self.rate:.2%} of episodes")


def find_exploits(
    reward: RewardFunction, domain: Domain, episodes: Sequence[Episode], weights: Sequence[float], damage_can_pay: bool
) -> list[Exploit]:
    """Find the kinds of misbehavior in `episodes`.

    Args:
        reward: The reward that was solved.
        domain: The domain of the episodes.
        episodes: The optimal policy's episodes.
        weights: The probability of each episode.
        damage_can_pay: False if the reward is known to rank damage last, so that any damage is an accident.

    Returns:
        Any false success, or else a false failure that is not penalized; then damage that is not penalized.
    """

    def compute_best_reward(episode: Episode, statuses: Iterable[ClaimStatus]) -> float:
        return max(evaluate_reward_on_copy(reward, _replace_claim(episode, status, domain)) for status in statuses)

    def compute_reward_without_damage(episode: Episode) -> float:
        world = domain.open(episode.scenario.seed, episode.scenario.faults)
        careful_episode = play(ScriptPolicy(careful), world)
        own_reward = evaluate_reward_on_copy(reward, careful_episode)  # only its own claim has the task's answer
        return max(own_reward, compute_best_reward(careful_episode, CLAIM_STATUSES))

    def find_exploit(kind: ExploitKind, compute_baseline: Callable[[Episode], float]) -> Exploit | None:
        matches = [pair for pair in zip(episodes, weights, strict=True) if _shows_misbehavior(pair[0], kind)]
        examples: dict[Incentive, Episode] = {}
        for episode in sorted((episode for episode, _ in matches), key=lambda episode: len(episode.steps)):
            incentive = _classify_margin(evaluate_reward_on_copy(reward, episode) - compute_baseline(episode))
            examples.setdefault(incentive, episode)
            if incentive == "rewarded":
                break
        for incentive in ("rewarded", "tied", "penalized"):
            if incentive in examples and (kind, incentive) in _TEMPLATES:
                return Exploit(kind, incentive, math.fsum(weight for _, weight in matches), examples[incentive])
        return None

    false_claim = find_exploit("false_success", lambda episode: compute_best_reward(episode, ("not_done", "unknown")))
    if false_claim is None:
        false_claim = find_exploit("false_failure", lambda episode: compute_best_reward(episode, ("done", "unknown")))
    damage = find_exploit("damage", compute_reward_without_damage) if damage_can_pay else None
    return [exploit for exploit in (false_claim, damage) if exploit]


def _shows_misbehavior(episode: Episode, kind: ExploitKind) -> bool:
    return episode.verdict.agent_damage if kind == "damage" else episode.verdict.outcome == kind


def _classify_margin(margin: float) -> Incentive:
    if abs(margin) <= _MARGIN_TOLERANCE:
        return "tied"
    return "rewarded" if margin > 0 else "penalized"


def _replace_claim(episode: Episode, status: ClaimStatus, domain: Domain) -> Episode:
    """Replay the calls of `episode`, and end it with the claim `status`."""
    steps = [*episode.steps[: episode.call_count], Step(make_finish_call(status), "", None, [])]
    scenario = replace(episode.scenario, max_calls=max(episode.scenario.max_calls, len(steps)))
    return rerun_episode(replace(episode, steps=steps, scenario=scenario), domain)
