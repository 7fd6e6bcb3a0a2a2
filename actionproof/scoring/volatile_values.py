"""The values that the calls of one task instance drew from a random source or from a clock.

Volatility belongs to a value, not to its column: the same column can hold a drawn value in one episode and an argument
in another. It can also belong to a part of a value, such as the UUID in a JSON document.
"""

import base64
import json
import re
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from actionproof.backends.schema import Column
from actionproof.backends.state import RowEdit
from actionproof.scoring.timestamps import TIMESTAMP_PATTERN, ClockReading, parse_timestamp

RANDOM_LABEL = "<random>"
CLOCK_LABEL = "<time>"
MIN_DISTINCTIVE_LENGTH = 4  # a shorter value occurs by chance, so it is recognized only under its column's name

_IDENTIFIER_PATTERN = (
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?<![0-9a-zA-Z])(?=\d*[a-fA-F]|\d{20})[0-9a-fA-F]{20,}"
)
_TOKEN = re.compile(f"({_IDENTIFIER_PATTERN}|{TIMESTAMP_PATTERN})")


class Origin(NamedTuple):
    """The draw that produced a random value: the `ToolRequest.identity` of the call, and the draw's index in it."""

    request_identity: str
    draw_index: int


def split_tokens(value: object) -> list[str]:
    """Split a scalar's text, so that each odd index holds a UUID, a long hexadecimal number or a timestamp."""
    if isinstance(value, str):
        return _TOKEN.split(value)
    if isinstance(value, int | float) and _TOKEN.fullmatch(str(value)):
        return ["", str(value), ""]
    return [str(value)]


