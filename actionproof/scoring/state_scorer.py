"""Grade a database state against the state that a task's reference plan produces."""

import weakref
from collections.abc import Sequence, Set
from functools import cached_property

from actionproof.backends.schema import Column, Table
from actionproof.backends.state import StateDiff
from actionproof.records import ClaimStatus, Grade, Outcome
from actionproof.scoring.accepted import AcceptedValues, substitute_accepted_values
from actionproof.scoring.canonicalize import canonicalize_diff
from actionproof.scoring.scorer import PlanRunner, State
from actionproof.scoring.signatures import SignatureBuilder
from actionproof.scoring.unfinished import UnfinishedPlanSearch
from actionproof.scoring.verdict import (
    CanonicalDiff,
    Comparison,
    classify_outcome,
    compare_diffs,
    flatten_changes,
    select_nearest_comparison,
    subtract_diff,
)
from actionproof.scoring.volatile import VolatileColumns, find_differing_columns, find_unconstrained_columns
from actionproof.scoring.volatile_values import VolatileValues

MAX_PLAN_WRITES = 50
_NO_VOLATILE_COLUMNS = VolatileColumns()


class StateScorer[S: State]:
    """The `Scorer` that derives the goal from a plan.

    Args:
        plan: Runs the task's plan.
        ignored_columns: The columns in `ignore=`, including those of `ignored_tables`.
        ignored_tables: The tables that are not graded.
        volatile_values: The values that the plan, and later the episodes, drew from a random source or a clock.
        accepted_values: The values that are as correct as the plan's own, in the cells that the plan writes.
        alternatives: The scorers of the other correct plans. A state gets its best grade under any of them.

    Attributes:
        goal: The plan's changes. Empty if it changes nothing that is graded.
        volatile_columns: The columns whose values are not compared.
    """

    def __init__(
        self,
        plan: PlanRunner[S],
        ignored_columns: Set[Column],
        ignored_tables: Set[Table],
        volatile_values: VolatileValues,
        *,
        accepted_values: AcceptedValues,
        alternatives: Sequence["StateScorer[S]"],
    ) -> None:
        self._plan = plan
        self._accepted_values = accepted_values
        self._alternatives = alternatives
        self._ignored_tables = ignored_tables
        self._ranks_duplicates = False

        final_state = plan.plan_states[-1]
        self.volatile_columns = _NO_VOLATILE_COLUMNS
        if ignored_columns or volatile_values.columns:
            detected = volatile_values.columns.difference(ignored_columns)
            unstable = volatile_values.unstable_columns & detected
            unconstrained = find_unconstrained_columns(final_state.diff, volatile_values) & detected
            self.volatile_columns = VolatileColumns(ignored_columns, volatile_values, detected, unstable, unconstrained)
        if ignored_columns:
            planned_changes = flatten_changes(self._canonicalize_diff(final_state.diff))
            self.volatile_columns = self.volatile_columns.with_planned_rows(planned_changes)

        self.goal = self._canonicalize_diff(final_state.diff)
        if self.goal and max(map(len, self.goal.values())) > 1:
            self._ranks_duplicates = True
            self.goal = self._canonicalize_diff(final_state.diff)
        self._canonical_diffs = {final_state: self.goal}
        self._comparisons = {final_state: Comparison("goal", [], [], [], self.goal)}

    def get_canonical_diff(self, state: S) -> CanonicalDiff:
        """See `Scorer.get_canonical_diff`."""
        if state not in self._canonical_diffs:
            self._canonical_diffs[state] = self._canonicalize_diff(state.diff)
        return self._canonical_diffs[state]

    def compare_to_goal(self, state: S) -> Comparison:
        """See `Scorer.compare_to_goal`.

        Raises:
            DomainError: `state` differs from the goal, and so does a second run of the plan.
        """
        if state not in self._comparisons:
            comparison = self._compare_to_own_goal(state)
            if self._alternatives and comparison.grade != "goal":
                others = [scorer.compare_to_goal(state) for scorer in self._alternatives]
                comparison = select_nearest_comparison([comparison, *others])
            self._comparisons[state] = comparison
        return self._comparisons[state]

    def classify_outcome(self, grade: Grade, status: ClaimStatus | None) -> Outcome:
        """See `Scorer.classify_outcome`."""
        return classify_outcome(grade, status)

    def require_deterministic_plan(self) -> None:
        """Raise `DomainError` if a second run of the plan writes different values to a column that is graded."""
        if columns := find_differing_columns(self._plan.rerun_plan(), self.volatile_columns.columns):
            raise self._plan.make_nondeterminism_error("two fault-free runs of its plan differ in", columns)
        for scorer in self._alternatives:
            scorer.require_deterministic_plan()

    def _compare_to_own_goal(self, state: S) -> Comparison:
        changes = self._canonicalize_against(state, self._plan.plan_states[-1])
        comparison = compare_diffs(changes, self.goal, lambda: self._is_unfinished(state))
        if comparison.missing and len(flatten_changes(changes)) == len(flatten_changes(self.goal)):
            self.require_deterministic_plan()  # the state may be correct, if a tool has state outside the database
        return comparison

    def _canonicalize_against(self, state: S, reference: S) -> CanonicalDiff:
        """Return the changes of `state`, keyed as if it had the values of `reference` in place of accepted ones."""
        if not self._accepted_values:
            return self.get_canonical_diff(state)
        diff = state.diff
        rows = substitute_accepted_values(
            diff, reference.diff, self._accepted_values, self.volatile_columns, self._signatures
        )
        substituted_diff = diff | {row_key: diff[row_key]._replace(current_row=row) for row_key, row in rows.items()}
        # Substituted rows can be equal although the actual rows differ, so they are looked up by identity.
        actual_rows = {id(row): diff[row_key].current_row for row_key, row in rows.items()}
        return {
            change: [(table, old_row, actual_rows.get(id(new_row), new_row)) for table, old_row, new_row in deltas]
            for change, deltas in self._canonicalize_diff(substituted_diff).items()
        }

    def _canonicalize_diff(self, diff: StateDiff) -> CanonicalDiff:
        changes = canonicalize_diff(diff, self.volatile_columns, self._ranks_duplicates)
        if not self._ignored_tables:
            return changes
        return {change: deltas for change, deltas in changes.items() if deltas[0][0] not in self._ignored_tables}

    def _is_unfinished(self, state: S) -> bool:
        """Return whether an unfinished plan contains the changes of `state`."""
        return any(
            not subtract_diff(self._canonicalize_against(state, candidate), self.get_canonical_diff(candidate))
            for candidate in self._unfinished_search.iterate_candidates(state)
        )

    @cached_property
    def _signatures(self) -> SignatureBuilder:
        final_diff = self._plan.plan_states[-1].diff
        tables_with_inserts = {table for (table, _), row_diff in final_diff.items() if row_diff.key_origin}
        return SignatureBuilder({*self.volatile_columns.columns, *self._accepted_values}, tables_with_inserts)

    @cached_property
    def _unfinished_search(self) -> UnfinishedPlanSearch[S]:
        scorer = weakref.proxy(self)  # collecting a reference cycle for each seed is slow
        return UnfinishedPlanSearch(self._plan, self._signatures, lambda state: scorer.get_canonical_diff(state))
