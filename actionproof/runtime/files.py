"""Atomic file writes: a reader sees the old content or the new, never a part."""

import errno
import glob
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from actionproof.errors import InputError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_text(path: Path, text: str | Iterable[str]) -> None:
    """Replace `path` atomically with UTF-8 text.

    Args:
        path: The file to write. Missing parent directories are created.
        text: A string, or chunks that are written one at a time. A lone surrogate becomes `?`.

    Raises:
        InputError: If the file cannot be written. Its old content is then intact.
    """
    chunks = [text] if isinstance(text, str) else text
    write_bytes(path, (chunk.encode(errors="replace") for chunk in chunks))


def write_bytes(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace `path` atomically, through a temporary file in the same directory.

    Args:
        path: The file to write. Missing parent directories are created.
        chunks: The content, written one chunk at a time.

    Raises:
        InputError: If the file cannot be written. Its old content is then intact.
    """
    temporary_path = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            with suppress(OSError):  # a file that only its owner may read must stay so
                shutil.copymode(path, temporary_path)
            file.writelines(chunks)
        temporary_path.replace(path)
    except OSError as error:
        raise make_write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files that killed writes to `path` left. No other process may be writing to it."""
    for temporary_path in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
        temporary_path.unlink(missing_ok=True)


def make_write_error(path: Path, error: OSError) -> InputError:
    """Return the error that tells the user why `path` could not be written."""
    message = f"cannot write {path}: {error.strerror}"
    if error.errno in _DISK_FULL_ERRNOS:
        message += "; free disk space, and run the same command again"
    return InputError(message)
