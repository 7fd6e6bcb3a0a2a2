"""Load a plain dump into an empty database, without the statements that concern the source's server.

psql is not used: it would follow `\\connect` to another database, and stop at a role that does not exist.
"""

import hashlib
import re
from collections.abc import Iterator
from itertools import batched
from typing import Any

import psycopg

from actionproof.errors import DomainError

_COPY_BATCH_LINE_COUNT = 1000
_MAX_PENDING_STATEMENT_COUNT = 1000
_QUOTE_OR_COMMENT = re.compile(rb"""--|['"]|(?<![\w$])\$\w*\$""")
_COPY_STATEMENT = re.compile(rb"COPY .* FROM stdin;\s*\Z", re.S)
_DATABASE_SETTING = re.compile(
    rb"""ALTER\ DATABASE\ (?:"(?:[^"]|"")*"|\S+)
    \ (SET\ "?(?:search_path|TimeZone|DateStyle|IntervalStyle|default_text_search_config|\w+\.[\w.]+)"?\ TO\ .*)""",
    re.S | re.X,
)
_SKIPPED_STATEMENT = re.compile(
    rb"""ALTER\ [^\n]*\ OWNER\ TO\ (?:"[^\n]*"|[^\s']+);\s*\Z
    | (?:GRANT|REVOKE|DROP|ALTER\ DEFAULT\ PRIVILEGES|ALTER\ ROLE|SECURITY\ LABEL|(?:RE)?SET\ SESSION\ AUTHORIZATION)\b
    | ALTER\ [^\n']*\ DROP\ (?:CONSTRAINT|DEFAULT|IDENTITY)\b  # from pg_dump --clean
    | (?:CREATE|ALTER|COMMENT\ ON)\ (?:DATABASE|POLICY|PUBLICATION|SUBSCRIPTION|USER\ MAPPING)\b
    | SET\ (?:default_tablespace|default_with_oids|transaction_timeout)\b""",
    re.X,
)


class DumpLoader:
    """Executes one dump.

    Args:
        connection: A superuser's connection to the empty database, in autocommit mode.
        lines: The lines of the dump.

    Attributes:
        settings: The `SET name TO value` clauses of the source database that affect the results of queries.
    """

    def __init__(self, connection: psycopg.Connection[Any], lines: Iterator[bytes]) -> None:
        self.settings: list[bytes] = []
        self._connection = connection
        self._lines = lines
        self._digest = hashlib.sha256()
        self._pending_statements: list[bytes] = []

    def load_dump(self) -> str:
        """Execute the dump, and return a hash of all that was loaded.

        Raises:
            psycopg.Error: A statement failed.
            DomainError: The dump is truncated.
        """
        for statement in self._iterate_statements():
            if setting := _DATABASE_SETTING.match(statement):
                self.settings.append(setting[1])
                self._digest.update(setting[1])
            elif not _SKIPPED_STATEMENT.match(statement):
                self._digest.update(statement)
                self._execute_statement(statement)
        self._flush_statements()
        return self._digest.hexdigest()[:16]

    def _execute_statement(self, statement: bytes) -> None:
        if _COPY_STATEMENT.match(statement):
            self._flush_statements()
            with self._connection.cursor().copy(statement) as copy:
                for lines in batched(self._iterate_copy_lines(), _COPY_BATCH_LINE_COUNT):
                    data = b"".join(lines)
                    self._digest.update(data)
                    copy.write(data)
            return
        # A rule or a BEGIN ATOMIC body arrives in several parts, so a batch ends only where a statement must begin.
        is_batch_full = len(self._pending_statements) >= _MAX_PENDING_STATEMENT_COUNT
        if statement.startswith(b"CREATE ") or (is_batch_full and statement.startswith((b"INSERT ", b"ALTER "))):
            self._flush_statements()
        self._pending_statements.append(statement)

    def _flush_statements(self) -> None:
        if self._pending_statements:
            self._connection.execute(b"".join(self._pending_statements), prepare=False)
            self._pending_statements.clear()

    def _iterate_statements(self) -> Iterator[bytes]:
        """Yield the text up to each line that ends in an unquoted semicolon, without comments and psql commands."""
        statement_lines: list[bytes] = []
        open_quote = b""
        for line in self._lines:
            if not statement_lines and (line.isspace() or line.startswith((b"--", b"\\"))):
                continue
            statement_lines.append(line)
            open_quote = _find_open_quote(line, open_quote)
            if not open_quote and line.rstrip().endswith(b";"):
                yield b"".join(statement_lines)
                statement_lines.clear()
        if statement_lines:
            raise DomainError("the dump is truncated: it ends inside a statement")

    def _iterate_copy_lines(self) -> Iterator[bytes]:
        for line in self._lines:
            if line in (b"\\.\n", b"\\.\r\n", b"\\."):
                return
            yield line
        raise DomainError("the dump is truncated: it ends inside the data of a table")


def _find_open_quote(line: bytes, open_quote: bytes) -> bytes:
    """Return the quote that is open at the end of `line`, given the one that is open at its start."""
    offset = 0
    while True:
        if open_quote:
            if (end := line.find(open_quote, offset)) < 0:
                return open_quote
            offset = end + len(open_quote)
        match = _QUOTE_OR_COMMENT.search(line, offset)
        if not match or match[0] == b"--":
            return b""
        open_quote, offset = match[0], match.end()
