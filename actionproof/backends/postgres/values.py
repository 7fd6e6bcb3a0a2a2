"""Convert between PostgreSQL's text form of a row and hashable Python values, without loss.

Integers, booleans, floats, numerics and bytea become Python values. Every other type stays in its text form.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Self

from actionproof.backends.schema import Row

type Decoder = Callable[[str], Any]

# Scoring rounds floats to these limits, so a numeric with more digits stays text, and is compared exactly.
_MAX_SIGNIFICANT_DIGITS = 14
_MAX_FRACTION_DIGITS = 9
_FIELD = re.compile(r'[(,](?:"((?:[^"]++|"")*+)"|([^,)]*))')


class Numeric(float):
    """A `numeric` that keeps its digits, so that 1.50 is restored as 1.50. Scoring treats it as the float 1.5."""

    text: str

    def __new__(cls, value: object) -> Self:
        numeric = super().__new__(cls, str(value))
        numeric.text = value.text if isinstance(value, Numeric) else str(value)
        return numeric

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Numeric) else float.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def get_decoder(type_name: str) -> Decoder:
    """Return the function that converts the text of a value, for a `pg_type.typname`."""
    return _DECODERS.get(type_name, str)


def split_record(text: str) -> list[str | None]:
    """Return the text of each field of a record such as `(1,"a b",)`, with None for NULL."""
    return [
        match[2] or None if match[1] is None else match[1].replace('""', '"').replace("\\\\", "\\")
        for match in _FIELD.finditer(text)
    ]


def format_record(row: Row) -> str:
    """Return `row` as the text of a record."""
    return f"({','.join(map(_format_field, row))})"


def _format_field(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        value = f"\\x{value.hex()}"
    text = value.text if isinstance(value, Numeric) else str(value)
    return '"' + text.replace("\\", "\\\\").replace('"', '""') + '"'


def _decode_float(text: str) -> float | str:
    value = float(text)
    return text if math.isnan(value) else value  # NaN would differ from itself


def _decode_numeric(text: str) -> int | Numeric | str:
    if not Decimal(text).is_finite():
        return text
    integer_part, point, fraction = text.partition(".")
    if not point:
        return int(Decimal(text))
    fraction = fraction.rstrip("0")
    digit_count = len((integer_part + fraction).lstrip("-0"))
    return Numeric(text) if digit_count <= _MAX_SIGNIFICANT_DIGITS and len(fraction) <= _MAX_FRACTION_DIGITS else text


_DECODERS: dict[str, Decoder] = {
    "int2": int,
    "int4": int,
    "int8": int,
    "bool": lambda text: text == "t",
    "float4": _decode_float,
    "float8": _decode_float,
    "numeric": _decode_numeric,
    "bytea": lambda text: bytes.fromhex(text.removeprefix("\\x")),
}
