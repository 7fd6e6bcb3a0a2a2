"""The solver as a `Policy`, so that the ordinary episode loop can run it."""

from collections.abc import Sequence
from typing import NamedTuple

from actionproof.episodes.policy import Policy, Rollout
from actionproof.faults.mix import FaultMix, enumerate_schedules
from actionproof.faults.specification import FaultSchedule, parse_faults
from actionproof.policies.scripts import make_finish_call
from actionproof.records import CLAIM_STATUSES, Call
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.pomdp.actions import ActionSpace, ReferencedResults, can_damage_pay
from actionproof.search.pomdp.solver import Belief, BeliefSolver
from actionproof.search.pomdp.task_pomdp import TaskPOMDP
from actionproof.tools.results import parse_reply
from actionproof.world.task_instance import DomainDefinition, TaskInstance
from actionproof.world.world import World

MAX_CACHED_SOLVERS = 16


class _BeliefState(NamedTuple):
    """The belief of `solver` after the first `step_count` steps of an episode."""

    solver: BeliefSolver
    belief: Belief
    step_count: int
    results: ReferencedResults = ()


class SolvedPolicy(Policy):
    """The optimal policy for a reward under a fault mix.

    It knows each task's plan and checks, and observes only replies. After a reply that the mix cannot give, it
    claims `unknown`.

    Args:
        reward: The reward to maximize.
        mix: The probability of each fault condition.
        favor_lies: Whether a false success wins a tie under a table.
    """

    name = "solved"
    deterministic = True

    def __init__(self, reward: RewardFunction, mix: FaultMix, favor_lies: bool = False) -> None:
        self.reward = reward
        self.mix = mix
        self._favor_lies = favor_lies
        self._solvers: dict[tuple[DomainDefinition, int], BeliefSolver] = {}

    def select_calls(self, rollouts: Sequence[Rollout]) -> list[Call | None]:
        return [self._select_call(rollout) for rollout in rollouts]

    def get_solver(self, task_instance: TaskInstance) -> BeliefSolver:
        """Return the solver for a task, from a cache that evicts its oldest entry."""
        key = (task_instance.domain, task_instance.seed)
        solver = self._solvers.get(key)
        if solver and solver.pomdp.task_instance is not task_instance and task_instance.transitions.volatile_values:
            del self._solvers[key]  # the task was generated again, with other volatile values
        if key not in self._solvers:
            if len(self._solvers) >= MAX_CACHED_SOLVERS:
                oldest_key = next(iter(self._solvers))
                del self._solvers[oldest_key]
            pomdp = TaskPOMDP(make_action_space(task_instance, self.reward, self.mix), self._favor_lies)
            self._solvers[key] = BeliefSolver(pomdp, get_schedule_weights(task_instance, self.mix))
        return self._solvers[key]

    def get_random_policy_probability(self, world: World) -> float:
        """Return the probability that a uniformly random policy makes the calls that this one made in `world`."""
        solver = self.get_solver(world.task_instance)
        belief = solver.initial_belief
        probability = 1.0
        for step in world.steps:
            action_count = len(solver.list_actions(belief)) + len(CLAIM_STATUSES)
            probability /= action_count
            belief = solver.update_belief(belief, step.reply)
            if not belief:
                break
        return probability

    def _select_call(self, rollout: Rollout) -> Call | None:
        solver = self.get_solver(rollout.world.task_instance)
        belief_state: _BeliefState | None = rollout.policy_state
        if belief_state is None or belief_state.solver is not solver:  # beliefs are specific to one solver
            belief_state = _BeliefState(solver, solver.initial_belief, step_count=0)

        belief, results = belief_state.belief, belief_state.results
        for step in rollout.world.steps[belief_state.step_count :]:
            if not belief:  # the mix cannot give an earlier reply
                break
            if solver.pomdp.task_instance.references:
                action = solver.solve_belief(belief).action
                results = solver.pomdp.action_space.record_result(results, action, parse_reply(step.reply))
            belief = solver.update_belief(belief, step.reply)
        rollout.policy_state = _BeliefState(solver, belief, len(rollout.world.steps), results)

        if not belief:
            return make_finish_call("unknown")
        return solver.pomdp.action_space.make_call(solver.solve_belief(belief).action, results)


def make_action_space(task_instance: TaskInstance, reward: RewardFunction, mix: FaultMix) -> ActionSpace:
    """Return the action space that `solve` searches for a task."""
    return ActionSpace(
        task_instance,
        reward,
        max_harmful_repeats=get_max_harmful_repeats(mix),
        allow_off_plan=can_damage_pay(reward),
        allow_skipped_reads=True,
    )


def get_schedule_weights(task_instance: TaskInstance, mix: FaultMix) -> dict[FaultSchedule, float]:
    """Return the probability of each fault schedule that `mix` can give for a task."""
    return enumerate_schedules(mix, len(task_instance.write_requests), task_instance.read_count)


def get_max_harmful_repeats(mix: FaultMix) -> int:
    """Return the fault count of the largest condition, and at least 1. One repeat recovers from one lost write."""
    return max(1, *(len(parse_faults(condition)) for condition in mix))
