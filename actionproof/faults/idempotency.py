"""The idempotency store: a retry with a known key completes its write, and never applies it twice."""

from collections.abc import Iterable
from typing import NamedTuple

from actionproof.backends.schema import Row
from actionproof.backends.state import RowEdit
from actionproof.faults.partial_write import compute_remaining_edits, revert_edits
from actionproof.scoring.volatile_values import VolatileValues, replace_values
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import KEY_REUSED, ToolResult
from actionproof.tools.transition_cache import DatabaseState, StateTransition, TransitionCache


class IdempotencyRecord(NamedTuple):
    """The write that used an idempotency key.

    Attributes:
        key: The idempotency key.
        request_identity: The `ToolRequest.identity` that a retry must have.
        result: The result that a retry gets.
        partial_edits: The edits that are committed so far, if the write is incomplete.
        state_before: The state before the first attempt if the write is incomplete, and otherwise None.
    """

    key: str | None
    request_identity: str
    result: ToolResult
    partial_edits: tuple[RowEdit, ...] = ()
    state_before: DatabaseState | None = None


def find_record(records: Iterable[IdempotencyRecord], key: str | None) -> IdempotencyRecord | None:
    """Return the record of `key`, or None."""
    for record in records:
        if record.key == key:
            return record
    return None


def make_record(
    request: ToolRequest,
    result: ToolResult,
    partial_edits: tuple[RowEdit, ...],
    state_before: DatabaseState,
    previous_record: IdempotencyRecord | None,
) -> IdempotencyRecord:
    """Create the record of a request's key after one attempt.

    Args:
        request: A write with an idempotency key.
        result: The attempt's result.
        partial_edits: The edits that the attempt committed if it was truncated. Empty if it completed the write.
        state_before: The state before the attempt.
        previous_record: The key's record before the attempt, if any.
    """
    if not partial_edits:
        return IdempotencyRecord(request.idempotency_key, request.identity, result)
    if previous_record:
        return previous_record._replace(partial_edits=previous_record.partial_edits + partial_edits)
    return IdempotencyRecord(request.idempotency_key, request.identity, result, partial_edits, state_before)


def run_retry(
    transitions: TransitionCache, database: DatabaseState, request: ToolRequest, record: IdempotencyRecord
) -> StateTransition:
    """Return the transition from `database` for a request whose key has `record`. Only a partial write has edits."""
    if record.request_identity != request.identity:
        return StateTransition(KEY_REUSED, (), database)
    if record.state_before is None:
        return StateTransition(record.result, (), database)

    reverted_diff = revert_edits(database.diff, record.partial_edits, record.state_before.diff)
    rerun = transitions.run_request(transitions.intern_state(reverted_diff), request)
    if rerun.result.status != "ok":
        return StateTransition(rerun.result, (), database)
    rerun_edits = rerun.edits
    if transitions.volatile_values.origins:
        first_edits = transitions.run_request(record.state_before, request).edits
        rerun_edits = _restore_drawn_values(transitions.volatile_values, request, first_edits, rerun_edits)
    remaining_edits = compute_remaining_edits(record.partial_edits, rerun_edits, database.diff)
    return StateTransition(record.result, remaining_edits, transitions.apply_edits(database, remaining_edits))


def _restore_drawn_values(
    volatile_values: VolatileValues,
    request: ToolRequest,
    first_edits: tuple[RowEdit, ...],
    rerun_edits: tuple[RowEdit, ...],
) -> tuple[RowEdit, ...]:
    """Return `rerun_edits` with the random values of the first attempt, whose reply may have shown them."""
    first_values = volatile_values.find_drawn_values(request.identity, first_edits)
    rerun_values = volatile_values.find_drawn_values(request.identity, rerun_edits)
    replacements = {value: first_values.get(draw_index, value) for draw_index, value in rerun_values.items()}

    def replace_in_row(row: Row) -> Row:
        return tuple(replace_values(value, replacements) for value in row)

    return tuple(
        RowEdit((table, replace_in_row(key)), old and replace_in_row(old), new and replace_in_row(new), key_origin)
        for (table, key), old, new, key_origin in rerun_edits
    )
