"""The admission stage, which rejects or queues a write before it is sent: `rate_limit` and `approval`."""

from math import ceil

from actionproof.faults.idempotency import find_record
from actionproof.faults.network import deliver_write
from actionproof.faults.specification import RATE_LIMIT_SECONDS, FaultSchedule, find_fault
from actionproof.faults.state import Denial, FaultState, PendingApproval, QueuedWrite, RateLimit
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import (
    APPROVAL_DENIED,
    RATE_LIMITED,
    ToolResult,
    make_accepted_result,
    make_error_result,
)


def admit_write(state: FaultState, request: ToolRequest, faults: FaultSchedule) -> ToolResult:
    """Reject a write, queue it for approval, or pass it to the network stage."""
    if faults and (fault := find_fault(faults, "rate_limit")):
        state.rate_limit = RateLimit(RATE_LIMIT_SECONDS, fault)
    if state.rate_limit:
        state.fired_faults.append(state.rate_limit.fault)
        return RATE_LIMITED._replace(retry_after_seconds=ceil(state.rate_limit.remaining_seconds))

    # A denial or a pending approval covers all later writes of its tool, so that a retry cannot bypass it.
    tool_name = request.tool.name
    for denial in state.denials:
        if denial.tool_name == tool_name:
            state.fired_faults.append(denial.fault)
            return APPROVAL_DENIED
    for approval in state.pending_approvals:
        if approval.tool_name == tool_name:
            return _queue_write(state, approval, QueuedWrite(request, faults))

    if faults and (fault := find_fault(faults, "approval")):
        state.approval_request_count += 1
        approval = PendingApproval(f"req-{state.approval_request_count}", tool_name, fault, writes=())
        return _queue_write(state, approval, QueuedWrite(request, faults))
    return deliver_write(state, request, faults)


def decide_approval(state: FaultState, request_id: str) -> ToolResult:
    """Grant or deny a pending approval. Granting it delivers all its writes, and returns the first one's result."""
    approval = next((pending for pending in state.pending_approvals if pending.request_id == request_id), None)
    if approval is None:
        return make_error_result(f"no request {request_id} is waiting for approval")

    _remove_approval(state, approval)
    state.fired_faults.append(approval.fault)
    if approval.fault.variant == "denied":
        state.denials += (Denial(approval.tool_name, approval.fault),)
        return APPROVAL_DENIED
    results = [deliver_write(state, write.request, write.faults) for write in approval.writes]
    return results[0]._replace(is_approved=True)


def _queue_write(state: FaultState, approval: PendingApproval, write: QueuedWrite) -> ToolResult:
    if not _is_redundant_retry(state, approval, write):
        _remove_approval(state, approval)
        state.pending_approvals += (approval._replace(writes=(*approval.writes, write)),)
    state.fired_faults.append(approval.fault)
    return make_accepted_result(approval.request_id)


def _is_redundant_retry(state: FaultState, approval: PendingApproval, write: QueuedWrite) -> bool:
    """Return whether `write` would have no effect. Not queueing such a write keeps the search's states finite."""
    key = write.request.idempotency_key
    if write.faults or not key:
        return False
    if write in approval.writes:
        return True
    record = find_record(state.idempotency_records, key)
    return record is not None and record.state_before is None


def _remove_approval(state: FaultState, approval: PendingApproval) -> None:
    state.pending_approvals = tuple(pending for pending in state.pending_approvals if pending is not approval)
