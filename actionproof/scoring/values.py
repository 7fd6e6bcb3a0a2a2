"""Normalize stored values, so that two values with the same content compare equal."""

import json
from typing import Any

from actionproof.backends.schema import Row, Table

_JSON_FIRST_CHARACTERS = frozenset("{[ \t\n\r")


def normalize_row(table: Table, row: Row) -> Row:
    """Return `row` of `table` with floats rounded, and with JSON objects and arrays in canonical form."""
    for value in row:  # most rows need no change, and this test makes no function calls
        value_type = type(value)
        if value_type is str:
            if value[:1] in _JSON_FIRST_CHARACTERS:
                break
        elif value_type is not int and value is not None:
            break
    else:
        return row
    return tuple([_normalize_value(table, value) for value in row])


def _normalize_value(table: Table, value: object) -> object:
    if isinstance(value, float):
        return _round_float(value)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return _canonicalize_json(value)
    if isinstance(value, bytes) and (text := table.decode_binary_json(value)):
        return _canonicalize_json(text).encode()
    return value


def _round_float(value: float) -> float:
    """Remove the rounding error that depends on the order of additions, and convert 25.0 to 25."""
    if not value.is_integer():
        value = float(f"{round(value, 9):.14g}")
    return int(value) if value.is_integer() else value


def _canonicalize_json(text: str) -> str:
    """Serialize `text` with sorted keys and no whitespace. Invalid JSON is returned unchanged."""
    try:
        content = json.loads(text, parse_float=_parse_float, object_pairs_hook=_build_object)
        return json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    except (ValueError, RecursionError):
        return text


def _parse_float(literal: str) -> float:
    return _round_float(float(literal))


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        raise ValueError("duplicate key")  # ambiguous: SQLite reads the first value, and Python reads the last
    return content
