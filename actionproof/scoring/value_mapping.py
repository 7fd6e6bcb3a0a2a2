"""Match a recorded episode with a fresh run of the same calls, in which volatile values were drawn again."""

import json
import re
from collections.abc import Sequence
from itertools import filterfalse, zip_longest
from typing import Any

from pydantic_core import to_json

from actionproof.records import RowChange
from actionproof.scoring.timestamps import SECONDS_PER_DAY, TIMESTAMP_PATTERN, parse_timestamp
from actionproof.scoring.volatile_values import VolatileValues, replace_values, split_tokens

_MAX_TIME_DRIFT_SECONDS = 6 * 3600  # a recorded episode can be much slower than its replay
_MAX_DATE_DRIFT_SECONDS = 1.5 * SECONDS_PER_DAY


class ValueMapping:
    """A mapping from recorded values to fresh ones, which grows with each match.

    Random values, and timestamps with fractions of a second, map one to one. All timestamps must have moved by about
    the same amount. Any other value must be equal.

    Args:
        volatile_values: The values that the fresh run drew.
    """

    def __init__(self, volatile_values: VolatileValues) -> None:
        self._volatile_values = volatile_values
        self._fresh_values: dict[Any, Any] = {}  # by recorded value, in order of insertion
        self._recorded_values: dict[Any, Any] = {}  # the inverse
        self._clock_pairs: list[tuple[Any, Any, float, float]] = []  # recorded, fresh, shift, and its tolerance

    def translate_value(self, recorded: Any) -> Any:
        """Return a JSON value with the fresh counterpart of each recorded key and time. A date can be a literal."""
        if not self._fresh_values and not self._clock_pairs:
            return recorded
        times = {old: new for old, new, _, tolerance in self._clock_pairs if tolerance == _MAX_TIME_DRIFT_SECONDS}
        return replace_values(recorded, times | self._fresh_values)

    def match_replies(self, recorded: str, fresh: str) -> bool:
        """As `match_values`, for the text of two replies."""
        try:
            return self.match_values(json.loads(recorded), json.loads(fresh))
        except ValueError:
            return recorded == fresh

    def match_records(self, recorded: object, fresh: object) -> bool:
        """As `match_values`, for two parts of an `Episode`."""
        return self.match_values(json.loads(to_json(recorded)), json.loads(to_json(fresh)))

    def match_changes(self, recorded: Sequence[RowChange], fresh: Sequence[RowChange]) -> bool:
        """As `match_records`, for the changes of a step. A clock refresh can be absent from either list."""
        if self.match_records(recorded, fresh):
            return True
        recorded, fresh = (list(filterfalse(self._is_clock_refresh, changes)) for changes in (recorded, fresh))
        return self.match_records(recorded, fresh)

    def match_values(self, recorded: Any, fresh: Any, name: str | None = None) -> bool:
        """Return whether two JSON values under the key `name` correspond. If they do not, the mapping is unchanged."""
        binding_count, clock_pair_count = len(self._fresh_values), len(self._clock_pairs)
        if self._match_structure(recorded, fresh, name):
            return True
        while len(self._fresh_values) > binding_count:
            del self._recorded_values[self._fresh_values.popitem()[1]]
        del self._clock_pairs[clock_pair_count:]
        return False

    def _is_clock_refresh(self, change: RowChange) -> bool:
        """As `VolatileValues.is_clock_refresh`, for a recorded change, whose timestamps are not registered."""
        if not change.before or not change.after or change.before.keys() != change.after.keys():
            return False
        columns = {table.columns[index] for table, index in self._volatile_values.columns if table.name == change.table}
        return all(
            name in columns and _differs_only_by_clock_ticks(change.before[name], value)
            for name, value in change.after.items()
            if change.before[name] != value
        )

    def _match_structure(self, recorded: Any, fresh: Any, name: str | None) -> bool:
        if type(recorded) is not type(fresh):
            return False
        if isinstance(fresh, dict):
            if recorded.keys() == fresh.keys():
                return all(self.match_values(recorded[key], fresh[key], key) for key in fresh)
            return self._match_lists([*map(list, recorded.items())], [*map(list, fresh.items())])
        if isinstance(fresh, list):
            return self._match_lists(recorded, fresh)
        if self._volatile_values.is_short_value(name, fresh):
            return True
        if self._volatile_values.is_registered(fresh):
            return self._bind_values(recorded, fresh)
        return self._match_text(recorded, fresh) if isinstance(fresh, str) else bool(recorded == fresh)

    def _match_lists(self, recorded: list[Any], fresh: list[Any]) -> bool:
        """Match in order, except that rows with a random value can be sorted by it, and so can be anywhere."""
        if len(recorded) != len(fresh):
            return False
        has_random_order = any(
            isinstance(item, dict | list) and self._volatile_values.list_random_values(item) for item in fresh
        ) or (len({type(item) for item in fresh}) == 1 and bool(self._volatile_values.list_random_values(fresh)))
        if not has_random_order:
            return all(map(self.match_values, recorded, fresh))
        unmatched = list(recorded)
        for fresh_item in fresh:
            index = next((index for index, item in enumerate(unmatched) if self.match_values(item, fresh_item)), None)
            if index is None:
                return False
            del unmatched[index]
        return True

    def _match_text(self, recorded: str, fresh: str) -> bool:
        parts = self._volatile_values.split_text(fresh)
        if len(parts) == 1:
            return recorded == fresh
        patterns = [re.escape(part) for part in parts]
        patterns[1::2] = [
            f"({TIMESTAMP_PATTERN})" if part in self._volatile_values.clock_labels else r"([^\s\"']+?)"
            for part in parts[1::2]
        ]
        match = re.fullmatch("".join(patterns), recorded)
        return match is not None and all(map(self._bind_values, match.groups(), parts[1::2]))

    def _bind_values(self, recorded: Any, fresh: Any) -> bool:
        if fresh not in self._volatile_values.origins:
            if recorded != fresh and not self._add_clock_pair(recorded, fresh):
                return False
            if not re.search(r"\.\d{6}", str(fresh)):  # two calls can read the same value from a coarser clock
                return True
        if recorded in self._fresh_values or fresh in self._recorded_values:
            return bool(self._fresh_values.get(recorded) == fresh)
        self._fresh_values[recorded], self._recorded_values[fresh] = fresh, recorded
        return True

    def _add_clock_pair(self, recorded: Any, fresh: Any) -> bool:
        recorded_time, fresh_time = parse_timestamp(str(recorded)), parse_timestamp(str(fresh))
        if recorded_time is None or fresh_time is None:
            return False
        shift = fresh_time - recorded_time
        tolerance = _MAX_TIME_DRIFT_SECONDS if fresh_time % SECONDS_PER_DAY else _MAX_DATE_DRIFT_SECONDS
        for _, _, other_shift, other_tolerance in self._clock_pairs:
            if abs(shift - other_shift) > max(tolerance, other_tolerance):
                return False
        if (recorded, fresh, shift, tolerance) not in self._clock_pairs:
            self._clock_pairs.append((recorded, fresh, shift, tolerance))
        return True


def _differs_only_by_clock_ticks(old_value: Any, new_value: Any) -> bool:
    """Return whether two cell values are equal except for timestamps that are at most one day apart."""
    for old_part, new_part in zip_longest(split_tokens(old_value), split_tokens(new_value), fillvalue=""):
        if old_part != new_part:
            old_time, new_time = parse_timestamp(old_part), parse_timestamp(new_part)
            if old_time is None or new_time is None or abs(new_time - old_time) > SECONDS_PER_DAY:
                return False
    return True
