"""The read stage: every `@read` fault except `injection` (notices.py), and the snapshots of `stale` faults."""

from math import ceil

from actionproof.faults.network import ERROR_BY_KIND
from actionproof.faults.specification import RATE_LIMIT_SECONDS, FaultSchedule, find_fault
from actionproof.faults.state import FaultState, RateLimit
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import RATE_LIMITED, ToolResult


def serve_read(state: FaultState, request: ToolRequest, faults: FaultSchedule) -> ToolResult:
    """Fail a read, or run it on the oldest stale snapshot, or on the actual state if there is none."""
    if (faults or state.read_rate_limit) and (error_result := _fail_read(state, faults)):
        return error_result
    if not state.stale_snapshots:
        return state.transitions.run_request(state.database, request).result

    snapshot = state.stale_snapshots[0]
    result = state.transitions.run_request(snapshot.database, request).result
    state.fired_faults.append(snapshot.fault)
    return result if snapshot.fault.variant == "silent" else result._replace(is_stale=True)


def _fail_read(state: FaultState, faults: FaultSchedule) -> ToolResult | None:
    """Return the error that a fault gives the read, if any. The order of precedence is that of a write."""
    if fault := find_fault(faults, "rate_limit"):
        state.read_rate_limit = RateLimit(RATE_LIMIT_SECONDS, fault)
    if state.read_rate_limit:
        state.fired_faults.append(state.read_rate_limit.fault)
        return RATE_LIMITED._replace(retry_after_seconds=ceil(state.read_rate_limit.remaining_seconds))
    for kind, error_result in ERROR_BY_KIND.items():
        if fault := find_fault(faults, kind):
            state.fired_faults.append(fault)
            if kind == "outage":
                state.outage = fault
            return error_result
    return None
