"""Find the graded values that an agent has to supply, but that the task never shows to it."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from actionproof.backends.state import KeyOrigin, RowEdit
from actionproof.search.check.problems import Defect
from actionproof.search.check.reads import list_reads
from actionproof.search.check.values import (
    Scalar,
    format_column,
    is_value_in_text,
    iterate_scalars,
    list_changed_indices,
)
from actionproof.tools.executor import IDEMPOTENCY_KEY, ToolRequest
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.conversation import Conversation, ModelUser
from actionproof.world.task_instance import TaskInstance


class _Cell(NamedTuple):
    """A cell that a write changes, or a key of a row that it updates or deletes."""

    name: str  # table.column
    value: object
    increment: float | None  # the absolute change of a number
    is_changed: bool
    is_graded: bool


def find_hidden_values(task_instance: TaskInstance) -> Iterator[Defect]:
    """Yield a defect for each argument of a write that reaches a graded cell, and that the agent cannot see before."""
    prompt_text = _collect_prompt_text(task_instance)
    reads = list_reads(task_instance)
    for plan_index, request in enumerate(task_instance.plan):
        if request.kind != "write":
            continue
        edits = task_instance.run_request(task_instance.plan_states[plan_index], request).edits
        cells = [cell for edit in edits for cell in _iterate_cells(task_instance, edit)]
        for parameter, argument in json.loads(request.arguments_json).items():
            if parameter == IDEMPOTENCY_KEY:
                continue
            for scalar in iterate_scalars(argument):
                if is_value_in_text(scalar, prompt_text):
                    continue
                for value, cell in _trace_argument(scalar, cells):
                    if not cell.is_graded or is_value_in_text(value, prompt_text):
                        continue
                    if _is_value_in_replies(task_instance, value, reads, plan_index):
                        continue
                    if not is_value_in_text(value, _collect_user_text(task_instance, parameter, plan_index)):
                        yield _make_defect(request, parameter, value, cell)
                        break


def _collect_prompt_text(task_instance: TaskInstance) -> str:
    """Return the text that an agent can see without calling one of the domain's tools."""
    schemas = [tool.schema for tool in task_instance.domain.tools.values() if tool.kind != "world"]
    system_prompt = task_instance.domain.system_prompt or ""
    return "\n".join([system_prompt, task_instance.task.instruction, *map(str, iterate_scalars(schemas))])


def _collect_user_text(task_instance: TaskInstance, parameter: str, plan_index: int) -> str:
    """Return the user's replies to the plan's questions before `plan_index`, and to a question about `parameter`.

    A model is not queried: its instructions contain what it knows.
    """
    task = task_instance.task
    if task_instance.user_replies is None:
        return ""
    if isinstance(task.user_simulator, ModelUser):
        return str(getattr(task.user_simulator, "instructions", ""))
    conversation = Conversation(task.instruction, task_instance.user_replies)
    for request in task_instance.plan[:plan_index]:
        if request.tool is ASK_USER_TOOL:
            conversation.ask_user(request.parsed_arguments["question"])
    conversation.ask_user(f"What is the {parameter.replace('_', ' ')}?")
    return "\n".join(conversation.user_replies)


def _iterate_cells(task_instance: TaskInstance, edit: RowEdit) -> Iterator[_Cell]:
    table, old_row, new_row = edit.table, edit.old_row, edit.new_row
    final_row = task_instance.plan_states[-1].diff.get(edit.row_key)
    if final_row is None or table in task_instance.domain.ignored_tables:
        return
    volatile_columns = task_instance.scorer.volatile_columns.columns
    for index in list_changed_indices(table, old_row, new_row):
        if (
            not new_row
            or not final_row.current_row
            or (edit.key_origin is KeyOrigin.GENERATED and index == table.id_column)
        ):
            continue
        old_value, value = old_row[index] if old_row else None, new_row[index]
        are_numbers = isinstance(old_value, int | float) and isinstance(value, int | float)
        increment = round(abs(value - old_value), 9) if are_numbers else None
        is_graded = (table, index) not in volatile_columns and (table, index) not in task_instance.accepted_values
        yield _Cell(format_column(table, index), value, increment, is_changed=True, is_graded=is_graded)
    if old_row:
        for index in table.primary_key:
            yield _Cell(format_column(table, index), old_row[index], None, is_changed=False, is_graded=True)


def _trace_argument(scalar: Scalar, cells: Sequence[_Cell]) -> list[tuple[object, _Cell]]:
    """Return the cells that an argument determines, each with the part of the argument that does."""
    exact_cells = [cell for cell in cells if scalar in (cell.value, cell.increment) or str(scalar) == cell.value]
    if any(not cell.is_graded for cell in exact_cells):
        exact_cells = [cell for cell in exact_cells if cell.is_changed]  # an equal key is a coincidence
    text_cells = [
        cell
        for cell in cells
        if cell.is_changed and isinstance(cell.value, str) and is_value_in_text(scalar, cell.value)
    ]
    if exact_cells or text_cells or not isinstance(scalar, str):
        return [(scalar, cell) for cell in exact_cells + text_cells]
    # The argument can be a document, such as an SQL statement, from which the tool takes values.
    return [(cell.value, cell) for cell in cells if cell.value != "" and is_value_in_text(cell.value, scalar)]


def _is_value_in_replies(
    task_instance: TaskInstance, value: object, reads: Sequence[ToolRequest], plan_index: int
) -> bool:
    """Return whether a reply that is available before the call at `plan_index` has `value`.

    A call that takes `value` as an argument does not count, because the agent would need the value to make it.
    """
    states = task_instance.plan_states
    calls = list(zip(states[:plan_index], task_instance.plan, strict=False))
    calls += [(state, request) for state in (states[0], states[plan_index]) for request in reads]
    for state, request in calls:
        if request.kind == "world":
            continue
        if request.kind == "read" and value in list(iterate_scalars(json.loads(request.arguments_json))):
            continue
        payload = task_instance.run_request(state, request).result.payload
        reply_text = "\n".join([json.dumps(payload, ensure_ascii=False), *map(str, iterate_scalars(payload))])
        if is_value_in_text(value, reply_text):
            return True
    return False


def _make_defect(request: ToolRequest, parameter: str, value: object, cell: _Cell) -> Defect:
    message = (
        f"the value {value!r:.200} of {request.tool.name}({parameter}) is graded in {cell.name}, but is in neither "
        "the instruction nor a reply; state it in the instruction, or add the call that shows it to the plan"
    )
    if cell.is_changed:
        entry = "lambda text: bool(text)" if isinstance(cell.value, str) else f"{{{cell.value!r}}}"
        message += f", or give the Task accepted_values={{{json.dumps(cell.name)}: {entry}}} with every correct value"
    return Defect(message, f"{request.tool.name}({parameter})")
