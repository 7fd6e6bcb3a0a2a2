"""Read a file that holds one JSON document, or one on each line. Each comes with its location, for error messages."""

import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from actionproof.errors import InputError

MAX_DOCUMENT_BYTES = 256 * 2**20  # one JSON document, or one line of JSON Lines
_COMPLETE_DOCUMENT = re.compile(r"\{.*\}|\[\{.*\}\]")  # a file whose first line matches is JSON Lines


def read_documents(path: Path, parse: Callable[[str], object]) -> Iterator[tuple[str, object]]:
    """Yield the location and value of a file's one document, or of each line's. Lines are read one at a time.

    Args:
        path: A JSON or JSON Lines file, in an encoding that JSON allows.
        parse: Parses one document.

    Raises:
        InputError: The file is unreadable or empty, or a document is invalid or over `MAX_DOCUMENT_BYTES`.
    """
    try:
        with open(path, "rb") as raw_file:
            encoding = json.detect_encoding(raw_file.peek(4)[:4])
            with io.TextIOWrapper(raw_file, encoding) as file:
                for location, text in _split_documents(file, str(path)):
                    yield location, _parse_document(text, location, parse)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not a text file in UTF-8 or UTF-16, or is truncated: {error}") from error


def iterate_with_locations(location: str, document: object) -> Iterator[tuple[str, object]]:
    """Yield each episode of a list with its own location, or `document` itself if it is not a list."""
    if isinstance(document, list):
        for episode_number, value in enumerate(document, 1):
            yield f"{location}, episode {episode_number}", value
    else:
        yield location, document


def _split_documents(file: io.TextIOWrapper, file_name: str) -> Iterator[tuple[str, str]]:
    lines = enumerate(iter(lambda: file.readline(MAX_DOCUMENT_BYTES + 1), ""), 1)
    non_blank_lines = ((line_number, line) for line_number, line in lines if line.strip())
    first_line_number, first_line = next(non_blank_lines, (0, ""))
    if not first_line:
        raise InputError(f"{file_name} is empty")
    if _COMPLETE_DOCUMENT.fullmatch(first_line.strip()):
        for line_number, line in itertools.chain([(first_line_number, first_line)], non_blank_lines):
            yield f"{file_name}, line {line_number}", line.removesuffix("\n")
    else:
        skipped_lines = "\n" * (first_line_number - 1)  # so that the parser's line numbers match the file
        yield file_name, skipped_lines + first_line + file.read(MAX_DOCUMENT_BYTES + 1 - len(first_line))


def _parse_document(text: str, location: str, parse: Callable[[str], object]) -> object:
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{location} is over {MAX_DOCUMENT_BYTES >> 20} MiB; save many episodes as JSON Lines")
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        cause = str(error) if "\n" in text else str(error).replace("line 1 column", "column")
        if cause.startswith("EOF") and "episodes.jsonl, line" in location:
            cause += "; if a sweep was killed here, run it again, or `actionproof report` on its directory"
        raise InputError(f"{location} is not valid JSON: {cause}") from error
