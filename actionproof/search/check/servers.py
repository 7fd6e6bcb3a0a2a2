"""Find the behaviours of a domain's servers that restoring and capturing the store cannot handle."""

from collections.abc import Iterator, Sequence

from actionproof.backends.protocol import LateWriteError, OpenTransactionError
from actionproof.errors import DomainError
from actionproof.search.check.problems import DomainProblem, ProblemKind
from actionproof.search.check.reads import list_reads
from actionproof.tools.executor import ToolRequest
from actionproof.tools.reply_comparison import are_equal_unordered
from actionproof.tools.servers.executor import ServerExecutor
from actionproof.tools.servers.server import ServerNotConnectedError
from actionproof.tools.transition_cache import DatabaseState
from actionproof.world.domain import Domain
from actionproof.world.task_instance import TaskInstance

LATE_WRITE_WAIT_SECONDS = 1.5

_KIND_BY_ERROR: dict[type[DomainError], ProblemKind] = {
    ServerNotConnectedError: "not_connected",
    LateWriteError: "late_write",
    OpenTransactionError: "open_transaction",
}


def find_server_problems(domain: Domain, executor: ServerExecutor) -> list[DomainProblem]:
    """Run the first seed of each task function on the servers, and return the first problem, if there is one.

    Such a problem would distort every other result of `check`. Each connection is verified before any write.
    """
    seed = None
    try:
        executor.require_connections()
        for seed in range(len(domain.tasks)):
            with executor.watch_for_late_writes(LATE_WRITE_WAIT_SECONDS):
                task_instance = TaskInstance(domain, seed)  # runs the plan
            if tool_name := _find_stateful_tool(task_instance, executor):
                message = (
                    f"after the store is restored, {tool_name} replies differently from a new process. So its server "
                    "keeps state outside the store, such as a cache or a counter, which leaks between episodes; "
                    "turn that off, or hide the tools that use it with exclude_tools="
                )
                message = str(task_instance.make_error(message))
                return [DomainProblem("outside_state", message, task_instance.task_name, seed)]
    except DomainError as error:
        task_name = None if seed is None else domain.get_task_name(seed)
        return [DomainProblem(_KIND_BY_ERROR.get(type(error), "broken"), str(error), task_name, seed)]
    return []


def _find_stateful_tool(task_instance: TaskInstance, executor: ServerExecutor) -> str | None:
    """Return a tool whose reply is the same in two new processes, but differs when the same calls are repeated."""
    reads = list_reads(task_instance)
    calls = [(task_instance.initial_state, request) for request in reads]
    calls += _iterate_plan_calls(task_instance)
    calls += [(task_instance.plan_states[-1], request) for request in reads]

    executor.stop_servers()
    fresh_replies = _collect_replies(task_instance, calls)
    repeated_replies = _collect_replies(task_instance, calls)
    if all(map(are_equal_unordered, fresh_replies, repeated_replies)):
        return None
    executor.stop_servers()
    control_replies = _collect_replies(task_instance, calls)  # a random id or a time differs here too
    for (_, request), fresh, repeated, control in zip(
        calls, fresh_replies, repeated_replies, control_replies, strict=True
    ):
        if are_equal_unordered(fresh, control) and not are_equal_unordered(fresh, repeated):
            return request.tool.name
    return None


def _iterate_plan_calls(task_instance: TaskInstance) -> Iterator[tuple[DatabaseState, ToolRequest]]:
    calls = zip(task_instance.plan_states, task_instance.plan, strict=False)
    return ((state, request) for state, request in calls if request.kind != "world")


def _collect_replies(task_instance: TaskInstance, calls: Sequence[tuple[DatabaseState, ToolRequest]]) -> list[str]:
    return [task_instance.execute_uncached(state.diff, request).result.text for state, request in calls]
