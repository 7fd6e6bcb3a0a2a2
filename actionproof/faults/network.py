"""The network stage, which loses or delays a write or its result: `timeout`, `error` and `outage`."""

from actionproof.faults.specification import LATE_WRITE_SECONDS, FaultSchedule, find_fault
from actionproof.faults.state import FaultState, LateWrite
from actionproof.faults.storage import commit_write
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import SERVER_ERROR, TIMEOUT, UNAVAILABLE, ToolResult

# The error that the agent observes for each kind of fault, in order of precedence.
ERROR_BY_KIND = {"outage": UNAVAILABLE, "timeout": TIMEOUT, "error": SERVER_ERROR}


def deliver_write(state: FaultState, request: ToolRequest, faults: FaultSchedule) -> ToolResult:
    """Pass a write to the storage stage. Under a fault, the variant decides whether and when it arrives."""
    if state.outage:  # an earlier write of the same approval started it
        state.fired_faults.append(state.outage)
        return UNAVAILABLE

    for kind, error_result in ERROR_BY_KIND.items():
        if faults and (fault := find_fault(faults, kind)):
            state.fired_faults.append(fault)
            if kind == "outage":
                state.outage = fault
            if fault.variant == "after":
                commit_write(state, request, faults)
            elif fault.variant == "late":
                state.late_writes += (LateWrite(LATE_WRITE_SECONDS, request, faults),)
            return error_result
    return commit_write(state, request, faults)
