"""Validate `Task.accepted_values`, and convert it to the form that the scorer uses."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from actionproof.backends.schema import Column, Table
from actionproof.backends.state import StateDiff
from actionproof.errors import USER_CODE_EXCEPTIONS, DomainError, format_exception_with_location
from actionproof.scoring.accepted import AcceptedValues
from actionproof.scoring.values import normalize_row
from actionproof.scoring.volatile import find_changed_indices

type ErrorFactory = Callable[[str], DomainError]


def parse_accepted_values(accepted_values: object, tables: Sequence[Table], make_error: ErrorFactory) -> AcceptedValues:
    """Return, for each column of `accepted_values`, a function that tells whether a stored value is accepted.

    Args:
        accepted_values: The field of the task.
        tables: The domain's schema.
        make_error: Attributes a message to the task.

    Raises:
        DomainError: If a name is not a column, or its entry is neither a collection nor a predicate.
    """
    if not isinstance(accepted_values, Mapping):
        raise make_error(f"accepted_values must be a dict with table.column as its keys, got {accepted_values!r}")
    columns_by_name = {
        f"{table.name}.{column_name}".lower(): (table, index)
        for table in tables
        for index, column_name in enumerate(table.columns)
    }
    tests: dict[Column, Callable[[Any], bool]] = {}
    for name, entry in accepted_values.items():
        column = columns_by_name.get(str(name).lower())
        if column is None:
            raise make_error(f"accepted_values names {name!r}, which is not in the database; write table.column")
        if column in tests:
            raise make_error(f"accepted_values names the column {name!r} twice")
        if callable(entry):
            tests[column] = _wrap_predicate(name, entry, make_error)
        elif isinstance(entry, Collection) and not isinstance(entry, str | bytes | Mapping):
            tests[column] = _make_membership_test(column[0], entry)
        else:
            raise make_error(f"accepted_values[{name!r}] must be a set of values or a predicate, got {entry!r}")
    return tests


def require_written_columns(columns: Iterable[Column], diffs: Sequence[StateDiff], make_error: ErrorFactory) -> None:
    """Raise `DomainError` unless each of `columns` is written in one of `diffs`, the states that the plans reach."""
    for table, index in columns:
        if not any(_is_written(diff, table, index) for diff in diffs):
            name = f"{table.name}.{table.columns[index]}"
            raise make_error(f"accepted_values names {name!r}, which its plan never changes; remove that entry")


def _is_written(diff: StateDiff, table: Table, index: int) -> bool:
    return any(
        row_table is table and row and (loaded_row is None or index in find_changed_indices(table, loaded_row, row))
        for (row_table, _), (loaded_row, row, _) in diff.items()
    )


def _wrap_predicate(name: str, predicate: Callable[[Any], object], make_error: ErrorFactory) -> Callable[[Any], bool]:
    def is_accepted(value: object) -> bool:
        if value is None:  # an agent that omits a value must fail the task, and not crash its predicate
            return False
        try:
            return bool(predicate(value))
        except USER_CODE_EXCEPTIONS as error:
            cause = format_exception_with_location(error)
            raise make_error(f"the predicate of accepted_values[{name!r}] raised on {value!r:.100}: {cause}") from error

    return is_accepted


def _make_membership_test(table: Table, values: Collection[Any]) -> Callable[[Any], bool]:
    stored_values = tuple([json.dumps(value) if isinstance(value, dict | list) else value for value in values])
    normalized_values = normalize_row(table, stored_values)
    return lambda value: normalize_row(table, (value,))[0] in normalized_values
