"""Serialize the return value of a Python tool, identically in every process."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from pydantic_core import to_json

from actionproof.errors import ToolError

MAX_REPLY_CHARS = 10_000_000
SCALAR_TYPES = frozenset([int, float, str, bool, type(None)])


def serialize_return_value(value: object) -> str:
    """Return `value` as JSON text, with sets sorted and bytes in base64.

    Raises:
        ToolError: If the text is longer than `MAX_REPLY_CHARS`.
        ValueError: If JSON cannot represent `value`.
    """
    text = _encode_json(_normalize_collections(value)).decode()
    if len(text) > MAX_REPLY_CHARS:
        raise ToolError(f"the reply is over {MAX_REPLY_CHARS:,} characters")
    return text


def _encode_json(value: object) -> bytes:
    return to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_convert_unknown_type)


def _normalize_collections(value: object) -> object:
    """Sort sets, whose order depends on the hash seed, and consume iterators here, where a timeout can stop that."""
    if isinstance(value, dict):
        return {
            key: item if type(item) in SCALAR_TYPES else _normalize_collections(item) for key, item in value.items()
        }
    if isinstance(value, (list, tuple, Iterator)):
        return [item if type(item) in SCALAR_TYPES else _normalize_collections(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(_normalize_collections, value), key=_encode_json)
    return value


def _convert_unknown_type(value: object) -> object:
    if isinstance(value, Sequence) and hasattr(type(value), "keys"):  # a database driver's row
        return dict(value)
    if isinstance(value, Mapping):
        return _normalize_collections(dict(value))
    if isinstance(value, Iterable):
        return list(map(_normalize_collections, value))
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