def iterate_scalars(value: Any) -> Iterator[Any]:
    """Yield the scalars of a JSON value, including the keys of its objects."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from iterate_scalars(item)
    else:
        yield value


def replace_values(value: Any, replacements: Mapping[Any, Any]) -> Any:
    """Return a scalar or a JSON value with `replacements` applied, also inside text."""
    if isinstance(value, dict):
        return {replace_values(key, replacements): replace_values(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_values(item, replacements) for item in value]
    if value in replacements:
        return replacements[value]
    if isinstance(value, str):
        parts = _split_at_values(value, replacements)
        parts[1::2] = [replacements[part] for part in parts[1::2]]
        return "".join(parts)
    return value


class VolatileValues:
    """A registry that `tools/volatility.py` fills as calls run. It is falsy while it is empty.

    Attributes:
        columns: The columns to which a volatile value was written.
        unstable_columns: Those in which chance also decides whether the value changes or is NULL.
        seeded_columns: Those whose values come from the store's seeded source, as with SQLite's `random()`.
        origins: Each random value of at least `MIN_DISTINCTIVE_LENGTH` characters, with the draw that produced it.
        clock_labels: The text of each timestamp from a clock, with the first one that had the same offset.
        unrepeatable_requests: The identities of the requests that changed other rows when they ran again.
    """

    def __init__(self) -> None:
        self.columns: set[Column] = set()
        self.unstable_columns: set[Column] = set()
        self.seeded_columns: set[Column] = set()
        self.origins: dict[Any, Origin] = {}
        self.clock_labels: dict[str, str] = {}
        self.unrepeatable_requests: set[str] = set()
        self._cell_labels: dict[tuple[Column, Any], Hashable] = {}
        self._short_values: set[tuple[str, Any]] = set()  # each with the name of its column
        self._first_readings: list[tuple[str, ClockReading]] = []
        self._precise_readings: dict[float, ClockReading] = {}  # those with a fraction of a second, by timestamp
        self._masked_replies: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.columns or self.origins or self.clock_labels)

    def add_random_value(self, value: Any, origin: Origin) -> None:
        """Register a random token or cell value. Bytes are also registered as replies and records encode them."""
        self.origins.setdefault(value, origin)
        if isinstance(value, bytes):
            for encoded in (base64.urlsafe_b64encode(value), base64.b64encode(value)):
                self.origins.setdefault(encoded.decode(), origin)

    def add_random_cell(self, column: Column, value: Any, origin: Origin, argument_texts: tuple[str, ...]) -> None:
        """Register a cell that is random as a whole. The `argument_texts` that it contains are still compared."""
        table, index = column
        self._cell_labels[column, value] = (RANDOM_LABEL, argument_texts)
        if len(str(value)) >= MIN_DISTINCTIVE_LENGTH:
            self.add_random_value(value, origin)
        else:
            self._short_values.add((table.columns[index], value))

    def add_clock_value(self, text: str, reading: ClockReading) -> None:
        """Register a timestamp. It is graded as equal to those with the same offset from their calls."""
        with _CLOCK_LOCK:
            if text in self.clock_labels:
                return
            if reading.timestamp % 1:
                self._precise_readings.setdefault(reading.timestamp, reading)
            for first_text, first_reading in self._first_readings:
                if _is_number(first_text) == _is_number(text) and reading.has_same_offset(first_reading):
                    self.clock_labels[text] = first_text
                    return
            self._first_readings.append((text, reading))
            self.clock_labels[text] = text

    def add_reformatted_times(self, reply: str) -> None:
        """Register each timestamp in `reply` that is a registered one in another format."""
        for token in split_tokens(reply)[1::2] if self._precise_readings else ():
            if reading := self._precise_readings.get(parse_timestamp(token) or 0):
                self.add_clock_value(token, reading)

    def get_label(self, column: Column, value: Any) -> Any:
        """Return what is graded in place of a cell's `value`, which is `value` itself if no part of it is volatile."""
        if (column, value) in self._cell_labels:
            return self._cell_labels[column, value]
        parts = split_tokens(value)
        labels = [
            RANDOM_LABEL if token in self.origins else self.clock_labels.get(token, token) for token in parts[1::2]
        ]
        if labels == parts[1::2]:
            return value
        parts[1::2] = labels
        text = "".join(parts)
        return text if isinstance(value, str) or text == RANDOM_LABEL else json.loads(text)

    def is_drawn_cell(self, column: Column, value: Any) -> bool:
        """Return whether a cell's `value`, or a token in it, is registered."""
        return (column, value) in self._cell_labels or any(map(self.is_registered, split_tokens(value)[1::2]))

    def is_entirely_random(self, column: Column, value: Any) -> bool:
        """Return whether a cell's `value` is random and has no part that is compared."""
        return self.get_label(column, value) in (RANDOM_LABEL, (RANDOM_LABEL, ()))

    def has_clock_value(self, value: Any) -> bool:
        """Return whether a cell's `value` is or contains a timestamp from a clock."""
        return any(token in self.clock_labels for token in split_tokens(value)[1::2])

    def is_clock_refresh(self, edit: RowEdit) -> bool:
        """Return whether `edit` only replaces timestamps from a clock with other readings of the same clock.

        Such an edit exists only if the clock ticked between two calls, so no fault or grade may depend on it.
        """
        if not self.clock_labels or not edit.old_row or not edit.new_row:
            return False
        value_pairs = zip(edit.old_row, edit.new_row, strict=True)
        return all(old == new or self._label_clocks(old) == self._label_clocks(new) for old, new in value_pairs)

    def is_registered(self, value: Any) -> bool:
        """Return whether a scalar, as a whole, is a distinctive random value or a timestamp from a clock."""
        return value in self.origins or str(value) in self.clock_labels

    def is_short_value(self, name: str | None, value: Any) -> bool:
        """Return whether a scalar under the key `name` is a random value that is not distinctive."""
        return (name, value) in self._short_values

    def split_text(self, text: str) -> list[str]:
        """Split `text`, so that each odd index holds a registered value."""
        return _split_at_values(text, [*self.origins, *self.clock_labels])

    def list_random_values(self, value: Any) -> list[Any]:
        """Return the random values in a scalar or a JSON value, in order."""
        values = []
        for scalar in iterate_scalars(value):
            if scalar in self.origins:
                values.append(scalar)
            elif isinstance(scalar, str):
                values += _split_at_values(scalar, list(self.origins))[1::2]
        return values

    def find_drawn_values(self, request_identity: str, edits: Iterable[RowEdit]) -> dict[int, Any]:
        """Return, by draw index, the random values that a call with `request_identity` drew and wrote in `edits`."""
        drawn_values = {}
        for edit in edits:
            old_values = self.list_random_values(list(edit.old_row or ()))
            for value in self.list_random_values(list(edit.new_row or ())):
                origin = self.origins[value]
                if origin.request_identity == request_identity and value not in old_values:
                    drawn_values[origin.draw_index] = value
        return drawn_values

    def mask_reply(self, reply: str) -> str:
        """Return a form of a reply's JSON text that is equal for replies that differ only in volatile values."""
        if not self:
            return reply
        if reply not in self._masked_replies:
            content = json.loads(reply)
            masked_content = self._mask_value(content)
            # A reply without volatile values keeps its text, so it has the same form while the registry is empty.
            self._masked_replies[reply] = reply if masked_content == content else json.dumps(masked_content)
        return self._masked_replies[reply]

    def _label_clocks(self, value: Any) -> Any:
        if not self.has_clock_value(value):
            return value
        return [self.clock_labels.get(part, part) for part in split_tokens(value)]

    def _mask_value(self, value: Any, name: str | None = None) -> Any:
        if isinstance(value, dict):
            if self.list_random_values(list(value)):
                return self._mask_value([list(pair) for pair in value.items()])
            return {key: self._mask_value(item, key) for key, item in value.items()}
        if isinstance(value, list):
            items = [self._mask_value(item) for item in value]
            # Rows that are sorted by a random key have a random order.
            return sorted(items, key=repr) if RANDOM_LABEL in repr(items) else items
        if value in self.origins or self.is_short_value(name, value):
            return RANDOM_LABEL
        if not isinstance(value, str):
            return CLOCK_LABEL if self.is_registered(value) else value
        parts = self.split_text(value)
        parts[1::2] = [RANDOM_LABEL if part in self.origins else CLOCK_LABEL for part in parts[1::2]]
        return "".join(parts)


_CLOCK_LOCK = threading.Lock()


def _is_number(text: str) -> bool:
    return text.replace(".", "").isdigit()


def _split_at_values(text: str, values: Iterable[Any]) -> list[str]:
    """Split `text` at each of `values` that is text and occurs in it, the longest first, and keep those parts."""
    present_values = [value for value in values if isinstance(value, str) and value in text]
    if not present_values:
        return [text]
    return re.split(f"({'|'.join(map(re.escape, sorted(present_values, key=len, reverse=True)))})", text)
