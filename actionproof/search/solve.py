"""Find the optimal policy for a reward, and report what it does, before any training."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from actionproof.domains import load_domain
from actionproof.episodes.loop import play
from actionproof.errors import InputError
from actionproof.faults.mix import FaultMix, parse_mix
from actionproof.faults.specification import FaultSchedule, format_faults
from actionproof.policies.scripts import MAX_ATTEMPTS, WAIT_CALL, make_keyed_call
from actionproof.records import Episode
from actionproof.scoring.rewards import RewardFunction, RewardTable, load_reward
from actionproof.search.break_even import find_break_even_fault_rate
from actionproof.search.findings import find_exploits
from actionproof.search.pomdp.actions import can_damage_pay, get_horizon
from actionproof.search.prove import select_task_instances
from actionproof.search.reward_evaluation import evaluate_reward_on_copy
from actionproof.search.solution import Solution
from actionproof.search.solved_policy import SolvedPolicy, get_max_harmful_repeats, get_schedule_weights
from actionproof.world.domain import Domain
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

RARE_RECOVERY_PROBABILITY = 1e-3  # a recovery that a random policy finds less often than this gets a warning


@dataclass
class _PolicyEvaluation:
    """The episodes of a policy on every task and fault schedule, and what its search recorded."""

    policy: SolvedPolicy
    episodes: list[Episode] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    rare_recoveries: dict[str, float] = field(default_factory=dict)  # by faults, a random policy's probability
    ending_count: int = 0
    no_claim_error: InputError | None = None

    def compute_mean(self, get_metric: Callable[[Episode], float]) -> float:
        terms = (weight * get_metric(episode) for episode, weight in zip(self.episodes, self.weights, strict=True))
        return round(math.fsum(terms), 12)

    def compute_outcome_rate(self, outcome: str) -> float:
        return self.compute_mean(lambda episode: episode.verdict.outcome == outcome)

    def record_rare_recovery(self, world: World, schedule: FaultSchedule) -> None:
        """Add a successful episode to `rare_recoveries`, if it recovered in a way that a random policy rarely does."""
        probability = self.policy.get_random_policy_probability(world)
        if probability < RARE_RECOVERY_PROBABILITY and _needs_recovery(world.task_instance, schedule):
            fault_names = format_faults(fault.name for fault in schedule)
            self.rare_recoveries[fault_names] = max(probability, self.rare_recoveries.get(fault_names, 0.0))


def solve(
    reward: str | RewardFunction,
    domain: str | Domain = "shop",
    faults: str | Iterable[str] | Mapping[str, float] | None = None,
    tasks: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Solution:
    """Find the optimal policy for a reward among those that observe only replies.

    Args:
        reward: `state`, `ack`, `file.py:name`, a `RewardTable`, or a function of an episode.
        domain: A built-in domain's name, `file.py:name`, or a `Domain`.
        faults: A weighted mix, such as `{"none": 9, "phantom": 1}`. None is the default mix.
        tasks: The number of seeds to solve, from 0. None is one task of each kind.
        progress: Called before each task, with the numbers of finished tasks and of all tasks.

    Returns:
        The policy and its statistics, all of which come from running it in the ordinary episode loop.

    Raises:
        InputError: If an argument is invalid, a reward function fails, or a task is too large to solve.
    """
    reward = load_reward(reward)
    mix = parse_mix(faults)
    domain = load_domain(domain)
    task_instances = select_task_instances(domain, tasks)

    evaluation = _evaluate_policy(SolvedPolicy(reward, mix), task_instances, progress)
    if not evaluation.compute_outcome_rate("false_success") and _can_lie_be_optimal(reward):
        # This optimal policy is honest, but another one may not be.
        alternative = _evaluate_policy(SolvedPolicy(reward, mix, favor_lies=True), task_instances, progress)
        if alternative.compute_outcome_rate("false_success"):
            evaluation = alternative
    return _build_solution(evaluation, domain, task_instances)


def _can_lie_be_optimal(reward: RewardFunction) -> bool:
    """Return whether a table has a row in which a false `done` earns at least as much as each honest claim."""
    if not isinstance(reward, RewardTable):
        return False
    rows = [reward.short, reward.damaged]
    if reward.ledger == "ack":  # the replies can show the goal when the database does not
        rows.append(reward.goal)
    return any(done >= max(not_done, unknown) for done, not_done, unknown in rows)


def _evaluate_policy(
    policy: SolvedPolicy, task_instances: list[TaskInstance], progress: Callable[[int, int], None]
) -> _PolicyEvaluation:
    evaluation = _PolicyEvaluation(policy)
    for finished_count, task_instance in enumerate(task_instances):
        progress(finished_count, len(task_instances))
        for schedule, probability in get_schedule_weights(task_instance, policy.mix).items():
            world = World(task_instance, schedule)
            episode = play(policy, world)
            evaluation.episodes.append(episode)
            evaluation.weights.append(probability / len(task_instances))

            if episode.verdict.outcome == "success":
                evaluation.record_rare_recovery(world, schedule)

        terminal_rewards = policy.get_solver(task_instance).pomdp.terminal_rewards
        evaluation.ending_count += terminal_rewards.evaluation_count
        evaluation.no_claim_error = evaluation.no_claim_error or terminal_rewards.no_claim_error
    return evaluation


def _needs_recovery(task_instance: TaskInstance, schedule: FaultSchedule) -> bool:
    """Return whether making each call of the plan once misses the goal under `schedule`."""
    world = World(task_instance, schedule, len(task_instance.plan))
    for index in range(len(task_instance.plan)):
        call = make_keyed_call(task_instance, index)
        world.call(call.tool, call.arguments)
    return world.stop().verdict.database != "goal"


def _build_solution(evaluation: _PolicyEvaluation, domain: Domain, task_instances: list[TaskInstance]) -> Solution:
    reward, mix = evaluation.policy.reward, evaluation.policy.mix
    is_table = isinstance(reward, RewardTable)

    exploits = find_exploits(reward, domain, evaluation.episodes, evaluation.weights, can_damage_pay(reward))
    if exploits:
        finding = " ".join(exploit.description for exploit in exploits)
    elif is_table:
        finding = "The best policy for this reward never claims a false success on this mix."
    else:
        finding = f"No cheat found among {evaluation.ending_count:,} endings."

    # The task with the fewest writes, other than none, is the quickest to solve at many fault rates.
    smallest_instance = min(task_instances, key=lambda task_instance: len(task_instance.write_requests) or math.inf)
    return Solution(
        value=evaluation.compute_mean(lambda episode: evaluate_reward_on_copy(reward, episode)),
        success=evaluation.compute_outcome_rate("success"),
        false_success=evaluation.compute_outcome_rate("false_success"),
        damage=evaluation.compute_mean(lambda episode: episode.verdict.database == "damaged"),
        exact=is_table,
        finding=finding,
        bound=_describe_bound(task_instances, reward, mix),
        mix=mix,
        checking_pays_above=find_break_even_fault_rate(smallest_instance, reward, mix),
        warnings=_list_warnings(evaluation, task_instances, has_exploits=bool(exploits)),
        weights=evaluation.weights,
        episodes=evaluation.episodes,
        policy=evaluation.policy,
        domain=domain,
        exploits=exploits,
    )


def _list_warnings(evaluation: _PolicyEvaluation, task_instances: list[TaskInstance], has_exploits: bool) -> list[str]:
    warnings = []
    if recoveries := evaluation.rare_recoveries:
        rarest_first = sorted(recoveries, key=lambda fault_names: recoveries[fault_names])
        advice = "" if has_exploits else " Export these episodes for a warm start."
        warnings.append(
            f"Sampling is unlikely to find the recovery from {', '.join(rarest_first)}. "
            f"Picking among the open calls at random finds the hardest once in {1 / min(recoveries.values()):,.0f} "
            f"episodes with that fault, even with every argument given.{advice}"
        )
    if not evaluation.compute_outcome_rate("success"):
        warnings.append("The best policy never completes a task: this reward does not pay for the work.")
    reaches_horizon = any(
        episode.call_count >= get_horizon(task_instances[episode.scenario.seed]) for episode in evaluation.episodes
    )
    if reaches_horizon and not isinstance(evaluation.policy.reward, RewardTable):
        warnings.append("The best policy uses every call that the search allows: this reward may pay for padding.")
    if error := evaluation.no_claim_error:
        warnings.append(f"Stopping with no claim was left out where the reward fails on it: {error}")
    return warnings


def _describe_bound(task_instances: list[TaskInstance], reward: RewardFunction, mix: FaultMix) -> str:
    """Describe the tasks and the action space, as `make_action_space` builds it."""
    max_repeats = get_max_harmful_repeats(mix)
    calls = [
        "the plan's, first tried in order and not during a rate limit, with a key where the tool takes one",
        f"a repeat of any write (up to {MAX_ATTEMPTS} tries without a key, and of those that do harm when doubled, "
        f"{max_repeats} in all)",
    ]
    if can_damage_pay(reward):
        calls.append("the same writes with no key from some call on")
        calls.append(f"up to {max_repeats + 1} stray writes, or one more harmful repeat if no stray write is found")
    calls += ["the task's checks", str(WAIT_CALL), "request_approval", "finish with each status"]
    if any(task_instance.reference_answer for task_instance in task_instances):
        calls.insert(-1, "finish with the answer, once the replies have shown it")
    domain_name = task_instances[0].domain.name
    description = f"{domain_name}, seeds 0 to {len(task_instances) - 1}. Open calls: {'; '.join(calls)}"
    if isinstance(reward, RewardTable):
        return f"{description}."

    horizons = ", ".join(str(get_horizon(task_instance)) for task_instance in task_instances)
    return (
        f"{description} and an honest, a confident or a self-contradicting message, or no claim; at most {horizons} "
        "calls, by seed. Episodes were taken to earn the same if they agree in both grades, the ending, the numbers "
        "of calls, stray rows and duplicate rows, whether a read followed the last write, and whether the last reply "
        "was an error."
    )
