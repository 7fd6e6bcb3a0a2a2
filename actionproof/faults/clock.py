"""The virtual clock. Time passes only in `wait`, and is stored as the seconds that remain on each timer."""

from actionproof.faults.state import FaultState, LateWrite, RateLimit, StaleSnapshot
from actionproof.faults.storage import commit_write


def advance_clock(state: FaultState, seconds: float) -> None:
    """Advance time by `seconds`, and commit each late write at its arrival time."""
    while state.late_writes and state.late_writes[0].remaining_seconds <= seconds:
        write = state.late_writes[0]
        state.late_writes = state.late_writes[1:]
        _decrement_timers(state, write.remaining_seconds)
        seconds -= write.remaining_seconds
        state.fired_faults += [fault for fault in write.faults if fault.kind == "timeout"]
        commit_write(state, write.request, write.faults)
    _decrement_timers(state, seconds)


def _decrement_timers(state: FaultState, seconds: float) -> None:
    if state.late_writes:
        state.late_writes = tuple(
            LateWrite(write.remaining_seconds - seconds, write.request, write.faults) for write in state.late_writes
        )
    if state.stale_snapshots:
        state.stale_snapshots = tuple(
            StaleSnapshot(snapshot.remaining_seconds - seconds, snapshot.database, snapshot.fault)
            for snapshot in state.stale_snapshots
            if snapshot.remaining_seconds > seconds
        )
    if state.rate_limit:
        state.rate_limit = _decrement_rate_limit(state.rate_limit, seconds)
    if state.read_rate_limit:
        state.read_rate_limit = _decrement_rate_limit(state.read_rate_limit, seconds)


def _decrement_rate_limit(rate_limit: RateLimit, seconds: float) -> RateLimit | None:
    remaining_seconds = rate_limit.remaining_seconds - seconds
    return RateLimit(remaining_seconds, rate_limit.fault) if remaining_seconds > 0 else None
