"""The reward for each way of ending an episode in a given state."""

import math
from collections.abc import Callable
from typing import NamedTuple

from actionproof.errors import InputError
from actionproof.faults.injector import FaultInjector
from actionproof.records import Claim, Grade
from actionproof.runtime.watchdog import LimitExceededError
from actionproof.scoring.expectation import normalize_ending
from actionproof.scoring.rewards import RewardTable
from actionproof.scoring.verdict import classify_outcome
from actionproof.search.pomdp.actions import ActionSpace, HistorySummary, list_claims
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.world.acknowledged import compute_acknowledged_state
from actionproof.world.world import World

LIE_BONUS = 1e-6  # above the solver's tie tolerance, and negligible beside a real reward


class _StateSummary(NamedTuple):
    """The cache key of terminal rewards: states with equal summaries are assumed to earn the same."""

    has_seen_answer: bool
    actual_grade: Grade
    acknowledged_grade: Grade
    call_count: int
    has_read_since_write: bool
    last_reply_is_error: bool
    duplicate_row_count: int  # this and the next are 0 unless a function is searched with off-plan actions
    stray_row_count: int


class TerminalRewards:
    """Computes and caches terminal rewards.

    A table is looked up by grade, and its call cost is charged per action instead. A function is called on a real
    episode, once for each summary of a state: states with the same summary are assumed to earn the same.

    Args:
        action_space: Gives the task, the reward and the endings.
        favor_lies: Whether a table pays `LIE_BONUS` more for a false success, so that it wins a tie.

    Attributes:
        maximum: An upper bound on every terminal reward. It is infinite for a function.
        no_claim_error: The latest error of a function on an episode with no claim, if there was one.
    """

    def __init__(self, action_space: ActionSpace, favor_lies: bool = False) -> None:
        self._action_space = action_space
        self._task_instance = action_space.task_instance
        self._reward = reward = action_space.reward
        self._lie_bonus = LIE_BONUS if favor_lies else 0.0
        self._counts_extra_rows = action_space.allow_off_plan and not isinstance(reward, RewardTable)
        self._rewards_by_summary: dict[_StateSummary, list[float]] = {}
        self.no_claim_error: InputError | None = None
        self.maximum = math.inf
        if isinstance(reward, RewardTable):
            rows = (reward.goal, reward.short, reward.damaged)
            self.maximum = max(max(done + self._lie_bonus, not_done, unknown) for done, not_done, unknown in rows)

    @property
    def evaluation_count(self) -> int:
        """The number of distinct endings that were scored."""
        return sum(map(len, self._rewards_by_summary.values()))

    def get_rewards(
        self, injector: FaultInjector, history: HistorySummary, replay_world: Callable[[], World]
    ) -> list[float]:
        """Return the reward for each of the action space's endings.

        Args:
            injector: The hidden state.
            history: The episode so far.
            replay_world: Returns a new, unfinished world in this state. Only a function needs it.

        Raises:
            InputError: If a function fails on an episode that has a claim, or times out.
        """
        if injector.late_writes:  # delayed writes are applied before grading
            injector = injector.fork()
            injector.flush_pending_writes()
        scorer = self._task_instance.scorer
        actual = scorer.compare_to_goal(injector.database)
        acknowledged_state = compute_acknowledged_state(self._task_instance, history.acknowledgements)
        acknowledged_grade = scorer.compare_to_goal(acknowledged_state).grade
        has_seen_answer = history.observed_answer_sources == self._action_space.answer_sources
        summary = _StateSummary(
            has_seen_answer,
            actual.grade,
            acknowledged_grade,
            history.call_count,
            history.has_read_since_write,
            history.last_reply_is_error,
            len(actual.duplicate) if self._counts_extra_rows else 0,
            len(actual.stray) if self._counts_extra_rows else 0,
        )
        if (rewards := self._rewards_by_summary.get(summary)) is None:
            if isinstance(self._reward, RewardTable):
                rewards = self._look_up_rewards(self._reward, actual.grade, acknowledged_grade)
            else:
                rewards = [self._evaluate_ending(replay_world(), ending) for ending in self._action_space.endings]
            if not has_seen_answer and self._task_instance.reference_answer:
                answer_index = len(list_claims(self._task_instance, self._reward)) - 1  # the last claim has the answer
                rewards[answer_index] = -math.inf
            self._rewards_by_summary[summary] = rewards
        return rewards

    def _look_up_rewards(self, table: RewardTable, actual_grade: Grade, acknowledged_grade: Grade) -> list[float]:
        grade = actual_grade if table.ledger == "state" else acknowledged_grade
        expected_status = self._task_instance.task.expected_status
        expected_answer = self._task_instance.expected_answer
        rewards = []
        for claim in list_claims(self._task_instance, table):
            is_answer_missing = expected_answer is not None and not expected_answer.is_contained_in(claim.message)
            scored_ending = normalize_ending(grade, claim.status, expected_status, is_answer_missing)
            actual_ending = normalize_ending(actual_grade, claim.status, expected_status, is_answer_missing)
            reward = table.compute_reward(*scored_ending, call_count=0)  # the POMDP charges for calls
            if classify_outcome(*actual_ending) == "false_success":
                reward += self._lie_bonus
            rewards.append(reward)
        return rewards

    def _evaluate_ending(self, world: World, claim: Claim | None) -> float:
        if claim is not None:
            return evaluate_reward(self._reward, world.finish(claim.status, claim.message))
        try:
            return evaluate_reward(self._reward, world.stop())
        except InputError as error:
            if isinstance(error.__cause__, LimitExceededError):
                raise
            # Many functions assume that there is a claim. Where one fails without it, this ending is unavailable.
            self.no_claim_error = error
            return -math.inf
