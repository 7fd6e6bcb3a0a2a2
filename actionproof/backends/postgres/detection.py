"""Recognize a PostgreSQL source, without importing the driver."""

import os
import re

CUSTOM_DUMP_MAGIC = b"PGDMP"
URL_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.I)  # SQLAlchemy appends the driver's name

_KEYWORD_FORM = re.compile(r"(?:^|\s)(?:host|hostaddr|dbname|service)\s*=")
_PLAIN_DUMP_HEADER = re.compile(rb"^-- PostgreSQL database (?:cluster )?dump\r?$", re.M)
_HEADER_BYTE_COUNT = 4096


def is_connection_string(source: str) -> bool:
    """Return whether `source` is a PostgreSQL URL, or a libpq connection string in keyword form."""
    return bool(URL_SCHEME.match(source) or _KEYWORD_FORM.search(source)) and not os.path.exists(source)


def is_plain_dump(path: str) -> bool:
    """Return whether `path` is a `.sql` file with pg_dump's header."""
    return path.lower().endswith(".sql") and bool(_PLAIN_DUMP_HEADER.search(read_header(path)))


def is_custom_dump(path: str) -> bool:
    """Return whether `path` is a file in pg_dump's custom format."""
    return read_header(path).startswith(CUSTOM_DUMP_MAGIC)


def read_header(path: str) -> bytes:
    """Return the first bytes of the file `path`, or no bytes if it is not a readable regular file."""
    path = os.path.expanduser(path)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(_HEADER_BYTE_COUNT)
