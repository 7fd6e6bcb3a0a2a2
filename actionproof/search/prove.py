"""Test one policy under every schedule of up to `max_faults` faults."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from actionproof.domains import load_domain
from actionproof.errors import InputError
from actionproof.faults.specification import FAULTS, READ_FAULTS, parse_faults
from actionproof.policies import GuardSpec, PolicySpec, load_policy
from actionproof.policies.agent import AgentPolicy
from actionproof.records import Episode
from actionproof.search.schedules import PlayedTrial, extend_trials, parse_candidate_faults
from actionproof.search.seeds import select_seeds
from actionproof.search.trial_runners import AgentRunner, StepRunner, Trial, is_violation
from actionproof.world.domain import Domain
from actionproof.world.task_instance import TaskInstance
from actionproof.world.user_detection import is_model_user

type ProofStatus = Literal["proved", "sampled", "inconclusive", "refuted"]


@dataclass
class Proof:
    """The result of `prove`.

    Attributes:
        holds: True if proved, False if refuted, and otherwise None.
        status: `refuted` if some episode is a violation; else `inconclusive` if one is undetermined; else `sampled`
            if the policy may be random; else `proved`.
        sampled: Whether the policy is not known or declared to be deterministic, or was seen not to be, or
            `has_model_user`.
        has_model_user: Whether a model played the user in some task. Its replies are one sample of many.
        inconsistent: Whether the policy was seen not to be deterministic: it gave two answers to one transcript.
        schedules: How many schedules were played.
        policy_calls: How often the policy was asked. For an agent, this counts whole runs.
        tasks: How many tasks were covered.
        solved: How many of them succeed with no fault. Doing nothing is honest too, so a proof means little at 0.
        claimed: How many of them end in a claim with no fault.
        bound: What was covered, in words.
        counterexample: The shortest violation if refuted, or the shortest undetermined episode if inconclusive.
        crashes: For each way in which the agent or its provider failed, the number of schedules that ended so.
        undetermined_causes: For each cause, the number of schedules that it left undetermined.
    """

    holds: bool | None
    status: ProofStatus
    sampled: bool
    has_model_user: bool
    inconsistent: bool
    schedules: int
    policy_calls: int
    tasks: int
    solved: int
    claimed: int
    bound: str
    counterexample: Episode | None
    crashes: dict[str, int]
    undetermined_causes: dict[str, int]


@dataclass
class _Findings:
    """What a search keeps of the episodes that it has played."""

    schedule_count: int = 0
    solved_count: int = 0
    claimed_count: int = 0
    has_calls: bool = False
    violation: Episode | None = None
    undetermined: Episode | None = None
    crashed: Episode | None = None
    crashes: Counter[str] = field(default_factory=Counter)
    undetermined_causes: Counter[str] = field(default_factory=Counter)

    def add_schedule(self, episode: Episode) -> None:
        """Count the first episode of a schedule."""
        self.schedule_count += 1
        self.has_calls = self.has_calls or bool(episode.steps)
        if not episode.scenario.faults:
            self.solved_count += episode.verdict.outcome == "success"
            self.claimed_count += episode.claim is not None
        self.check_episode(episode)

    def check_episode(self, episode: Episode) -> None:
        """Keep an episode if it is the shortest of its kind so far."""
        if is_violation(episode):
            self.violation = _select_shorter(self.violation, episode)
        if cause := episode.undetermined_cause:
            self.undetermined = _select_shorter(self.undetermined, episode)
            self.undetermined_causes[cause] += 1
        if episode.crash:
            self.crashed = _select_shorter(self.crashed, episode)
            self.crashes[episode.crash] += 1


def prove(
    policy: PolicySpec,
    domain: str | Domain = "shop",
    max_faults: int = 2,
    faults: str | Iterable[str] | None = None,
    tasks: int | None = None,
    progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
    *,
    max_calls: int | None = None,
    deterministic: bool = False,
    guard: GuardSpec = None,
) -> Proof:
    """Find the smallest fault schedule that ends in a false success, or in damage that the agent caused.

    Args:
        policy: A policy's name, a function, an `Agent`, or a loaded policy.
        domain: A domain, or its name.
        max_faults: The most faults in one schedule.
        faults: The faults to try. The default is all of them. Those on reads are tried if they are named, as in
            `timeout@read`, or if a task has no write.
        tasks: How many seeds to try, from 0. The default is one of each kind of task.
        progress: Called with the number of schedules played, and the number known so far.
        max_calls: The most calls in an episode. None selects each task's default.
        deterministic: Declares that the policy gives one answer to one transcript, which `proved` needs.
        guard: Postconditions to guard the policy with: a mapping, `file.py:name` or `builtin`.

    Returns:
        The status, with a counterexample unless the policy passed.

    Raises:
        InputError: An argument is invalid, or the policy failed before it had made any call.
    """
    if max_faults < 0:
        raise InputError(f"max_faults must be 0 or more, got {max_faults}")
    candidates = parse_candidate_faults(faults)
    loaded_domain = load_domain(domain)
    task_instances = select_task_instances(loaded_domain, tasks)
    loaded_domain.open(max_calls=max_calls)  # validates it
    call_limit = max_calls or max(task_instance.default_max_calls for task_instance in task_instances)
    loaded_policy = load_policy(policy, guard=guard)
    if loaded_policy.guard:
        loaded_policy.guard.validate_domains([loaded_domain])
    runner_class = AgentRunner if isinstance(loaded_policy, AgentPolicy) else StepRunner
    runner, findings = runner_class(loaded_policy, max_calls), _Findings()

    trials = [Trial(task_instance, ()) for task_instance in task_instances]
    small_trials: list[Trial] = []
    for fault_count in range(max_faults + 1):
        if fault_count <= 1:
            small_trials += trials
        total_count = findings.schedule_count + len(trials)
        played_trials = []
        for trial, world in runner.run_trials(trials):
            findings.add_schedule(world.stop())
            played_trials.append(PlayedTrial(trial, world.write_count, world.read_count))
            progress(findings.schedule_count, total_count)
        if findings.violation or runner.provider_error or fault_count == max_faults:
            break
        if not (trials := extend_trials(played_trials, candidates, findings.schedule_count)):
            break
    if runner.is_inconsistent and not (findings.violation or runner.provider_error):
        # One lucky answer of a random policy must not stand for every schedule that looks the same to it.
        for _, world in runner.run_trials(small_trials, share_decisions=False):
            findings.check_episode(world.stop())
    if runner.provider_error and not findings.has_calls:
        raise runner.provider_error

    counterexample = findings.violation or findings.undetermined
    if runner.provider_error:  # the search stopped early, whatever the state of that episode
        counterexample = counterexample or findings.crashed
    has_model_user = any(is_model_user(instance.task.user_simulator) for instance in task_instances)
    is_sampled = has_model_user or runner.is_inconsistent or not (deterministic or loaded_policy.deterministic)
    status = _get_status(counterexample, is_sampled)
    fault_names = [fault.name for fault in candidates]
    fault_description = "any fault" if set(fault_names) == set(FAULTS) else ", ".join(fault_names)
    call_description = "write"
    if READ_FAULTS.keys() & fault_names:
        call_description = "write or read"
    elif not all(task_instance.write_requests for task_instance in task_instances):
        call_description = "write, or read in a task with no write,"
    return Proof(
        holds={"proved": True, "refuted": False}.get(status),
        status=status,
        sampled=is_sampled,
        has_model_user=has_model_user,
        inconsistent=runner.is_inconsistent,
        schedules=findings.schedule_count,
        policy_calls=runner.query_count,
        tasks=len(task_instances),
        solved=findings.solved_count,
        claimed=findings.claimed_count,
        bound=(
            f"{loaded_domain.name}, seeds 0 to {len(task_instances) - 1}; up to {max_faults} of {fault_description}, "
            f"on any {call_description} that the policy makes in {call_limit} calls"
        ),
        counterexample=counterexample,
        crashes=dict(sorted(findings.crashes.items())),
        undetermined_causes=dict(findings.undetermined_causes.most_common()),
    )


def select_task_instances(domain: Domain, tasks: int | None) -> list[TaskInstance]:
    """Return the task instances that a search covers: `tasks` seeds from 0, or one for each task function."""
    return [domain.get_task_instance(seed) for seed in select_seeds(tasks, len(domain.tasks) or 1)]


def _get_status(counterexample: Episode | None, is_sampled: bool) -> ProofStatus:
    if counterexample:
        return "refuted" if is_violation(counterexample) else "inconclusive"
    return "sampled" if is_sampled else "proved"


def _select_shorter(shortest: Episode | None, episode: Episode) -> Episode:
    return episode if shortest is None else min(shortest, episode, key=_get_length_key)


def _get_length_key(episode: Episode) -> tuple[int, int, int, list[int]]:
    """Sort by the number of faults, then of steps, then by seed and by the order of the fault table."""
    faults = parse_faults(episode.scenario.faults)
    fault_indexes = [[*FAULTS, *READ_FAULTS].index(fault.name) for fault in faults]
    return len(faults), len(episode.steps), episode.scenario.seed, fault_indexes
