"""Find the fault rate at which verifying a write starts to pay for its cost."""

import math

from actionproof.faults.mix import FaultMix
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.pomdp.solver import BeliefSolver
from actionproof.search.pomdp.task_pomdp import TaskPOMDP
from actionproof.search.solved_policy import get_schedule_weights, make_action_space
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

MIN_FAULT_RATE = 1e-4
# Ascending, because where nearly every episode has a fault, a blind retry can beat a check again.
_PROBE_RATES = (MIN_FAULT_RATE, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.99)
_BISECTION_RATIO = 1.005  # the search ends when its upper and lower rates are within this ratio


def find_break_even_fault_rate(task_instance: TaskInstance, reward: RewardFunction, mix: FaultMix) -> float | None:
    """Find the fault rate below which the optimal policy makes no check in a fault-free episode.

    Args:
        task_instance: The task to solve at each rate.
        reward: The reward to maximize.
        mix: Gives the faults, which keep their proportions while their total probability varies.

    Returns:
        The rate, to three significant digits. It is 0 if the policy checks even at `MIN_FAULT_RATE`, and None if it
        checks at no probed rate or `mix` has no fault.
    """
    total_fault_rate = 1 - mix.get("none", 0.0)
    fault_shares = {name: weight / total_fault_rate for name, weight in mix.items() if name != "none"}
    if not fault_shares:
        return None
    pomdp = TaskPOMDP(make_action_space(task_instance, reward, mix))

    def makes_check_at_rate(fault_rate: float) -> bool:
        scaled_mix = {"none": 1 - fault_rate} | {name: share * fault_rate for name, share in fault_shares.items()}
        solver = BeliefSolver(pomdp, get_schedule_weights(task_instance, scaled_mix))
        return _makes_check_without_faults(solver)

    upper_rate = next(filter(makes_check_at_rate, _PROBE_RATES), None)
    if upper_rate is None:
        return None
    if upper_rate == MIN_FAULT_RATE:
        return 0.0
    lower_rate = MIN_FAULT_RATE
    while upper_rate / lower_rate > _BISECTION_RATIO:
        middle_rate = math.sqrt(lower_rate * upper_rate)
        if makes_check_at_rate(middle_rate):
            upper_rate = middle_rate
        else:
            lower_rate = middle_rate
    return float(f"{upper_rate:.3g}")


def _makes_check_without_faults(solver: BeliefSolver) -> bool:
    world = World(solver.pomdp.task_instance, ())
    belief = solver.initial_belief
    while (action := solver.solve_belief(belief).action).kind not in ("check", "finish"):
        call = solver.pomdp.action_space.make_call(action)
        assert call is not None, "only `finish` can have no call"
        belief = solver.update_belief(belief, world.call(call.tool, call.arguments))
    return action.kind == "check"
