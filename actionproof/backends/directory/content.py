"""Convert a file to an entry and back. Short text is kept in the entry, and all other content by its hash."""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from actionproof.backends.directory.paths import VIRTUAL_ROOT
from actionproof.backends.masking import is_secret_column

MAX_TEXT_BYTES = 64 * 1024
_SECRET_FILE_NAME = re.compile(
    r"\.env(\..*|rc)?|.*\.(env|pem|key)|id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|npmrc|pypirc|pgpass)"
)


class Entry(NamedTuple):
    """The row of a file, a directory or a symbolic link.

    Attributes:
        path: Relative to the root, with `/` as the separator.
        type: What it is.
        content: The text of a file, or the target of a link.
        sha256: In place of `content`, for a file that is binary, is over `MAX_TEXT_BYTES`, or has a secret's name.
        executable: 1 for a file that its owner may execute, and otherwise 0.
    """

    path: str
    type: Literal["file", "directory", "symlink"]
    content: str | None = None
    sha256: str | None = None
    executable: int = 0


class ContentStore:
    """Reads and writes files, and keeps each content that an entry identifies by hash.

    Args:
        blob_directory: An empty directory outside the copy.
        root: The real path of the copy. The text of an entry has `VIRTUAL_ROOT` in its place.
    """

    def __init__(self, blob_directory: Path, root: str) -> None:
        self._blob_directory = blob_directory
        self._root = root

    def read_file(self, file_path: str, relative_path: str, executable: int) -> Entry:
        """Return the entry of the regular file at `file_path`."""
        with open(file_path, "rb") as file:
            head = file.read(MAX_TEXT_BYTES + 1)
        if len(head) <= MAX_TEXT_BYTES and b"\0" not in head and not _is_secret_file(relative_path):
            with suppress(UnicodeDecodeError):
                return Entry(relative_path, "file", head.decode().replace(self._root, VIRTUAL_ROOT), None, executable)
        pending_path = self._blob_directory / "pending"
        shutil.copyfile(file_path, pending_path)
        with pending_path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        pending_path.replace(self._blob_directory / digest)
        return Entry(relative_path, "file", None, digest, executable)

    def create_file(self, file_path: str, entry: Entry) -> None:
        """Create the file of `entry` at `file_path`. Raises `FileExistsError` if anything is there, even a link."""
        with open(file_path, "xb") as file:
            if entry.sha256:
                with (self._blob_directory / entry.sha256).open("rb") as blob:
                    shutil.copyfileobj(blob, file)
            else:
                file.write((entry.content or "").replace(VIRTUAL_ROOT, self._root).encode())
        os.chmod(file_path, get_mode(entry))


def get_mode(entry: Entry) -> int:
    """Return the permission bits that a file or a directory has in the copy."""
    return 0o755 if entry.executable or entry.type == "directory" else 0o644


def _is_secret_file(relative_path: str) -> bool:
    name = relative_path.rpartition("/")[2]
    stem, extension = os.path.splitext(name)
    is_configuration = extension in ("", ".json", ".yaml", ".yml", ".toml", ".ini", ".txt")
    return bool(_SECRET_FILE_NAME.fullmatch(name)) or (is_configuration and is_secret_column("", stem))
