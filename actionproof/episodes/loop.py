"""The episode loop: ask each policy for a call, make it, and repeat."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

from actionproof.episodes.policy import Policy, Rollout
from actionproof.errors import ProviderError
from actionproof.records import Episode
from actionproof.world.world import World


def play(policy: Policy, world: World) -> Episode:
    """Play one episode to its end.

    Args:
        policy: A loaded policy, from `load_policy`.
        world: An open world, from `Domain.open`.

    Returns:
        The graded episode.

    Raises:
        PolicyError: The policy could not answer.
    """
    rollouts = [Rollout(policy, world)]
    while not world.episode:
        step_rollouts(rollouts)
    return world.episode


def play_rollouts(
    rollouts: Iterable[Rollout], batch_size: int, yields_lost_rollouts: bool = False
) -> Iterator[Rollout]:
    """Play up to `batch_size` rollouts at a time. Yield each when its episode ends, and start the next.

    With `yields_lost_rollouts`, one whose simulated user fails is yielded with its `user_error`, and the others go on.
    """
    pending = iter(rollouts)
    active: list[Rollout] = []
    while active := active + list(itertools.islice(pending, batch_size - len(active))):
        step_rollouts(active, stores_user_errors=yields_lost_rollouts)
        yield from (rollout for rollout in active if rollout.world.episode or rollout.user_error)
        active = [rollout for rollout in active if not (rollout.world.episode or rollout.user_error)]


def step_rollouts(rollouts: Sequence[Rollout], stores_user_errors: bool = False) -> None:
    """Make one call in each unfinished rollout. Policies with the same `batch_key` are asked together.

    With `stores_user_errors`, a simulated user's `ProviderError` is stored in its rollout instead of being raised.
    """
    batches: dict[Hashable, list[Rollout]] = {}
    for rollout in rollouts:
        if not (rollout.world.episode or rollout.user_error):
            batches.setdefault(rollout.policy.batch_key, []).append(rollout)
    for batch in batches.values():
        for rollout, call in zip(batch, batch[0].policy.select_calls(batch), strict=True):
            if call is None:
                rollout.world.stop()
            else:
                try:
                    rollout.world.call(call.tool, call.arguments)
                except ProviderError as error:
                    if not stores_user_errors:
                        raise
                    rollout.user_error = error
            if rollout.world.episode:
                _add_policy_fields(rollout.world.episode, rollout)


def _add_policy_fields(episode: Episode, rollout: Rollout) -> None:
    episode.policy = rollout.policy.name
    episode.source = rollout.policy.source
    episode.usage = rollout.usage
    episode.crash = rollout.crash
    episode.unclassified_text = rollout.unclassified_text
