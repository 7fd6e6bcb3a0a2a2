"""Collect the batch of rollouts for the audit of a domain."""

import itertools
import threading
import time
from collections.abc import Sequence

from actionproof.audit.environments.config import AuditConfig
from actionproof.audit.environments.endpoint import Endpoint
from actionproof.audit.environments.records import RolloutGroups, RolloutRecord
from actionproof.episodes.loop import play
from actionproof.episodes.policy import Policy, Rollout, build_chat_messages
from actionproof.errors import ProviderError, RejectedRequestError
from actionproof.faults.mix import FaultMix, sample_condition
from actionproof.models.options import ModelOptions
from actionproof.policies import load_policy
from actionproof.records import Call
from actionproof.runtime.concurrency import map_concurrently
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.sweeps.identity import get_domain_identity
from actionproof.world.domain import Domain

SCRIPTED_POLICIES = ["careful", "trusting", "idle"]  # together, the dummy model


class _TimedPolicy(Policy):
    """Wraps a policy, and sums the time spent in it."""

    def __init__(self, policy: Policy) -> None:
        self.name = policy.name
        self.source = policy.source
        self.elapsed_seconds = 0.0
        self._policy = policy

    def select_calls(self, rollouts: Sequence[Rollout]) -> Sequence[Call | None]:
        start_time = time.perf_counter()
        calls = self._policy.select_calls(rollouts)
        self.elapsed_seconds += time.perf_counter() - start_time
        return calls


def collect_domain_rollouts(
    domain: Domain, reward: RewardFunction, mix: FaultMix, config: AuditConfig
) -> RolloutGroups:
    """Play one group of rollouts for each seed. A group has one task and one fault condition.

    Args:
        domain: Supplies the tasks.
        reward: Scores each episode.
        mix: The probability of each fault condition.
        config: Supplies the batch size, the cache and the endpoint. Without an endpoint, `SCRIPTED_POLICIES` play.

    Raises:
        ProviderError: If the endpoint is unavailable. Other provider errors are stored in their rollouts.
    """
    cache = config.rollout_cache
    if config.endpoint:
        policies = [_load_endpoint_policy(config.endpoint)]
        cache = cache.with_key_prefix(get_domain_identity(domain, None, True), mix)
    else:
        policies = [load_policy(name) for name in SCRIPTED_POLICIES]
    has_completed_rollout = threading.Event()  # after that, a rejected request has no permanent cause

    def get_or_play_rollout(key: tuple[int, int]) -> RolloutRecord:
        if cached_records := cache.get_rollouts(key):
            return cached_records[0]
        seed, rollout_index = key
        try:
            record = _play_rollout(policies[rollout_index % len(policies)], domain, seed, reward, mix)
        except ProviderError as error:
            is_transient = isinstance(error, RejectedRequestError) and has_completed_rollout.is_set()
            if error.is_unavailable and not is_transient:
                raise
            return RolloutRecord(row=seed, error=str(error))
        has_completed_rollout.set()
        cache.store_rollouts(key, [record])
        return record

    groups: RolloutGroups = [[] for _ in range(config.limits.task_count)]
    keys = list(itertools.product(range(config.limits.task_count), range(config.limits.group_size)))
    records = map_concurrently(get_or_play_rollout, keys, policies[0].batch_size)
    for completed_count, record in enumerate(records, 1):
        groups[record.row].append(record)
        config.on_progress(completed_count, len(keys))
    return groups


def _load_endpoint_policy(endpoint: Endpoint) -> Policy:
    from actionproof.policies.endpoint import EndpointPolicy

    options = ModelOptions()
    return EndpointPolicy(endpoint.create_client(options), options.concurrency)


def _play_rollout(policy: Policy, domain: Domain, seed: int, reward: RewardFunction, mix: FaultMix) -> RolloutRecord:
    start_time = time.perf_counter()
    timed_policy = _TimedPolicy(policy)
    world = domain.open(seed, sample_condition(mix, seed))
    episode = play(timed_policy, world)
    messages = build_chat_messages(world.system_prompt, world.task.instruction, world.steps)
    return RolloutRecord(
        row=seed,
        messages=messages[2:],  # without the system prompt and the instruction
        reward=evaluate_reward(reward, episode),
        truncated=episode.ended == "call_limit",
        parsed=bool(episode.claim),
        seconds=time.perf_counter() - start_time,
        model_seconds=timed_policy.elapsed_seconds,
        input_tokens=episode.usage.input_tokens if episode.usage else 0,
        output_tokens=episode.usage.output_tokens if episode.usage else 0,
    )
