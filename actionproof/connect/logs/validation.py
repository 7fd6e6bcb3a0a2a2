"""Helpers for the pydantic models that describe each log format."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import AliasChoices, AliasPath, Field, ValidationError

from actionproof.errors import InputError, format_validation_error


def make_path_aliases(*paths: str) -> AliasChoices:
    """Return a pydantic alias that reads a field from the first of the dotted `paths` that exists."""
    return AliasChoices(*(AliasPath(*path.split(".")) for path in paths))


def make_optional_field(*paths: str) -> Any:
    """Return a pydantic field that is read from the first of the dotted `paths` that exists, or is None."""
    return Field(None, validation_alias=make_path_aliases(*paths))


@contextmanager
def convert_validation_errors(location: str, format_name: str) -> Iterator[None]:
    """Raise `InputError` with `location` and `format_name` if the block finds that a document is invalid."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{location} is no {format_name}: {format_validation_error(error)}") from error
    except RecursionError as error:
        raise InputError(f"{location} is no {format_name}: it is nested too deeply") from error
