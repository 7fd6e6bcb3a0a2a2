"""Recognize dates and times in stored values, and compare them relative to the time at which they were written."""

import re
import time
from datetime import UTC, datetime
from typing import NamedTuple

SECONDS_PER_DAY = 86_400
# ISO 8601 in its extended and basic forms, Unix time in seconds, milliseconds, microseconds or nanoseconds, and the
# numbers in Python's `repr` of a date or a datetime, which some servers reply with.
TIMESTAMP_PATTERN = (
    r"(?<!\d)(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
    r"|20\d{6}(?:T\d{6}Z?)?|[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?"
    r"|datetime\.date(?:time)?\(\d{4}(?:, \d{1,6}){2,6})(?!\d)"
)
_TIMESTAMP = re.compile(TIMESTAMP_PATTERN)
_UNIX_TIME = re.compile(r"(\d{10})(\d*)(\.\d+)?")
_TRUNCATION_SECONDS = (60, 3600, SECONDS_PER_DAY)
_MAX_TRANSACTION_SECONDS = 3600


def parse_timestamp(text: str) -> float | None:
    """Return `text` as Unix time, or None if it is not a timestamp. A time without a zone is read as UTC."""
    if not _TIMESTAMP.fullmatch(text):
        return None
    if match := _UNIX_TIME.fullmatch(text):
        return float(text) / float(10 ** len(match[2]))
    try:
        if text.startswith("datetime"):
            parsed = datetime(*map(int, re.findall(r"\d+", text)))  # type: ignore[arg-type]
        else:
            parsed = datetime.fromisoformat(text)
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


class ClockReading(NamedTuple):
    """A timestamp that a call wrote, and the Unix times at which that call started and ended."""

    timestamp: float
    start_time: float
    end_time: float

    @property
    def is_near_call(self) -> bool:
        """Whether the timestamp can be the date or the time of its call, in any time zone."""
        return abs(self.timestamp - self.start_time) < 2 * SECONDS_PER_DAY

    def has_same_offset(self, other: "ClockReading") -> bool:
        """Return whether both timestamps are equally far from their calls, as two results of `now() + 30 days` are."""
        tolerance = 1 + (self.end_time - self.start_time) + (other.end_time - other.start_time)
        if abs(self._get_offset() - other._get_offset()) <= tolerance:
            return True
        return any(
            self._list_unit_offsets(unit_seconds, zone_seconds) & other._list_unit_offsets(unit_seconds, zone_seconds)
            for unit_seconds in _TRUNCATION_SECONDS
            for zone_seconds in (0, time.localtime().tm_gmtoff)
        )

    def _get_offset(self) -> float:
        offset = self.timestamp - self.start_time
        # In SQL, `now()` can be the start of a transaction that spans many calls.
        return 0.0 if self.timestamp % 1 and -_MAX_TRANSACTION_SECONDS < offset < 0 else offset

    def _list_unit_offsets(self, unit_seconds: int, zone_seconds: int) -> set[float]:
        """Return the offset in whole units, such as days, if the timestamp is truncated to that unit."""
        if self.timestamp % unit_seconds:
            return set()
        call_times = (self.start_time + zone_seconds, self.end_time + zone_seconds)
        return {self.timestamp // unit_seconds - call_time // unit_seconds for call_time in call_times}
