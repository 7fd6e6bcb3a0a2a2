"""Find the values that a call drew from a random source or a clock, by running it again on the same state.

Both runs have the same arguments, so a value that comes from the arguments is never found. Each call is examined by
itself, so the result does not depend on other seeds or episodes.
"""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from actionproof.backends.protocol import Transition
from actionproof.backends.schema import Column
from actionproof.backends.state import RowEdit, StateDiff
from actionproof.scoring.timestamps import ClockReading, parse_timestamp
from actionproof.scoring.volatile import find_differing_columns, find_unstable_columns, identify_rows, pair_edits
from actionproof.scoring.volatile_values import (
    MIN_DISTINCTIVE_LENGTH,
    Origin,
    VolatileValues,
    iterate_scalars,
    split_tokens,
)
from actionproof.tools.executor import ToolExecutor, ToolRequest
from actionproof.tools.results import ToolResult

RERUN_COUNT = 24  # for a call that draws random numbers: all runs agree on a fair coin with probability 2 ** -24

_CLOCK_FUNCTIONS = frozenset({"now", "utcnow", "today", "time", "time_ns", "gmtime", "localtime"})
_RANDOM_FUNCTIONS = frozenset({"random", "getrandbits", "urandom"})
_SQL_RANDOM_CALL = re.compile(r"\brandom\s*\(", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\b\d\d:\d\d:\d\d\b")


class CallProbe:
    """Examines one call that has just run, and registers its volatile values.

    Args:
        volatile_values: The registry to add to.
        request: The call.
        transition: Its first run, which is the one that episodes use.
        start_time: The Unix time at which that run started.
    """

    def __init__(
        self,
        volatile_values: VolatileValues,
        request: ToolRequest,
        transition: Transition[ToolResult],
        start_time: float,
    ) -> None:
        self._start_time, self._end_time = start_time, time.time()
        self._values = volatile_values
        self._request = request
        self._result = transition.result
        self._edits = () if request.tool.kind == "read" else transition.edits
        self._is_write = bool(self._edits) or request.kind == "write"
        self._arguments = list(iterate_scalars(list(json.loads(request.arguments_json).values())))
        self._argument_tokens = {token for value in self._arguments for token in split_tokens(value)[1::2]}
        self._draw_count = 0
        self._reads_clock = False
        self._draws_random_numbers = any(edit.table.has_unseeded_randomness for edit in self._edits)

    def register_drawn_values(self, executor: ToolExecutor, diff: StateDiff, uses_store_randomness: bool) -> None:
        """Run the call again from the state `diff`, and register what differs or comes from a clock."""
        self._values.add_reformatted_times(self._result.text)
        if not self._is_write and not any(map(self._is_suspect, split_tokens(self._result.text)[1::2])):
            return
        previous_profiler = sys.getprofile()
        sys.setprofile(self._observe_call)
        try:
            reruns = [executor.call_tool(diff, self._request, salt=1)]
        finally:
            sys.setprofile(previous_profiler)
        if self._is_write:
            if uses_store_randomness or self._draws_random_numbers:
                reruns += [executor.call_tool(diff, self._request, salt) for salt in range(2, RERUN_COUNT + 1)]
            self._register_cells([rerun.edits for rerun in reruns])
            if uses_store_randomness:
                self._register_seeded_columns(executor.call_tool(diff, self._request).edits, reruns)
            rows = identify_rows(self._edits, self._values.columns)
            is_repeatable = all(identify_rows(rerun.edits, self._values.columns) == rows for rerun in reruns)
            if not is_repeatable and not uses_store_randomness:  # the store's draws are seeded, so they do repeat
                self._values.unrepeatable_requests.add(self._request.identity)
        self._register_tokens(self._result.text, [rerun.result.text for rerun in reruns], old_value=None)

    def register_columns(self) -> None:
        """Add each column that received a registered value, whether drawn or copied, other than as an argument."""
        for edit in self._edits:
            foreign_keys = {index for reference in edit.table.references for index in reference.columns}
            for column, _, value in _iterate_written_cells(edit):
                is_volatile = self._values.is_registered(value) or self._values.is_drawn_cell(column, value)
                if is_volatile and value not in self._arguments and column[1] not in foreign_keys:
                    self._values.columns.add(column)

    def _observe_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Note calls of clock and random functions, also in SQL. Two runs always show a UUID, so it needs no more."""
        if event == "c_call":
            self._reads_clock |= function.__name__ in _CLOCK_FUNCTIONS
            if function.__name__ in _RANDOM_FUNCTIONS and frame.f_globals.get("__name__") != "uuid":
                self._draws_random_numbers = True
        elif event == "call" and frame.f_code.co_qualname in ("Cursor.execute", "Cursor.executemany"):  # in psycopg
            self._draws_random_numbers |= bool(_SQL_RANDOM_CALL.search(str(frame.f_locals.get("query"))))

    def _is_suspect(self, token: str) -> bool:
        """Return whether a token in the reply to a read can be something other than loaded data."""
        if token in self._argument_tokens or self._values.is_registered(token):
            return False
        reading = self._parse_reading(token)
        return reading is None or reading.is_near_call

    def _register_cells(self, rerun_edits: Sequence[Sequence[RowEdit]]) -> None:
        edit_pairs = [
            (first, second)
            for edits in rerun_edits
            for first, second in pair_edits(self._edits, edits)
            if first.table is second.table and first.old_row == second.old_row
        ]
        differing_columns = find_differing_columns(edit_pairs, known_columns=frozenset())
        self._values.columns |= differing_columns
        for first, second in edit_pairs:
            for table, index in differing_columns & find_unstable_columns([(first, second)]):
                # Whether an earlier reading of a clock changes depends on a tick between the calls, not on chance.
                if not (first.old_row and self._values.has_clock_value(first.old_row[index])):
                    self._values.unstable_columns.add((table, index))

        other_rows: dict[RowEdit, list[Any]] = {edit: [] for edit in self._edits}
        for first, second in edit_pairs:
            if first in other_rows and second.new_row:
                other_rows[first].append(second.new_row)
        for edit, rows in other_rows.items():
            for column, old_value, value in _iterate_written_cells(edit):
                other_values = [row[column[1]] for row in rows] if column in differing_columns else []
                self._register_cell(column, old_value, value, other_values)

    def _register_seeded_columns(
        self, same_seed_edits: Sequence[RowEdit], reruns: Sequence[Transition[ToolResult]]
    ) -> None:
        """Add the columns that differ only in the `reruns`, in which the store has other seeds."""
        unseeded_columns = find_differing_columns(pair_edits(self._edits, same_seed_edits), frozenset())
        edit_pairs = [pair for rerun in reruns for pair in pair_edits(self._edits, rerun.edits)]
        self._values.seeded_columns |= find_differing_columns(edit_pairs, frozenset()) - unseeded_columns

    def _register_cell(self, column: Column, old_value: Any, value: Any, other_values: list[Any]) -> None:
        literals = split_tokens(value)[::2]
        differs_outside_tokens = any(split_tokens(other)[::2] != literals for other in other_values)
        if differs_outside_tokens or (len(literals) == 1 and self._is_formatted_time(value)):
            argument_texts = tuple(
                text
                for text in sorted({str(argument) for argument in self._arguments})
                if len(text) >= MIN_DISTINCTIVE_LENGTH
                and not self._values.is_registered(text)
                and all(text in str(run_value) for run_value in (value, *other_values))
            )
            self._values.add_random_cell(column, value, self._make_origin(), argument_texts)
            self._values.columns.add(column)
        else:
            self._register_tokens(value, other_values, old_value)

    def _register_tokens(self, value: Any, other_values: list[Any], old_value: Any) -> None:
        old_tokens = split_tokens(old_value)[1::2]
        other_runs = [split_tokens(other)[1::2] for other in other_values]
        for index, token in enumerate(split_tokens(value)[1::2]):
            if token in self._argument_tokens or token in old_tokens or self._values.is_registered(token):
                continue
            other_tokens = [tokens[index] for tokens in other_runs if index < len(tokens) and tokens[index] != token]
            reading = self._parse_reading(token)
            if reading and all(self._is_later_reading(reading, other) for other in other_tokens):
                if other_tokens or (self._reads_clock and self._is_write) or reading.is_near_call:
                    self._values.add_clock_value(token, reading)
            elif other_tokens:
                self._values.add_random_value(token, self._make_origin())
                if not isinstance(value, str):
                    self._values.add_random_value(value, self._values.origins[token])

    def _is_formatted_time(self, value: Any) -> bool:
        """Return whether `value` is the time of the call in a format other than ISO 8601, such as `4 Jan 2027`."""
        if not self._reads_clock or not isinstance(value, str) or value in self._arguments:
            return False
        return time.strftime("%Y") in re.findall(r"\b\d{4}\b", value) or bool(_TIME_OF_DAY.search(value))

    def _is_later_reading(self, reading: ClockReading, token: str) -> bool:
        """Return whether a rerun can have read `token` from the clock that gave `reading`."""
        timestamp = parse_timestamp(token)
        return timestamp is not None and reading.has_same_offset(ClockReading(timestamp, self._end_time, time.time()))

    def _parse_reading(self, token: str) -> ClockReading | None:
        timestamp = parse_timestamp(token)
        return None if timestamp is None else ClockReading(timestamp, self._start_time, self._end_time)

    def _make_origin(self) -> Origin:
        self._draw_count += 1
        return Origin(self._request.identity, self._draw_count - 1)


def _iterate_written_cells(edit: RowEdit) -> Iterator[tuple[Column, Any, Any]]:
    """Yield the column, the old value and the new value of each cell that `edit` sets to something other than NULL."""
    for index, value in enumerate(edit.new_row or ()):
        old_value = edit.old_row[index] if edit.old_row else None
        if value is not None and value != old_value:
            yield (edit.table, index), old_value, value
