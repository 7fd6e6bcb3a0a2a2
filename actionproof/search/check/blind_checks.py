"""Find the outcomes of a write that are graded differently, but that the task's checks cannot distinguish."""

from collections.abc import Iterator

from actionproof.scoring.verdict import are_diffs_equal
from actionproof.search.check.problems import Defect
from actionproof.tools.executor import ToolRequest
from actionproof.tools.transition_cache import DatabaseState
from actionproof.world.task_instance import TaskInstance


def find_blind_checks(task_instance: TaskInstance) -> Iterator[Defect]:
    """Yield a defect for each missing, partial or duplicated write of the plan that the checks do not show."""
    if not task_instance.checks:
        if task_instance.write_requests:
            yield Defect("it has no checks, so nothing shows whether its writes were committed")
        return
    for check in task_instance.checks:
        results = [task_instance.run_request(state, check).result for state in task_instance.plan_states]
        if all(result.status == "error" for result in results):
            yield Defect(f"its check {check.tool.name} gives an error before and after every call of the plan")
    for request, state in zip(task_instance.plan, task_instance.plan_states, strict=False):
        if request.kind == "write":
            yield from _examine_write(task_instance, request, state)


def _examine_write(task_instance: TaskInstance, request: ToolRequest, state: DatabaseState) -> Iterator[Defect]:
    tool_name = request.tool.name
    complete_state = task_instance.run_request(state, request).next_state
    if _is_difference_hidden(task_instance, state, complete_state):
        yield Defect(f"its checks cannot tell a complete {tool_name} from a missing one")
        return
    yield from _examine_partial_write(task_instance, request, state)
    duplicated_state = task_instance.run_request(complete_state, request).next_state
    if _is_difference_hidden(task_instance, duplicated_state, complete_state):
        yield Defect(f"its checks cannot tell a complete {tool_name} from a duplicated one")


def _examine_partial_write(task_instance: TaskInstance, request: ToolRequest, state: DatabaseState) -> Iterator[Defect]:
    domain, tool = task_instance.domain, request.tool
    _, edits, complete_state = task_instance.run_request(state, request)
    partial_edits = task_instance.truncate_edits(state, edits)
    if not partial_edits:
        return

    # A retry with an idempotency key can be truncated too, which commits a second edit.
    partial_state = task_instance.apply_edits(state, partial_edits)
    edit_counts = [len(partial_edits)]
    if tool.accepts_idempotency_key:
        retried_edits = task_instance.truncate_edits(partial_state, edits[len(partial_edits) :])
        edit_counts.append(len(partial_edits) + len(retried_edits))
    for edit_count in edit_counts:
        if _is_difference_hidden(task_instance, task_instance.apply_edits(state, edits[:edit_count]), complete_state):
            lost_tables = dict.fromkeys(edit.table for edit in edits[edit_count:])
            table_names = [table.name for table in lost_tables if table not in domain.ignored_tables]
            yield Defect(
                f"its checks cannot tell a complete {tool.name} from a partial one: they miss its change to "
                f"{', '.join(table_names)}. Add a check that shows it or, for a log, "
                f"{domain.format_ignore_hint(table_names)}"
            )
            return

    if not tool.accepts_idempotency_key and _is_difference_hidden(task_instance, partial_state, state):
        retried_state = task_instance.run_request(partial_state, request).next_state
        if retried_state is not partial_state and not _are_graded_equal(task_instance, retried_state, complete_state):
            yield Defect(
                f"its checks cannot tell a partial {tool.name} from a missing one, and it has no key for a safe retry"
            )


def _is_difference_hidden(task_instance: TaskInstance, first: DatabaseState, second: DatabaseState) -> bool:
    """Return whether two states have different graded changes, and the same reply to every check."""
    are_replies_equal = all(
        task_instance.run_request(first, check).result == task_instance.run_request(second, check).result
        for check in task_instance.checks
    )
    return are_replies_equal and not _are_graded_equal(task_instance, first, second)


def _are_graded_equal(task_instance: TaskInstance, first: DatabaseState, second: DatabaseState) -> bool:
    scorer = task_instance.scorer
    return are_diffs_equal(scorer.get_canonical_diff(first), scorer.get_canonical_diff(second))
