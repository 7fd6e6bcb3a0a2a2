"""The errors that users meet. The command line prints an `InputError` as one line and exits 2."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# What a user's code may raise. Its `sys.exit(0)` must never pass for a check that held.
USER_CODE_EXCEPTIONS = (Exception, SystemExit)


class InputError(Exception):
    """Something that the user gave cannot be used. The message names the cause."""


class DomainError(InputError):
    """A bug in a domain: its database, a tool or a task."""


class PolicyError(InputError):
    """A policy could not be loaded, or could not answer."""


class ProviderError(PolicyError):
    """The service behind a policy or a reader failed. A sweep counts the episode as lost, and continues.

    Args:
        message: The cause, without secrets.
        is_unavailable: False if only this request was at fault, so that others may succeed.
    """

    def __init__(self, message: str, is_unavailable: bool = True) -> None:
        super().__init__(message)
        self.is_unavailable = is_unavailable


class RejectedRequestError(ProviderError):
    """An endpoint rejected a request as invalid, with HTTP 400, 413 or 422."""


class ToolError(Exception):
    """Raised by a tool to refuse a call. The agent gets the message, and nothing is written."""


def make_unknown_name_error(noun: str, name: object, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`. `noun` says what it should name."""
    return InputError(f"unknown {noun} {name!r}; choose from: {', '.join(valid_names)}")


def format_exception(error: BaseException) -> str:
    """Return an exception's type and message, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def format_validation_error(error: "ValidationError") -> str:
    """Return the first error that pydantic found, as `key.key: cause`."""
    problem = error.errors()[0]
    keys = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))  # a union adds `list[str]` and such
    return ": ".join(filter(None, (keys, problem["msg"].removeprefix("Value error, "))))


def format_exception_with_location(error: BaseException) -> str:
    """Return `format_exception` followed by `format_location`."""
    return format_exception(error) + format_location(error)


def format_location(error: BaseException) -> str:
    """Return the last line of the user's file in the traceback, as ` (file.py, line 7)`, or an empty string."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")]
    external_frames = [frame for frame in frames if Path(__file__).parent not in Path(frame.filename).parents]
    if not external_frames:
        return ""
    user_file = external_frames[0].filename  # the later files are libraries that it called
    last_frame = [frame for frame in external_frames if frame.filename == user_file][-1]
    return f" ({Path(user_file).name}, line {last_frame.lineno})"


class MissingExtraError(InputError):
    """An optional dependency is not installed."""


def make_missing_extra_error(feature: str, extra: str, error: ImportError) -> MissingExtraError:
    """Return the error that tells the user to install `extra` for `feature`."""
    remedy = f'in a clone of this project, run: pip install ".[{extra}]"'
    return MissingExtraError(f"{feature} needs {error.name}; {remedy}")
