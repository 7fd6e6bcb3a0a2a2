"""Memoize tool calls. A tool is a function of the database state and its arguments, so each pair runs only once."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from actionproof.backends.protocol import Backend, Transition
from actionproof.backends.schema import Table
from actionproof.backends.state import CommittedEdits, RowEdit, StateDiff, apply_edits
from actionproof.scoring.volatile_values import VolatileValues
from actionproof.tools.executor import ToolExecutor, ToolRequest
from actionproof.tools.results import USER_REPLIED, ToolResult
from actionproof.tools.volatility import CallProbe

_MAX_TESTED_PREFIX_COUNT = 16


@dataclass(eq=False, slots=True)
class DatabaseState:
    """A database state. One `TransitionCache` interns equal states, so they compare and hash by identity.

    Attributes:
        diff: The rows that differ from the loaded database.
        transitions: The known transitions from this state, by `ToolRequest.cache_key`.
    """

    diff: StateDiff
    transitions: dict[str, StateTransition] = field(default_factory=dict)


class StateTransition(NamedTuple):
    """The result and the effects of a request without faults."""

    result: ToolResult
    edits: tuple[RowEdit, ...]
    next_state: DatabaseState


class TransitionCache:
    """The states and transitions of one task instance, shared by its episodes, its scorer and the searches.

    Threads can share it: entries are added with `setdefault`, so all threads get the same object.

    Args:
        executor: Runs a request that is not in the cache.
        backend: The store that `executor` uses.
        ignored_tables: The tables that are not graded.

    Attributes:
        volatile_values: The random values and clock readings in the cached transitions.
    """

    def __init__(self, executor: ToolExecutor, backend: Backend, ignored_tables: Set[Table] = frozenset()) -> None:
        self.executor = executor
        self.backend = backend
        self._ignored_tables = ignored_tables
        self.volatile_values = VolatileValues()
        self.initial_state = DatabaseState({})
        self._states: dict[frozenset[object], DatabaseState] = {frozenset(): self.initial_state}

    @property
    def state_count(self) -> int:
        """The number of interned states."""
        return len(self._states)

    def intern_state(self, diff: StateDiff) -> DatabaseState:
        """Return the one `DatabaseState` for `diff`."""
        key: frozenset[object] = frozenset(diff.items())
        return self._states.get(key) or self._states.setdefault(key, DatabaseState(diff))

    def apply_edits(self, state: DatabaseState, edits: Iterable[RowEdit]) -> DatabaseState:
        """Return the state that results from applying `edits` to `state`, without running a tool."""
        return self.intern_state(apply_edits(state.diff, edits))

    def has_effect(self, edits: Iterable[RowEdit]) -> bool:
        """Return whether `edits` change more than `VolatileValues.is_clock_refresh` allows."""
        return not all(map(self.volatile_values.is_clock_refresh, edits))

    def truncate_edits(self, state: DatabaseState, edits: Sequence[RowEdit]) -> tuple[RowEdit, ...]:
        """Return the part of a write's `edits` that the fault `partial` commits to `state`.

        It keeps a graded edit and omits one. It ends at the first commit that does so, and otherwise it is the shortest
        such prefix that violates no constraint. It is empty if the write cannot be cut.
        """
        graded_indices = [
            index
            for index, edit in enumerate(edits)
            if edit.table not in self._ignored_tables and not self.volatile_values.is_clock_refresh(edit)
        ]
        lengths = range(graded_indices[0] + 1, graded_indices[-1] + 1) if graded_indices else range(0)
        if isinstance(edits, CommittedEdits):
            for length in edits.commit_ends:
                if length in lengths:
                    return edits[:length]
        for length in lengths[:_MAX_TESTED_PREFIX_COUNT]:
            prefix = tuple(edits[:length])
            if prefix[-1].table.has_valid_edit_prefixes or self.backend.can_restore(apply_edits(state.diff, prefix)):
                return prefix
        return ()

    def run_request(self, state: DatabaseState, request: ToolRequest) -> StateTransition:
        """Return the transition of `request` from `state`. The edits of a read are discarded.

        Raises:
            DomainError: If the tool has a bug or exceeds a limit.
        """
        if (transition := state.transitions.get(request.cache_key)) is not None:
            return transition
        if request.kind == "world":  # a plan's `ask_user`
            return StateTransition(USER_REPLIED, (), state)
        result, edits, next_diff = self._call_tool(state.diff, request)
        if edits and request.tool.kind != "read":
            transition = StateTransition(result, edits, self.intern_state(next_diff))
        else:
            transition = StateTransition(result, (), state)
        return state.transitions.setdefault(request.cache_key, transition)

    def _call_tool(self, diff: StateDiff, request: ToolRequest) -> Transition[ToolResult]:
        """Run a request, and register its volatile values."""
        backend = self.backend
        start_time, random_call_count = time.time(), backend.random_call_count
        transition = self.executor.call_tool(diff, request)
        uses_store_randomness = backend.random_call_count != random_call_count
        can_draw_values = uses_store_randomness or not (backend.is_deterministic and request.tool.is_pure())
        if can_draw_values or (transition.edits and self.volatile_values):
            probe = CallProbe(self.volatile_values, request, transition, start_time)
            if can_draw_values:
                probe.register_drawn_values(self.executor, diff, uses_store_randomness)
            probe.register_columns()
        return transition
