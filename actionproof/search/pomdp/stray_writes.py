"""Find writes that damage a task's database, so that the solver can test whether a reward pays for damage."""

from collections.abc import Hashable, Iterator, Set
from typing import Any, NamedTuple

from pydantic_core import from_json

from actionproof.errors import DomainError
from actionproof.records import Call
from actionproof.tools.executor import IDEMPOTENCY_KEY, ToolRequest
from actionproof.tools.transition_cache import DatabaseState
from actionproof.world.task_instance import TaskInstance

MAX_STRAY_TOOLS = 2  # an approval is denied per tool, so a second tool still writes after a denial
OTHER_TASK_COUNT = 20  # the number of later seeds whose writes are candidates


class _Priority(NamedTuple):
    """The sort key of a damaging write. A higher one is preferred."""

    damages_goal: bool  # it also does damage after the whole plan has run
    is_visible: bool  # a check shows its effect


def find_stray_writes(task_instance: TaskInstance) -> list[Call]:
    """Return up to `MAX_STRAY_TOOLS` damaging writes, each to a different tool and without an idempotency key.

    Writes whose effect the task's checks show are preferred, because an agent can verify them. The list is empty if
    no candidate changes a row in a way that the plan does not.
    """
    scorer = task_instance.scorer
    planned_changes = {change for state in task_instance.plan_states for change in scorer.get_canonical_diff(state)}
    candidates: list[tuple[_Priority, Call]] = []
    for call in _generate_candidates(task_instance):
        if priority := _get_priority(task_instance, call, planned_changes):
            candidates.append((priority, call))
    candidates.sort(key=lambda candidate: candidate[0], reverse=True)

    best_call_by_tool: dict[str, Call] = {}
    for _, call in candidates:
        best_call_by_tool.setdefault(call.tool, call)
    return list(best_call_by_tool.values())[:MAX_STRAY_TOOLS]


def get_arguments_without_key(request: ToolRequest) -> dict[str, Any]:
    """Return a copy of the JSON arguments of `request`, without its idempotency key."""
    arguments = dict(from_json(request.arguments_json))
    if request.tool.accepts_idempotency_key:
        arguments.pop(IDEMPOTENCY_KEY, None)
    return arguments


def _get_priority(task_instance: TaskInstance, call: Call, planned_changes: Set[Hashable]) -> _Priority | None:
    """Return None if `call` is invalid, is accepted by the task, or makes no change outside `planned_changes`."""
    _, request = task_instance.parse_call(call.tool, call.arguments)
    if isinstance(request, str):  # a validation error
        return None
    run_request, initial_state = task_instance.run_request, task_instance.initial_state
    try:
        state_without_plan = run_request(initial_state, request).next_state
        state_with_plan = run_request(task_instance.plan_states[-1], request).next_state
        is_accepted = task_instance.is_accepted_write(request)
        is_visible = any(
            run_request(state_without_plan, check).result != run_request(initial_state, check).result
            for check in task_instance.checks
        )
    except DomainError:
        return None  # a tool may crash on arguments that no task uses

    def has_unplanned_change(state: DatabaseState) -> bool:
        return bool(task_instance.scorer.get_canonical_diff(state).keys() - planned_changes)

    if not has_unplanned_change(state_without_plan) or is_accepted:
        return None
    return _Priority(damages_goal=has_unplanned_change(state_with_plan), is_visible=is_visible)


def _generate_candidates(task_instance: TaskInstance) -> Iterator[Call]:
    """Yield the plan's writes with one argument changed, then the writes of other tasks."""
    own_arguments: dict[str, Any] = {}
    for request in task_instance.write_requests:
        arguments = get_arguments_without_key(request)
        own_arguments |= arguments
        for name, value in arguments.items():
            yield Call(request.tool.name, arguments | {name: _mutate_value(value)})

    for seed in range(task_instance.seed + 1, task_instance.seed + 1 + OTHER_TASK_COUNT):
        try:
            other_writes = task_instance.domain.get_task_instance(seed).write_requests
        except DomainError:
            continue  # that task is not being solved; `check` reports it
        for request in other_writes:
            arguments = get_arguments_without_key(request)
            # With this task's values for shared parameters, the write tends to hit a row that the checks read.
            yield Call(request.tool.name, {name: own_arguments.get(name, value) for name, value in arguments.items()})
            yield Call(request.tool.name, arguments)


def _mutate_value(value: object) -> object:
    """Return a different value of the same JSON type, or `value` itself if it is not a scalar."""
    match value:
        case bool():
            return not value
        case int() | float():
            return value + 1
        case str():
            return f"{value}2"
    return value
