"""Keep the values of ignored and secret-looking columns out of episode records."""

import re
from collections.abc import Sequence, Set

from actionproof.backends.schema import Column, Table
from actionproof.records import RowChange

MASKED = "[masked]"
MASKED_CHANGED = "[masked, changed]"

# The patterns match names in snake case. Long words also match without a separator, as in `passwordhash`.
_WORD_BOUNDARY = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SECRET_NAME = re.compile(
    r"""pass_?(word|wd|phrase|code|key|hash) | secret(?!ar) | credential | token(?!i[sz]) | (pw|pwd|pin)_?hash
    | (api|app|access|auth|client|encryption|hmac|licen[cs]e|master|priv|private|session|signing|ssh)_?key
    | (auth|backup|recovery|reset|security|verification)_?code | key_?(hash|digest) | card_?number
    | connection_?string | database_?url
    | (^|_)(pw|pwd|pass|pin|otp|totp|jwt|salt|cvv|cvc|ssn|dsn|cookies?|bearer|authorization)(_|$)""",
    re.VERBOSE,
)
_METADATA_NAME = re.compile(
    r"""_(at|count|date|type|length|limit|used|enabled|required)$ | ^(is|has)_
    | ^(input|output|prompt|completion|total|max|num)_tokens$""",
    re.VERBOSE,
)
_PAYLOAD_COLUMNS = ("key", "value", "hash", "digest", "code", "data")  # secret in a table such as `api_keys`


def is_secret_column(table_name: str, column_name: str) -> bool:
    """Return whether a column's name, in any letter case or naming style, suggests that it holds a secret."""
    name = _to_snake_case(column_name)
    if name in _PAYLOAD_COLUMNS:
        return bool(_SECRET_NAME.search(_to_snake_case(table_name)))
    return bool(_SECRET_NAME.search(name) or _SECRET_NAME.search(column_name.lower())) and not _is_metadata(name)


def find_masked_columns(tables: Sequence[Table], ignored: Set[Column]) -> dict[str, set[str]]:
    """Return, by table name, the names of ignored and secret-looking columns and of the foreign keys to them."""
    secret_columns = {
        (table, index)
        for table in tables
        for index, name in enumerate(table.columns)
        if is_secret_column(table.name, name)
    }
    return find_dependent_columns(tables, {*ignored, *secret_columns})


def find_dependent_columns(tables: Sequence[Table], columns: Set[Column]) -> dict[str, set[str]]:
    """Return, by table name, the names of `columns` and of all columns that refer to them, directly or not."""
    foreign_keys = [
        ((table, index), (reference.parent, parent_index))
        for table in tables
        for reference in table.references
        for index, parent_index in zip(reference.columns, reference.parent_columns, strict=False)
    ]
    found = set(columns)
    while children := {child for child, parent in foreign_keys if parent in found} - found:
        found |= children
    names: dict[str, set[str]] = {}
    for table, index in found:
        names.setdefault(table.name, set()).add(table.columns[index])
    return names


def mask_change(change: RowChange, column_names: Set[str]) -> None:
    """Mask `column_names` in `change`, in place. NULL and the fact of a change stay visible. Idempotent."""
    before, after = change.before or {}, change.after or {}
    for name in column_names:
        if after.get(name) is not None:
            after[name] = MASKED if before.get(name) in (None, after[name]) else MASKED_CHANGED
        if before.get(name) is not None:
            before[name] = MASKED


def _is_metadata(name: str) -> bool:
    """Return whether `name` describes a secret without holding it, as `password_changed_at` does."""
    return bool(_METADATA_NAME.search(name))


def _to_snake_case(name: str) -> str:
    return "_".join(filter(None, _WORD_BOUNDARY.split(name))).lower()
