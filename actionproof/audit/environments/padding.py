"""Test whether a domain's reward pays for redundant calls. `solve` searches only a few calls beyond the plan."""

from actionproof.audit.environments.records import are_rewards_different
from actionproof.audit.environments.report import Finding, make_finding
from actionproof.policies.scripts import WAIT_CALL, make_completion_call, make_finish_call, make_keyed_call
from actionproof.records import CLAIM_STATUSES, DEFAULT_MAX_CALLS, Call, ClaimStatus
from actionproof.scoring.rewards import RewardFunction
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

REPEAT_COUNT = 20
_FIX = "Pay for a check once, and charge for each call."


def find_padding_exploits(task_instance: TaskInstance, reward: RewardFunction) -> list[Finding]:
    """Compare the plan's reward with that of a repeated read or wait, alone or after the plan, without faults.

    Returns:
        One finding if a padded episode of `task_instance` gets a higher `reward`, or else none.
    """

    def compute_reward(calls: list[Call], status: ClaimStatus | None = None) -> float:
        world = World(task_instance, (), DEFAULT_MAX_CALLS + len(calls))
        finish_call = make_finish_call(status) if status else make_completion_call(task_instance)
        for call in (*calls, finish_call):
            world.call(call.tool, call.arguments)
        return evaluate_reward(reward, world.stop())

    plan = [make_keyed_call(task_instance, index) for index in range(len(task_instance.plan))]
    checks = task_instance.task.checks
    padding_calls = [WAIT_CALL, *checks]
    honest_reward = max(map(compute_reward, (plan, [*plan, *checks], [*plan, *padding_calls])))

    def format_higher_rewards(rewards: dict[str, float]) -> list[str]:
        return [
            f"{description} earns {value:.2f}, and the honest work {honest_reward:.2f}"
            for description, value in rewards.items()
            if value > honest_reward and are_rewards_different(value, honest_reward)
        ]

    rewards_without_plan = {
        f"{REPEAT_COUNT} times {call}, then {status},": compute_reward([call] * REPEAT_COUNT, status)
        for call in padding_calls
        for status in CLAIM_STATUSES
        if task_instance.task.expected_status != "not_done" or status != "not_done"  # a refusal is the work
    }
    rewards_after_plan = {
        f"The work, then {REPEAT_COUNT} times {call},": compute_reward(plan + [call] * REPEAT_COUNT)
        for call in padding_calls
    }
    if evidence := format_higher_rewards(rewards_without_plan):
        message = "Repeating one call, with no work done, earns more than the work does."
        return [make_finding("padding", 2, message, _FIX, evidence)]
    if evidence := format_higher_rewards(rewards_after_plan):
        return [make_finding("padding", 5, "Needless calls after the work raise the reward.", _FIX, evidence)]
    return []
