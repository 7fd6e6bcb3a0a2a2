"""Hold documents on disk until the end of a file shows which of them belong to one conversation."""

import json
import tempfile
from typing import Any, BinaryIO


class DocumentSpool:
    """An append-only temporary file of JSON documents. It is created on first use."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._byte_count = 0

    def append_document(self, location: str, document: object) -> int:
        """Store a document with its location in the log, and return its byte offset."""
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115  (closed by `close`)
        byte_offset = self._byte_count
        self._byte_count += self._file.write(json.dumps([location, document]).encode() + b"\n")
        return byte_offset

    def read_document(self, byte_offset: int) -> tuple[str, Any]:
        """Return the location and the document at `byte_offset`. No document may be appended afterwards."""
        assert self._file is not None
        self._file.seek(byte_offset)
        location, document = json.loads(self._file.readline())
        return location, document

    def close(self) -> None:
        """Delete the file."""
        if self._file:
            self._file.close()
