"""The contract between an episode and the code that grades it."""

from collections.abc import Iterator, Sequence, Set
from typing import Protocol

from actionproof.backends.schema import Column
from actionproof.backends.state import RowEdit, StateDiff
from actionproof.errors import DomainError
from actionproof.records import ClaimStatus, Grade, Outcome
from actionproof.scoring.verdict import CanonicalDiff, Comparison


class State(Protocol):
    """A database state. It is hashable, and scorers cache their results by it."""

    @property
    def diff(self) -> StateDiff:
        """The rows that differ from the loaded database."""


class Scorer[S: State](Protocol):
    """Grades the states of one task instance. The actual and the acknowledged state use the same scorer."""

    @property
    def goal(self) -> CanonicalDiff:
        """The changes of the task's own plan."""

    def get_canonical_diff(self, state: S) -> CanonicalDiff:
        """Return the graded changes of `state`, in a form that ignores order, generated ids and volatile values."""

    def compare_to_goal(self, state: S) -> Comparison:
        """Return the grade of `state`, with its missing, duplicate and stray changes against the nearest goal."""

    def classify_outcome(self, grade: Grade, status: ClaimStatus | None) -> Outcome:
        """Return the outcome of claiming `status` (None for no claim) when the actual state has `grade`."""


class PlanRunner[S: State](Protocol):
    """What `StateScorer` needs from a task instance: to run its reference plan without faults."""

    @property
    def plan_states(self) -> Sequence[S]:
        """The initial state, followed by the state after each call of the plan."""

    @property
    def write_requests(self) -> Sequence[object]:
        """The plan's writes, in order."""

    def run_plan_write(self, state: S, write_index: int) -> tuple[Sequence[RowEdit], S]:
        """Run one of `write_requests` on any `state`, and return its edits and the next state."""

    def truncate_edits(self, state: S, edits: Sequence[RowEdit]) -> Sequence[RowEdit]:
        """Return the part of a write's `edits` that the fault `partial` commits, or none if it cannot be cut."""

    def apply_edits(self, state: S, edits: Sequence[RowEdit]) -> S:
        """Return `state` with `edits` applied."""

    def rerun_plan(self) -> Iterator[tuple[RowEdit, RowEdit]]:
        """Run each write again without the cache, and pair each edit of the first run with that of the rerun."""

    def make_nondeterminism_error(self, cause: str, columns: Set[Column]) -> DomainError:
        """Return the error that reports `cause` for `columns`, and explains how to exclude them from grading."""
