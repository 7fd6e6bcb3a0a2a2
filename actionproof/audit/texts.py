"""Read the text files that the audits take."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from actionproof.errors import InputError

_NON_WHITESPACE = re.compile(r"\S")


def read_text_file(path: Path, max_bytes: int) -> str:
    """Return the content of `path`, which must be UTF-8 or UTF-16.

    Raises:
        InputError: If the file cannot be read, is larger than `max_bytes`, or has another encoding.
    """
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it in that encoding") from None


def parse_json_documents(text: str) -> Iterator[object]:
    """Yield each of the concatenated JSON documents in `text`, as in a JSON or a JSON Lines file.

    Raises:
        json.JSONDecodeError: At the first document that is invalid.
    """
    decoder = json.JSONDecoder()
    end_index = 0
    while match := _NON_WHITESPACE.search(text, end_index):
        document, end_index = decoder.raw_decode(text, match.start())
        yield document
