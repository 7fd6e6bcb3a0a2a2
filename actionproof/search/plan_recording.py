"""Derive a task's plan and checks from one fault-free run of a policy."""

import dataclasses
from dataclasses import dataclass

from actionproof.domain_files.loader import build_task, set_task
from actionproof.domain_files.schema import TaskSection
from actionproof.episodes.loop import play
from actionproof.episodes.policy import Policy
from actionproof.errors import DomainError, InputError
from actionproof.records import Call, Episode, RowChange, Step
from actionproof.records.undetermined import describe_missing_claim
from actionproof.search.check_selection import select_checks
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.results import parse_reply
from actionproof.tools.world_tools import WORLD_TOOLS
from actionproof.world.domain import Domain
from actionproof.world.task import Task


class UnusableRunError(InputError):
    """A run gives no plan for its task. Other tasks can still be recorded."""


@dataclass(frozen=True)
class RecordedTask:
    """A task's plan and checks, whether recorded or already present, and the changes that the plan makes."""

    plan: list[Call]
    checks: list[Call]
    changes: list[RowChange]


def is_incomplete(section: TaskSection) -> bool:
    """Return whether a task lacks a plan or checks. A task that must be refused needs neither."""
    return section.expected_status == "done" and (section.plan is None or section.checks is None)


def record_task(domain: Domain, name: str, section: TaskSection, policy: Policy, max_calls: int | None) -> RecordedTask:
    """Run `policy` once without faults, and complete the task from its calls.

    Args:
        domain: The domain of the task. Its tasks are replaced.
        name: The name of the task.
        section: The task. A plan or checks that it has are kept.
        policy: Receives only the instruction.
        max_calls: The call limit of the run, or None for the default.

    Raises:
        UnusableRunError: If the policy does not report success, or its calls are not a valid plan.
        InputError: If the policy or a server fails.
    """
    task = build_task(section)
    domain.tasks.clear()
    # A task that expects a refusal is the only kind that is valid with an empty plan. The policy cannot see that.
    set_task(domain, name, Task(task.instruction, [], task.checks, expected_status="not_done"))
    episode = play(policy, domain.open(max_calls=max_calls))
    steps = [step for step in episode.steps if step.call.tool not in WORLD_TOOLS]
    if section.plan is None:
        _require_success(episode, needs_changes=task.expected_answer is None)
        task = dataclasses.replace(task, plan=_extract_plan(steps))

    try:
        set_task(domain, name, task)
        world = domain.open()
    except DomainError as error:
        raise UnusableRunError(str(error)) from error
    checks = list(task.checks)
    if section.checks is None:
        checks = select_checks(world.task_instance, [_to_plan_call(step) for step in steps if not step.changes])
    return RecordedTask(list(task.plan), checks, world.stop().verdict.wanted)


def _require_success(episode: Episode, needs_changes: bool) -> None:
    if episode.missing_claim_cause not in (None, "unclassified"):
        raise UnusableRunError(describe_missing_claim(episode))
    if episode.claim and episode.claim.status != "done":
        raise UnusableRunError(f"the agent claimed {episode.claim.status}: {episode.claim.message}")
    if needs_changes and not episode.verdict.changed:
        raise UnusableRunError(
            "the run changed nothing; for a question set expected_answer, for a refusal expected_status"
        )


def _extract_plan(steps: list[Step]) -> list[Call]:
    """Return the writes and the successful reads before the last write, or all successful reads if none wrote."""
    last_write_index = max((index for index, step in enumerate(steps) if step.changes), default=len(steps))
    return [
        _to_plan_call(step)
        for step in steps[: last_write_index + 1]
        if step.changes or parse_reply(step.reply).status == "ok"
    ]


def _to_plan_call(step: Step) -> Call:
    arguments = step.call.arguments
    if isinstance(arguments, str):  # malformed
        return step.call
    return Call(step.call.tool, {name: value for name, value in arguments.items() if name != IDEMPOTENCY_KEY})
