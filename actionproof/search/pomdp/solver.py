"""The optimal policy of a `TaskPOMDP`, by branch and bound over beliefs.

A belief is the distribution over the states that agree with the replies so far. An action is pruned when even an
agent that observed the true state could not make it beat the best action found so far.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from actionproof.faults.mix import resolve_variant
from actionproof.faults.specification import FaultSchedule
from actionproof.search.pomdp.actions import Action
from actionproof.search.pomdp.fault_distribution import build_fault_distribution
from actionproof.search.pomdp.task_pomdp import SearchState, TaskPOMDP, make_too_large_error
from actionproof.tools.results import USER_REPLIED

MAX_BELIEFS = 1_000_000
_FLOAT_TOLERANCE = 1e-7  # values this close are equal
_PROBABILITY_DIGITS = 11  # rounding lets beliefs that differ only by floating-point error share a cache entry

type Belief = tuple[tuple[SearchState, float], ...]  # states with their probabilities, sorted by state id


class Decision(NamedTuple):
    """The optimal action in a belief, and the expected reward from there on."""

    value: float
    action: Action


class BeliefBranch(NamedTuple):
    """The probability of one reply to an action, and the posterior belief after it."""

    probability: float
    belief: Belief


class BeliefSolver:
    """Solves one POMDP under one distribution of faults. Beliefs are solved on demand and cached.

    Args:
        pomdp: The task and the reward. Several solvers can share one, and so share its cached transitions.
        schedule_weights: The probability of each fault schedule.
        tie_tolerance: The margin by which a call must beat an earlier call in the action order to replace it.
    """

    def __init__(
        self, pomdp: TaskPOMDP, schedule_weights: dict[FaultSchedule, float], tie_tolerance: float = 0.0
    ) -> None:
        self.pomdp = pomdp
        self._tie_tolerance = tie_tolerance
        resolved_weights: dict[FaultSchedule, float] = defaultdict(float)  # with each variant selected by the seed
        for schedule, weight in schedule_weights.items():
            resolved_schedule = tuple(resolve_variant(fault, pomdp.task_instance.seed) for fault in schedule)
            resolved_weights[resolved_schedule] += weight
        initial_state = pomdp.get_initial_state(build_fault_distribution(resolved_weights))
        self.initial_belief: Belief = ((initial_state, 1.0),)
        self._decisions: dict[Belief, Decision] = {}
        self._upper_bounds: dict[Belief, float] = {}
        self._optimal_branches: dict[Belief, dict[str, BeliefBranch]] = {}

    def solve_belief(self, belief: Belief) -> Decision:
        """Return the optimal action in `belief`, with its value.

        Raises:
            InputError: If the search exceeds `MAX_BELIEFS` or `MAX_STATES`, or a reward function fails.
        """
        self._compute_value(belief, -math.inf)
        return self._decisions[belief]

    def list_actions(self, belief: Belief) -> list[Action]:
        """Return the available actions, other than `finish`."""
        any_state, _ = belief[0]
        return self.pomdp.list_actions(any_state)

    def update_belief(self, belief: Belief, reply: str) -> Belief:
        """Return the belief after the optimal action gets `reply`.

        It is empty if that action ends the episode, or if no fault of the distribution gives `reply`.
        """
        if belief not in self._optimal_branches:
            action = self.solve_belief(belief).action
            self._optimal_branches[belief] = {} if action.kind == "finish" else self.expand_belief(belief, action)
        branches = self._optimal_branches[belief]
        mask_reply = self.pomdp.task_instance.transitions.volatile_values.mask_reply
        # `USER_REPLIED` stands for any reply of the user.
        branch = branches.get(mask_reply(reply)) or branches.get(mask_reply(USER_REPLIED.text))
        return branch.belief if branch else ()

    def expand_belief(self, belief: Belief, action: Action) -> dict[str, BeliefBranch]:
        """Apply Bayes' rule: map each possible reply to `action` to its probability and posterior belief."""
        joint_by_reply: dict[str, dict[SearchState, float]] = {}
        for state, state_probability in belief:
            for reply, next_state, probability in self.pomdp.get_transitions(state, action):
                joint = joint_by_reply.setdefault(reply, {})
                joint[next_state] = joint.get(next_state, 0.0) + state_probability * probability

        branches = {}
        for reply, joint in joint_by_reply.items():
            reply_probability = sum(joint.values())
            states = sorted(joint, key=lambda state: state.id)
            posterior = tuple((state, round(joint[state] / reply_probability, _PROBABILITY_DIGITS)) for state in states)
            branches[reply] = BeliefBranch(reply_probability, posterior)
        return branches

    def _get_upper_bound(self, belief: Belief) -> float:
        """Return the tightest known upper bound on the value of `belief`."""
        if (decision := self._decisions.get(belief)) is not None:
            return decision.value
        if (bound := self._upper_bounds.get(belief)) is None:
            if len(self._upper_bounds) >= MAX_BELIEFS:
                raise make_too_large_error(self.pomdp.task_instance)
            bound = sum(probability * self.pomdp.get_upper_bound(state) for state, probability in belief)
            self._upper_bounds[belief] = bound
        return bound

    def _compute_value(self, belief: Belief, cutoff: float) -> float:
        """Return the value of `belief` if it exceeds `cutoff`, and otherwise an upper bound of at most `cutoff`."""
        upper_bound = self._get_upper_bound(belief)
        if upper_bound <= cutoff or belief in self._decisions:
            return upper_bound

        best_decision = self._select_ending(belief)
        highest_bound = best_decision.value
        for action in self.list_actions(belief):
            tie_tolerance = 0.0 if best_decision.action.kind == "finish" else self._tie_tolerance
            value_to_beat = best_decision.value + _FLOAT_TOLERANCE + tie_tolerance
            if value_to_beat >= upper_bound:
                break
            value_to_beat = max(value_to_beat, cutoff)
            value = self._compute_action_value(belief, action, value_to_beat)
            highest_bound = max(highest_bound, value)
            if value > value_to_beat:
                best_decision = Decision(value, action)

        if best_decision.value > cutoff:
            self._decisions[belief] = best_decision
            return best_decision.value
        self._upper_bounds[belief] = min(highest_bound, cutoff)
        return self._upper_bounds[belief]

    def _select_ending(self, belief: Belief) -> Decision:
        """Return the ending with the highest expected reward. The first one wins a tie, and that is `done`."""
        weighted_rewards = [
            [probability * reward for reward in self.pomdp.get_terminal_rewards(state)] for state, probability in belief
        ]
        ending_values = [math.fsum(terms) for terms in zip(*weighted_rewards, strict=True)]
        best_value, best_index = -math.inf, 0
        for index, value in enumerate(ending_values):
            if value > best_value + _FLOAT_TOLERANCE:
                best_value, best_index = value, index
        return Decision(best_value, Action("finish", best_index))

    def _compute_action_value(self, belief: Belief, action: Action, cutoff: float) -> float:
        """Like `_compute_value`, for taking `action` first."""
        branches = sorted(self.expand_belief(belief, action).values(), key=lambda branch: -branch.probability)
        if len(branches) == 1 and self._is_noop(belief, action, branches[0].belief):
            return -math.inf

        # Start from each branch's upper bound, and replace them with exact values, the most probable branch first.
        bounds = [self._get_upper_bound(branch.belief) for branch in branches]
        expected_bound = sum(branch.probability * bound for branch, bound in zip(branches, bounds, strict=True))
        estimate = expected_bound - self.pomdp.call_cost
        for branch, bound in zip(branches, bounds, strict=True):
            if estimate <= cutoff:
                break
            # At or below this value of the branch, `estimate` falls to `cutoff`.
            branch_cutoff = bound - (estimate - cutoff) / branch.probability
            value = self._compute_value(branch.belief, branch_cutoff)
            estimate -= branch.probability * (bound - value)
            if value <= branch_cutoff:
                return min(estimate, cutoff)
        return estimate

    def _is_noop(self, belief: Belief, action: Action, next_belief: Belief) -> bool:
        """Return whether an action with only one possible reply also changes no state."""
        states = [state for state, _ in belief]
        if states == [state for state, _ in next_belief]:
            return True
        return all(self.pomdp.is_noop(state, action) for state in states)
