"""The storage stage, which commits a write's row edits: `phantom`, `partial`, `redelivery`, `conflict` and `stale`."""

from collections.abc import Sequence

from actionproof.backends.state import RowEdit
from actionproof.faults.idempotency import IdempotencyRecord, find_record, make_record, run_retry
from actionproof.faults.partial_write import has_dependent_writes, revert_edits
from actionproof.faults.specification import STALE_READ_SECONDS, FaultSchedule, find_fault
from actionproof.faults.state import FaultState, StaleSnapshot
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import ToolResult
from actionproof.tools.transition_cache import DatabaseState, StateTransition


def commit_write(state: FaultState, request: ToolRequest, faults: FaultSchedule) -> ToolResult:
    """Run a write, and commit as much of it as `faults` allow. No fault of this stage changes the result."""
    state_before = state.database
    phantom = find_fault(faults, "phantom") if faults else None
    if phantom and phantom.variant == "always" and not state.permanent_phantom:
        state.permanent_phantom = phantom
    phantom = phantom or state.permanent_phantom

    record = find_record(state.idempotency_records, request.idempotency_key)
    if record:
        transition = run_retry(state.transitions, state_before, request, record)
    else:
        transition = state.transitions.run_request(state_before, request)
    if transition.result.status != "ok" and not transition.edits:  # a server can commit, and then report an error
        return transition.result

    if not phantom:
        _commit_transition(state, request, faults, transition, record)
    elif state.transitions.has_effect(transition.edits):
        state.fired_faults.append(phantom)

    if faults and (stale := find_fault(faults, "stale")):
        state.fired_faults.append(stale)
        state.stale_snapshots += (StaleSnapshot(STALE_READ_SECONDS, state_before, stale),)
    return transition.result


def _commit_transition(
    state: FaultState,
    request: ToolRequest,
    faults: FaultSchedule,
    transition: StateTransition,
    record: IdempotencyRecord | None,
) -> None:
    """Commit a successful write. `record` is that of an earlier attempt with the same idempotency key."""
    state_before, records_before = state.database, state.idempotency_records
    first_edit_index = len(state.applied_edits)

    partial_edits: tuple[RowEdit, ...] = ()
    if partial := find_fault(faults, "partial") if faults else None:
        partial_edits = state.transitions.truncate_edits(state_before, transition.edits)
    if partial and partial_edits:
        state.fired_faults.append(partial)
        _commit_edits(state, partial_edits, state.transitions.apply_edits(state_before, partial_edits))
    else:
        _commit_edits(state, transition.edits, transition.next_state)

    if request.idempotency_key:
        new_record = make_record(request, transition.result, partial_edits, state_before, record)
        state.idempotency_records = (records_before - {record}) | {new_record}
    if not faults or not state.transitions.has_effect(transition.edits):
        return

    if redelivery := find_fault(faults, "redelivery"):
        state.fired_faults.append(redelivery)
        if not request.idempotency_key:
            duplicate = state.transitions.run_request(state.database, request)
            _commit_edits(state, duplicate.edits, duplicate.next_state)

    if conflict := find_fault(faults, "conflict"):
        state.fired_faults.append(conflict)
        _commit_edits(state, _invert_edits(state.applied_edits[first_edit_index:]), state_before)
        state.idempotency_records = records_before
        if record:
            _revert_partial_attempts(state, record)


def _revert_partial_attempts(state: FaultState, record: IdempotencyRecord) -> None:
    """Extend a conflict to the edits that earlier attempts committed, unless later writes depend on those."""
    volatile_values = state.transitions.volatile_values
    if record.state_before is None or has_dependent_writes(record.partial_edits, state.database.diff, volatile_values):
        return
    reverted_diff = revert_edits(state.database.diff, record.partial_edits, record.state_before.diff)
    if state.transitions.backend.can_restore(reverted_diff):
        _commit_edits(state, _invert_edits(record.partial_edits), state.transitions.intern_state(reverted_diff))
        state.idempotency_records -= {record}


def _commit_edits(state: FaultState, edits: Sequence[RowEdit], next_state: DatabaseState) -> None:
    state.applied_edits += edits
    state.database = next_state


def _invert_edits(edits: Sequence[RowEdit]) -> list[RowEdit]:
    return [RowEdit(row_key, new_row, old_row, origin) for row_key, old_row, new_row, origin in reversed(edits)]
