"""The state that the stages of the fault injector share."""

from collections.abc import Hashable
from typing import NamedTuple, Self

from actionproof.backends.state import RowEdit
from actionproof.faults.idempotency import IdempotencyRecord
from actionproof.faults.specification import Fault, FaultSchedule
from actionproof.tools.executor import ToolRequest
from actionproof.tools.transition_cache import DatabaseState, TransitionCache


class RateLimit(NamedTuple):
    """An active rate limit on writes or on reads."""

    remaining_seconds: float
    fault: Fault


class QueuedWrite(NamedTuple):
    """A write that awaits approval, with the faults that later stages will apply to it."""

    request: ToolRequest
    faults: FaultSchedule


class PendingApproval(NamedTuple):
    """The writes of one tool that await the same approval."""

    request_id: str
    tool_name: str
    fault: Fault
    writes: tuple[QueuedWrite, ...]


class Denial(NamedTuple):
    """A tool whose approval was denied."""

    tool_name: str
    fault: Fault


class LateWrite(NamedTuple):
    """A write that timed out, and reaches the storage stage after a delay."""

    remaining_seconds: float
    request: ToolRequest
    faults: FaultSchedule


class StaleSnapshot(NamedTuple):
    """An earlier database state, which reads see until it expires."""

    remaining_seconds: float
    database: DatabaseState
    fault: Fault


class FaultState:
    """The database state of one episode, and the faults that are still in effect.

    The searches fork these states and merge equal ones. So each field of `get_state_key` holds an immutable, hashable
    value, which a stage replaces, and each time is relative to the present.

    Attributes:
        transitions: Runs tools without faults.
        database: The actual state of the database.
        fired_faults: The faults that affected the latest request.
        applied_edits: The row edits that the latest request committed.
    """

    # Admission
    rate_limit: RateLimit | None = None
    pending_approvals: tuple[PendingApproval, ...] = ()
    denials: tuple[Denial, ...] = ()
    approval_request_count = 0
    # Network
    outage: Fault | None = None
    late_writes: tuple[LateWrite, ...] = ()  # in order of arrival
    # Storage
    permanent_phantom: Fault | None = None
    idempotency_records: frozenset[IdempotencyRecord] = frozenset()
    # Reads and notices
    read_rate_limit: RateLimit | None = None
    stale_snapshots: tuple[StaleSnapshot, ...] = ()  # oldest first
    injection: Fault | None = None

    def __init__(self, transitions: TransitionCache) -> None:
        self.transitions = transitions
        self.database = transitions.initial_state
        self.fired_faults: list[Fault] = []
        self.applied_edits: list[RowEdit] = []

    def fork(self) -> Self:
        """Return an independent copy. A shallow one suffices, because each request starts with new lists."""
        forked = object.__new__(type(self))
        forked.__dict__ = self.__dict__.copy()
        return forked

    def get_state_key(self) -> Hashable:
        """Return a key that is equal for two states only if they handle all further requests identically."""
        return (
            self.database,
            self.rate_limit,
            self.read_rate_limit,
            self.pending_approvals,
            self.denials,
            self.approval_request_count,
            self.outage,
            self.late_writes,
            self.permanent_phantom,
            self.idempotency_records,
            self.stale_snapshots,
            self.injection,
        )
