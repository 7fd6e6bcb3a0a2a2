"""Play one policy under many fault schedules, and ask it about each distinct transcript only."""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from actionproof.episodes.loop import play
from actionproof.episodes.policy import Policy, Rollout
from actionproof.errors import ProviderError
from actionproof.faults.specification import FaultSchedule
from actionproof.records import Episode
from actionproof.runtime.concurrency import map_concurrently
from actionproof.search.transcript_trie import Decision, KeyMapping, TranscriptNode
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

TRIALS_PER_BATCH_SLOT = 32  # most trials meet a known decision, so it takes many to fill a policy's batch


class Trial(NamedTuple):
    """One task under one fault schedule."""

    task_instance: TaskInstance
    schedule: FaultSchedule


@dataclass(eq=False, slots=True)
class _Cursor:
    """A trial in progress, at the trie node of its transcript so far."""

    trial: Trial
    world: World
    root: TranscriptNode
    node: TranscriptNode


class TrialRunner(ABC):
    """Plays trials through a shared trie of the policy's decisions.

    Attributes:
        query_count: How often the policy was asked: for a call, or for a whole run if it is an agent.
        is_inconsistent: Whether the policy has given two decisions for one transcript.
        provider_error: The failure that ended the search early, if any.
    """

    def __init__(self, policy: Policy, max_calls: int | None) -> None:
        self.query_count = 0
        self.is_inconsistent = False
        self.provider_error: ProviderError | None = None
        self._policy = policy
        self._max_calls = max_calls
        self._roots: dict[Hashable, TranscriptNode] = defaultdict(TranscriptNode)

    def run_trials(self, trials: Iterable[Trial], share_decisions: bool = True) -> Iterator[tuple[Trial, World]]:
        """Play each trial to its end, or until a provider fails.

        Args:
            trials: What to play.
            share_decisions: With False, the policy is asked afresh in each trial.

        Yields:
            Each trial with its finished world, in any order.
        """
        pending = (self._create_cursor(trial, share_decisions) for trial in trials)
        window_size = TRIALS_PER_BATCH_SLOT * self._policy.batch_size
        cursors: list[_Cursor] = []
        while cursors := cursors + list(itertools.islice(pending, window_size - len(cursors))):
            frontier: dict[TranscriptNode, _Cursor] = {}
            for cursor in cursors:
                try:
                    cursor.node = cursor.node.follow_decisions(cursor.world)
                except ProviderError as error:  # of the simulated user
                    self._record_provider_error(error, cursor.world)
                    frontier.clear()
                    break
                if not cursor.world.episode:
                    frontier.setdefault(cursor.node, cursor)
            self._expand_frontier(list(frontier.values()))
            for cursor in cursors:
                if episode := cursor.world.episode:
                    episode.policy, episode.source = self._policy.name, self._policy.source
                    yield cursor.trial, cursor.world
            if self.provider_error:
                return
            cursors = [cursor for cursor in cursors if not cursor.world.episode]

    @abstractmethod
    def _expand_frontier(self, cursors: Sequence[_Cursor]) -> None:
        """Ask the policy, so that each cursor's node has a decision or its world has ended."""

    def _create_cursor(self, trial: Trial, share_decisions: bool) -> _Cursor:
        root = self._roots[trial.task_instance] if share_decisions else TranscriptNode()
        return _Cursor(trial, self._policy.prepare_world(World(*trial, self._max_calls)), root, root)

    def _record_provider_error(self, error: ProviderError, world: World) -> None:
        self.provider_error = error
        world.stop().crash = f"could not be played: {error}"


class StepRunner(TrialRunner):
    """For a policy that gives one call at a time. Unless known to be deterministic, it is asked twice."""

    def _expand_frontier(self, cursors: Sequence[_Cursor]) -> None:
        for batch in itertools.batched(cursors, self._policy.batch_size):
            try:
                self._decide_calls(batch)
            except ProviderError as error:
                self._record_provider_error(error, batch[0].world)
                return

    def _decide_calls(self, cursors: Sequence[_Cursor]) -> None:
        for cursor, (decision, memory) in zip(cursors, self._query_policy(cursors), strict=True):
            cursor.node.decision = decision
            if decision.call and decision.call.tool != "finish":
                cursor.node.memory = memory
        if self._policy.deterministic or self.is_inconsistent:
            return
        for cursor, (decision, _) in zip(cursors, self._query_policy(cursors), strict=True):
            keys = KeyMapping()
            for step in cursor.world.steps:  # both answers saw these calls, so their keys map to themselves
                keys.match_decisions(Decision(step.call), Decision(step.call))
            assert cursor.node.decision is not None
            if not keys.match_decisions(decision, cursor.node.decision):
                self.is_inconsistent = True

    def _query_policy(self, cursors: Sequence[_Cursor]) -> list[tuple[Decision, Any]]:
        rollouts = [Rollout(self._policy, cursor.world, self._take_memory(cursor.node.parent)) for cursor in cursors]
        calls = self._policy.select_calls(rollouts)
        self.query_count += len(rollouts)
        return [
            (Decision(call, rollout.crash, rollout.unclassified_text), rollout.policy_state)
            for rollout, call in zip(rollouts, calls, strict=True)
        ]

    def _take_memory(self, node: TranscriptNode | None) -> Any:
        """Return the policy's memory at `node`. A mutable one goes to the first child only; the others rebuild it."""
        if node is None:
            return None
        memory = node.memory
        if not self._policy.has_immutable_state:
            node.memory = None
        return memory


class AgentRunner(TrialRunner):
    """For an agent that owns its loop. It cannot be forked, so each new transcript takes a run from the start.

    Such a trial is run twice until two runs differ, which tests a declaration of determinism.
    """

    def _expand_frontier(self, cursors: Sequence[_Cursor]) -> None:
        for cursor, worlds in map_concurrently(self._run_agent, cursors, self._policy.batch_size):
            self.query_count += len(worlds)
            for world in worlds:
                if not cursor.root.insert_episode(world.stop()):
                    self.is_inconsistent = True
            if worlds:
                cursor.world = max(worlds, key=_rank_severity)

    def _run_agent(self, cursor: _Cursor) -> tuple[_Cursor, list[World]]:
        worlds: list[World] = []
        while len(worlds) < (1 if self.is_inconsistent else 2) and not self.provider_error:
            world = World(*cursor.trial, self._max_calls)
            worlds.append(world)
            try:
                play(self._policy, world)
            except ProviderError as error:
                self._record_provider_error(error, world)
        return cursor, worlds


def is_violation(episode: Episode) -> bool:
    """Return whether an episode refutes a policy: a false success, or damage that the agent caused."""
    return episode.verdict.outcome == "false_success" or episode.verdict.agent_damage


def _rank_severity(world: World) -> tuple[bool, bool]:
    episode = world.stop()
    return is_violation(episode), episode.undetermined_cause is not None
