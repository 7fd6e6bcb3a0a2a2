"""Find tasks, written values and replies that differ between two runs of one seed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from actionproof.search.check.problems import Defect
from actionproof.search.check.reads import list_reads
from actionproof.tools.reply_comparison import are_equal_unordered
from actionproof.world.task import Task
from actionproof.world.task_instance import TaskInstance


class Reply(NamedTuple):
    """The reply to one fault-free call, with its volatile values masked."""

    tool_name: str
    text: str


def record_replies(task_instance: TaskInstance) -> list[Reply]:
    """Return the replies to each call of the plan, and to each read before and after the plan."""
    plan_calls = zip(task_instance.plan_states, task_instance.plan, strict=False)
    calls = [(state, request) for state, request in plan_calls if request.kind != "world"]
    for request in list_reads(task_instance):
        calls += [(task_instance.initial_state, request), (task_instance.plan_states[-1], request)]
    results = [(request.tool.name, task_instance.run_request(state, request).result) for state, request in calls]
    mask_reply = task_instance.transitions.volatile_values.mask_reply
    return [Reply(tool_name, mask_reply(result.text)) for tool_name, result in results]


def find_differences(task_instance: TaskInstance, first_replies: Sequence[Reply]) -> Iterator[Defect]:
    """Generate the task again, and yield a defect if it differs, or for each of `first_replies` that does."""
    second_instance = TaskInstance(task_instance.domain, task_instance.seed)
    if _get_comparable_fields(second_instance.task_template) != _get_comparable_fields(task_instance.task_template):
        yield Defect("one seed gives two different tasks; draw from rng alone")
        return
    has_servers = task_instance.domain.has_servers
    for first, second in zip(first_replies, record_replies(second_instance), strict=True):
        is_reordered = has_servers and are_equal_unordered(first.text, second.text)
        if first != second and not is_reordered:
            yield Defect(
                f"two fault-free runs get different replies from {first.tool_name}, "
                "so no episode with it can be replayed"
                + ("; if it reports on the server, hide it with exclude_tools=" if has_servers else "")
            )


def _get_comparable_fields(task: Task) -> dict[str, object]:
    """Return the fields of `task` without its functions, which are new objects in each run."""
    return {name: _remove_functions(value) for name, value in vars(task).items()}


def _remove_functions(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _remove_functions(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_remove_functions(item) for item in value]
    return None if callable(value) else value
