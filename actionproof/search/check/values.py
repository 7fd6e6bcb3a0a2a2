"""Find values in text, in JSON documents and in rows."""

import re
from collections.abc import Iterator, Sequence

from actionproof.backends.schema import Row, Table
from actionproof.scoring.volatile import find_changed_indices

type Scalar = str | int | float

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")


def is_value_in_text(value: object, text: str) -> bool:
    """Return whether `text` has `value`: a string as whole words in any case, or a number with any sign or format."""
    if isinstance(value, str):
        return re.search(rf"(?<![a-z0-9]){re.escape(value.casefold())}(?![a-z0-9])", text.casefold()) is not None
    if isinstance(value, int | float):
        literals = _NUMBER.findall(text) + _NUMBER.findall(_THOUSANDS_SEPARATOR.sub("", text))
        return str(abs(value)) in literals or abs(value) in map(float, literals)
    return False


def iterate_scalars(document: object) -> Iterator[Scalar]:
    """Yield the numbers and non-empty strings of a decoded JSON document, without its keys."""
    if isinstance(document, dict | list):
        for item in document.values() if isinstance(document, dict) else document:
            yield from iterate_scalars(item)
    elif isinstance(document, str | int | float) and not isinstance(document, bool) and document != "":
        yield document


def list_changed_indices(table: Table, old_row: Row | None, new_row: Row | None) -> Sequence[int]:
    """Return the indices of the columns that an update changes, all for an insert, and none for a delete."""
    if new_row is None:
        return ()
    return find_changed_indices(table, old_row, new_row) if old_row else range(len(new_row))


def format_column(table: Table, index: int) -> str:
    """Return the name `table.column`."""
    return f"{table.name}.{table.columns[index]}"
