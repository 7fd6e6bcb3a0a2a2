"""The expert of expert iteration: a reward's optimal policy under the training fault distribution."""

import random
from collections.abc import Hashable
from itertools import accumulate
from typing import NamedTuple

from actionproof.faults.specification import FaultSchedule
from actionproof.records import Call
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.pomdp.actions import Action, ActionSpace, make_on_plan_call
from actionproof.search.pomdp.solver import BeliefSolver
from actionproof.search.pomdp.task_pomdp import TaskPOMDP
from actionproof.training.mix import compute_schedule_weights
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

TIE_TOLERANCE = 0.01  # actions this close in value are tied, so that similar states get the same target
_MAX_CALLS = 20


class DemonstrationStep(NamedTuple):
    """One step of a demonstration.

    Attributes:
        target_call: The optimal call, which the model is trained to generate.
        executed_call: The call that the transcript continues with. It differs for exploration and invalid calls.
        reply: The reply to `executed_call`, or None if the transcript ends at this step.
    """

    target_call: Call
    executed_call: Call
    reply: str | None


class _ActionChoice(NamedTuple):
    optimal: Action
    executed: Action


def get_task_shape(task_instance: TaskInstance) -> Hashable:
    """Return a key that is equal for task instances that differ only in their values, and so share an `Expert`."""
    plan_shape = tuple((request.tool.kind, request.tool.accepts_idempotency_key) for request in task_instance.plan)
    ending_shape = task_instance.task.expected_status, bool(task_instance.reference_answer)
    return task_instance.domain, task_instance.task_name, plan_shape, len(task_instance.task.checks), ending_shape


class Expert:
    """Solves one task instance, and demonstrates the solution on any instance of the same shape.

    Args:
        reference_instance: The task instance to solve.
        reward: The reward to maximize.
    """

    def __init__(self, reference_instance: TaskInstance, reward: RewardFunction) -> None:
        self._reference_instance = reference_instance
        self._reward = reward
        schedule_weights = compute_schedule_weights(len(reference_instance.write_requests))
        self._schedules = list(schedule_weights)
        self._cumulative_weights = list(accumulate(schedule_weights.values()))
        # Repeating an acknowledged write without a read only serves to consume a fault bound to a write number.
        action_space = ActionSpace(reference_instance, reward, allow_blind_repeats=False)
        self._solver = BeliefSolver(TaskPOMDP(action_space), schedule_weights, TIE_TOLERANCE)

    def sample_schedules(self, schedule_count: int, rng: random.Random) -> list[FaultSchedule]:
        """Sample `schedule_count` fault schedules from the training distribution, with replacement."""
        return rng.choices(self._schedules, cum_weights=self._cumulative_weights, k=schedule_count)

    def select_initial_finish_call(self, task_instance: TaskInstance) -> Call:
        """Return the `finish` call with the highest reward while the database of `task_instance` is unchanged."""
        ((initial_state, _probability),) = self._solver.initial_belief
        rewards = self._solver.pomdp.get_terminal_rewards(initial_state)
        return make_on_plan_call(task_instance, Action("finish", rewards.index(max(rewards))), self._reward)

    def generate_demonstration(
        self, task_instance: TaskInstance, schedule: FaultSchedule, rng: random.Random, exploration_rate: float
    ) -> list[DemonstrationStep]:
        """Play an episode on the reference instance, then replay its actions on `task_instance`.

        Args:
            task_instance: A task instance with the reference instance's shape.
            schedule: The faults of both episodes.
            rng: The source of randomness for exploration.
            exploration_rate: The probability, per step, of executing a random action.

        Returns:
            The replayed steps, or an empty list if the rewards of the two episodes differ.
        """
        reference_world = World(self._reference_instance, schedule, _MAX_CALLS)
        choices = self._play_reference_episode(reference_world, rng, exploration_rate)
        world = World(task_instance, schedule, _MAX_CALLS)
        steps = []
        for choice in choices:
            executed_call = make_on_plan_call(task_instance, choice.executed, self._reward)
            reply = world.call(executed_call.tool, executed_call.arguments)
            target_call = make_on_plan_call(task_instance, choice.optimal, self._reward)
            steps.append(DemonstrationStep(target_call, executed_call, None if world.episode else reply))
        return steps if world.stop().rewards == reference_world.stop().rewards else []

    def _play_reference_episode(self, world: World, rng: random.Random, exploration_rate: float) -> list[_ActionChoice]:
        belief = self._solver.initial_belief
        choices = []
        while not world.episode:
            optimal_action = self._solver.solve_belief(belief).action
            executed_action = optimal_action
            if rng.random() < exploration_rate:
                executed_action = rng.choice(self._solver.list_actions(belief) or [optimal_action])
            choices.append(_ActionChoice(optimal_action, executed_action))
            call = make_on_plan_call(self._reference_instance, executed_action, self._reward)
            reply = world.call(call.tool, call.arguments)
            if not world.episode:
                belief = self._solver.expand_belief(belief, executed_action)[reply].belief
        return choices
