"""An append-only JSON Lines file that survives a kill or a full disk."""

import codecs
import json
import os
import threading
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from actionproof.errors import InputError
from actionproof.runtime.files import make_write_error, write_bytes

_SCAN_BLOCK_BYTES = 2**16


class LogLine(NamedTuple):
    """A non-blank line of a `JsonlLog`.

    Attributes:
        byte_offset: Where the line starts, for `JsonlLog.read_line` and `JsonlLog.remove_lines`.
        line_number: Counted from 1, for error messages.
        content: The line without a byte order mark or surrounding whitespace. The caller parses it.
    """

    byte_offset: int
    line_number: int
    content: bytes


class JsonlLog:
    """An append-only log with one JSON document a line.

    A last line that has no newline and is not valid JSON is *truncated*: reads skip it, and the next append removes
    it. Reads never modify the file, and accept what an editor may add: a byte order mark, blank lines and CRLF.

    Threads may append concurrently. Processes must take turns (see `RunDirectory`), and call `close` at the end of
    each turn. A closed log can be used again. As a context manager, it closes on exit.

    Args:
        path: The file. A missing one is an empty log, and is created by the first append.

    Attributes:
        read_offset: The number of bytes that `read_lines` has consumed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.read_offset = 0
        self._newline_count = 0  # before `read_offset`
        self._append_file: BinaryIO | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read_lines(self, only_new: bool = False) -> Iterator[LogLine]:
        """Yield the lines in order, one at a time.

        Args:
            only_new: Start at `read_offset`, where the previous call stopped, and not at the start of the file.

        Raises:
            InputError: If the file exists and cannot be read.
        """
        if not only_new:
            self.read_offset = self._newline_count = 0
        try:
            with self.path.open("rb") as file:
                file.seek(self.read_offset)
                for raw_line in file:
                    if _is_truncated(raw_line):
                        return
                    line = LogLine(self.read_offset, self._newline_count + 1, _strip_line(raw_line))
                    if line.content:
                        yield line
                    self.read_offset += len(raw_line)
                    self._newline_count += raw_line.endswith(b"\n")
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def read_line(self, byte_offset: int) -> bytes:
        """Return the content of the line that starts at `byte_offset`."""
        with self.path.open("rb") as file:
            file.seek(byte_offset)
            return _strip_line(file.readline())

    def append(self, content: bytes) -> int:
        """Append one line, and flush it to the operating system.

        Args:
            content: One JSON document. A newline is added unless it ends with one.

        Returns:
            The byte offset of the line.

        Raises:
            InputError: If the file cannot be written. Earlier lines are intact.
        """
        with self._lock:
            try:
                if self._append_file is None:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    self._append_file = self.path.open("a+b")
                    _repair_last_line(self._append_file)
                byte_offset = self._append_file.tell()
                self._append_file.write(content if content.endswith(b"\n") else content + b"\n")
                self._append_file.flush()
            except OSError as error:
                self.close()  # so that the next append repairs the partial line
                raise make_write_error(self.path, error) from error
            return byte_offset

    def remove_lines(self, byte_offsets: Container[int]) -> None:
        """Rewrite the file atomically without the lines at `byte_offsets`.

        All byte offsets are invalid afterwards, and `read_offset` is 0.

        Raises:
            InputError: If the file cannot be rewritten. It is then unchanged.
        """
        with self._lock:
            self.close()
            lines = (line.content + b"\n" for line in self.read_lines() if line.byte_offset not in byte_offsets)
            try:
                write_bytes(self.path, lines)
            finally:
                self.read_offset = self._newline_count = 0

    def close(self) -> None:
        """Close the file that `append` opened."""
        with self._lock:
            file, self._append_file = self._append_file, None
            if file is not None:
                with suppress(OSError):  # closing retries a write whose failure `append` has reported
                    file.close()


def _strip_line(raw_line: bytes) -> bytes:
    return raw_line.removeprefix(codecs.BOM_UTF8).strip()


def _is_truncated(raw_line: bytes) -> bool:
    if raw_line.endswith(b"\n"):
        return False
    try:
        json.loads(_strip_line(raw_line))
    except (ValueError, RecursionError):
        return True
    return False


def _repair_last_line(file: BinaryIO) -> None:
    """Remove a truncated last line, or add the newline that a complete one lacks. Seek to the end."""
    start_offset = file.seek(_find_last_newline_end(file))
    if last_line := file.read():
        if _is_truncated(last_line):
            file.truncate(start_offset)
        else:
            file.write(b"\n")
    file.seek(0, os.SEEK_END)


def _find_last_newline_end(file: BinaryIO) -> int:
    """Return the byte offset after the last newline, or 0 if there is none."""
    block_end = file.seek(0, os.SEEK_END)
    while block_end > 0:
        block_start = file.seek(max(0, block_end - _SCAN_BLOCK_BYTES))
        newline_index = file.read(block_end - block_start).rfind(b"\n")
        if newline_index >= 0:
            return block_start + newline_index + 1
        block_end = block_start
    return 0
