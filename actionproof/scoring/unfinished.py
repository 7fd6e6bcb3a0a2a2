"""Search for an unfinished plan that contains a set of changes, which makes their grade `short`.

In an unfinished plan each write is complete, skipped, or truncated as by `partial`. There are up to 3 ** n of them,
and finding one is as hard as subset sum when every write adds to the same cell. So this is a beam search over the
writes, which runs at most `n * MAX_BEAM_WIDTH` calls. It is exhaustive up to `MAX_EXHAUSTIVE_WRITES` writes. Every
candidate comes from real calls, so the search never grades damage as `short`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cached_property

from actionproof.backends.schema import Table
from actionproof.backends.state import RowEdit, RowKey, StateDiff
from actionproof.scoring.scorer import PlanRunner, State
from actionproof.scoring.signatures import Location, Signature, SignatureBuilder
from actionproof.scoring.verdict import CanonicalDiff, Delta, flatten_changes

MAX_EXHAUSTIVE_WRITES = 4
MIN_BEAM_WIDTH = 3 ** (MAX_EXHAUSTIVE_WRITES - 1)
MAX_BEAM_WIDTH = 256  # reached only by candidates that are equally near to the changes


class UnfinishedPlanSearch[S: State]:
    """The unfinished states of one plan.

    Args:
        plan: Runs the plan's writes.
        signatures: Computes the signature of a change.
        get_canonical_diff: Returns the graded changes of a state.
    """

    def __init__(
        self, plan: PlanRunner[S], signatures: SignatureBuilder, get_canonical_diff: Callable[[S], CanonicalDiff]
    ) -> None:
        self._plan = plan
        self._signatures = signatures
        self._get_canonical_diff = get_canonical_diff
        self._signature_counts: dict[S, Counter[Signature]] = {}

    def iterate_candidates(self, state: S) -> Iterator[S]:
        """Yield unfinished states that have the signature of every change of `state`."""
        plan = self._plan
        write_count = len(plan.write_requests)
        target = self._count_signatures(state)
        if write_count > MAX_EXHAUSTIVE_WRITES and self._effects.has_too_many_inserts(target):
            return
        beam = {plan.plan_states[0]: 0}  # each state, with its number of skipped or truncated writes
        for write_index in range(write_count):
            if write_count > MAX_EXHAUSTIVE_WRITES:
                beam = self._prune_beam(beam, target, write_index)
            next_beam = self._expand_beam(beam, write_index)
            for candidate in next_beam:
                if candidate not in beam and target <= self._count_signatures(candidate):
                    yield candidate
            beam = next_beam

    def _expand_beam(self, beam: dict[S, int], write_index: int) -> dict[S, int]:
        next_beam: dict[S, int] = {}
        for state, fault_count in beam.items():
            edits, complete_state = self._plan.run_plan_write(state, write_index)
            partial_edits = self._plan.truncate_edits(state, edits)
            truncated_state = self._plan.apply_edits(state, partial_edits) if partial_edits else complete_state
            successors = ((complete_state, fault_count), (truncated_state, fault_count + 1), (state, fault_count + 1))
            for successor, count in successors:
                next_beam[successor] = min(count, next_beam.get(successor, count))
        return next_beam

    def _prune_beam(self, beam: dict[S, int], target: Counter[Signature], write_index: int) -> dict[S, int]:
        """Drop the states from which the remaining writes cannot reach `target`, and keep the nearest of the rest."""
        if not beam:
            return beam
        effects = self._effects
        required = effects.subtract_reachable(target, write_index)
        distances = {
            state: effects.compute_distance(counts, target)
            for state in beam
            if required <= (counts := self._count_signatures(state))
        }
        ranked_states = sorted(distances, key=lambda state: (distances[state], beam[state]))
        tie_count = sum(distance == distances[ranked_states[0]] for distance in distances.values())
        width = min(max(tie_count, MIN_BEAM_WIDTH), MAX_BEAM_WIDTH)
        return {state: beam[state] for state in ranked_states[:width]}

    def _count_signatures(self, state: S) -> Counter[Signature]:
        if state not in self._signature_counts:
            deltas = flatten_changes(self._get_canonical_diff(state))
            self._signature_counts[state] = Counter([self._signatures.compute_signature(*delta) for delta in deltas])
        return self._signature_counts[state]

    @cached_property
    def _effects(self) -> "_WriteEffects[S]":
        return _WriteEffects(self._plan, self._signatures)


class _WriteEffects[S: State]:
    """What each write of a plan can produce, estimated by running it both within the plan and on the loaded database.

    Where the two runs agree, and no other write edits the same row, the write can produce only those signatures.
    """

    def __init__(self, plan: PlanRunner[S], signatures: SignatureBuilder) -> None:
        self._signatures = signatures
        self._producers: defaultdict[Signature, list[int]] = defaultdict(list)  # the indices of the writes
        self._last_variable_write: dict[Location | Table, int] = {}  # the last write that can produce any value there
        self._revised_locations: set[Location] = set()  # where a write edits a row that an earlier one edited
        self._max_insert_counts: defaultdict[Table, float] = defaultdict(float)

        initial_state = state = plan.plan_states[0]
        edited_keys: set[RowKey] = set()
        has_undone_change = False  # if so, the two runs can agree although the write depends on the undone change
        for write_index in range(len(plan.write_requests)):
            edits, next_state = plan.run_plan_write(state, write_index)
            deltas = _list_net_deltas(state.diff, edits)
            isolated_deltas = _list_net_deltas({}, plan.run_plan_write(initial_state, write_index)[0])
            self._add_write(write_index, deltas, isolated_deltas)
            for edit, (table, loaded_row, _) in zip(edits, deltas, strict=True):
                if has_undone_change:
                    self._last_variable_write[table] = write_index
                    self._max_insert_counts[table] = math.inf
                if edit.row_key in edited_keys:
                    self._revised_locations.add((table, loaded_row))
                    self._last_variable_write[table, loaded_row] = write_index
            has_undone_change |= any(_is_undo(edit, state.diff) for edit in edits)
            edited_keys.update(edit.row_key for edit in edits)
            state = next_state

    def has_too_many_inserts(self, target: Counter[Signature]) -> bool:
        """Return whether `target` inserts more rows into a table than all the writes can."""
        insert_counts = _count_inserts(target.elements())
        return any(count > self._max_insert_counts[table] for table, count in insert_counts.items())

    def subtract_reachable(self, target: Counter[Signature], write_index: int) -> Counter[Signature]:
        """Return the part of `target` that the writes from `write_index` onwards cannot produce."""
        remainder: Counter[Signature] = Counter()
        for signature, count in target.items():
            table, loaded_row = signature.location
            if any(self._last_variable_write.get(scope, -1) >= write_index for scope in (table, signature.location)):
                continue
            if loaded_row and signature == self._signatures.compute_signature(table, loaded_row, loaded_row):
                continue  # only omitted columns changed, which a delete and an insert can also cause
            remainder[signature] = count - sum(index >= write_index for index in self._producers.get(signature, ()))
        return +remainder

    def compute_distance(self, counts: Counter[Signature], target: Counter[Signature]) -> int:
        """Return the number of signatures that differ, outside the rows that the plan edits more than once."""
        difference = (counts - target) + (target - counts)
        return sum(count for key, count in difference.items() if key.location not in self._revised_locations)

    def _add_write(self, write_index: int, deltas: Iterable[Delta], isolated_deltas: Iterable[Delta]) -> None:
        planned = [self._signatures.compute_signature(*delta) for delta in deltas]
        isolated = [self._signatures.compute_signature(*delta) for delta in isolated_deltas]
        for signature in planned:
            self._producers[signature].append(write_index)
        planned_inserts, isolated_inserts = _count_inserts(planned), _count_inserts(isolated)
        for table in planned_inserts | isolated_inserts:
            is_constant = planned_inserts[table] == isolated_inserts[table]
            self._max_insert_counts[table] += planned_inserts[table] if is_constant else math.inf
        if planned == isolated:
            return
        shared_locations = _collect_locations(planned) & _collect_locations(isolated)
        planned_counts, isolated_counts = Counter(planned), Counter(isolated)
        for location, _ in (planned_counts - isolated_counts) + (isolated_counts - planned_counts):
            table, _ = location
            self._last_variable_write[location if location in shared_locations else table] = write_index


def _count_inserts(signatures: Iterable[Signature]) -> Counter[Table]:
    return Counter([table for (table, loaded_row), _ in signatures if loaded_row is None])


def _collect_locations(signatures: Iterable[Signature]) -> Set[Location]:
    return {signature.location for signature in signatures}


def _list_net_deltas(diff: StateDiff, edits: Sequence[RowEdit]) -> list[Delta]:
    """Return, for each of `edits` applied to the state `diff`, its table, the row as loaded and the new row."""
    loaded_rows = {edit.row_key: edit.old_row for edit in reversed(edits)}
    deltas: list[Delta] = []
    for edit in edits:
        loaded_row = diff[edit.row_key].loaded_row if edit.row_key in diff else loaded_rows[edit.row_key]
        deltas.append((edit.table, loaded_row, edit.new_row))
    return deltas


def _is_undo(edit: RowEdit, diff: StateDiff) -> bool:
    """Return whether `edit` reverts an insert, a delete or a column's change in the state `diff`."""
    if edit.row_key not in diff:
        return False
    loaded_row = diff[edit.row_key].loaded_row
    if edit.old_row is None or edit.new_row is None:
        return (edit.new_row is None) == (loaded_row is None)
    columns = zip(loaded_row or (), edit.old_row, edit.new_row, strict=False)
    return any(loaded == new != old for loaded, old, new in columns)
