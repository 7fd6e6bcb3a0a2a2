"""The acknowledged state: what the database would contain if every result had been true.

It is derived from requests and results alone, without reference to faults or to the actual state.
"""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from actionproof.scoring.volatile_values import Origin, replace_values
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import APPROVAL_DENIED, ToolResult
from actionproof.tools.transition_cache import DatabaseState
from actionproof.world.task_instance import TaskInstance


class Acknowledgement(NamedTuple):
    """A write whose result was `ok` or `accepted`. A denial of `request_id` withdraws an accepted one."""

    request: ToolRequest
    request_id: str | None


type Acknowledgements = tuple[Acknowledgement, ...]


def record_acknowledgement(
    acknowledgements: Acknowledgements, request: ToolRequest, result: ToolResult
) -> Acknowledgements:
    """Return `acknowledgements`, updated with one more request and the result that the agent observed."""
    if request.tool.name == "request_approval" and result == APPROVAL_DENIED:
        denied_id = request.parsed_arguments["request_id"]
        return tuple(entry for entry in acknowledgements if entry.request_id != denied_id)
    if request.kind != "write" or result.status == "error":
        return acknowledgements
    if request.idempotency_key:
        for entry in acknowledgements:
            if entry.request.idempotency_key == request.idempotency_key:
                return acknowledgements
    return (*acknowledgements, Acknowledgement(request, result.request_id))


def compute_acknowledged_state(task_instance: TaskInstance, acknowledgements: Acknowledgements) -> DatabaseState:
    """Return the state that the acknowledged writes produce when they run in order, without faults."""
    if task_instance.transitions.volatile_values.origins:
        return _run_with_translated_keys(task_instance, acknowledgements)
    state = task_instance.initial_state
    for entry in acknowledgements:
        state = task_instance.transitions.run_request(state, entry.request).next_state
    return state


def _run_with_translated_keys(task_instance: TaskInstance, acknowledgements: Acknowledgements) -> DatabaseState:
    """Run the writes, replacing each random key in their arguments with the one that its write draws in this run."""
    volatile_values = task_instance.transitions.volatile_values
    unassigned_values: defaultdict[Origin, list[Any]] = defaultdict(list)
    replacements: dict[Any, Any] = {}
    state = task_instance.initial_state
    for entry in acknowledgements:
        arguments = json.loads(entry.request.arguments_json)
        for value in volatile_values.list_random_values(arguments):
            if value not in replacements and (candidates := unassigned_values[volatile_values.origins[value]]):
                replacements[value] = candidates.pop(candidates.index(value) if value in candidates else -1)

        request: ToolRequest | str = entry.request
        if (translated_arguments := replace_values(arguments, replacements)) != arguments:
            _, request = task_instance.parse_call(entry.request.tool.name, translated_arguments)
        if isinstance(request, str):
            continue
        _, edits, state = task_instance.transitions.run_request(state, request)
        for draw_index, value in volatile_values.find_drawn_values(request.identity, edits).items():
            unassigned_values[Origin(entry.request.identity, draw_index)].append(value)
    return state
