"""A private temporary directory that is removed even if this process is killed."""

import shutil
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_LOCK_NAME = ".scratch-lock"
_MARKER_NAME = ".scratch-locked"  # created once the lock is held

# Its stdin closes when the parent ends. The second attempt removes what a dying server wrote during the first.
_REMOVER_CODE = """
import os, shutil, sys, time
os.read(0, 1)
shutil.rmtree(sys.argv[1], ignore_errors=True)
if os.path.exists(sys.argv[1]):
    time.sleep(1)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class ScratchDirectory:
    """A directory that only this user can access. It is removed by `remove`, by garbage collection, or at exit.

    A helper process removes it after a kill. If that process is killed too, the next instance does.

    Attributes:
        path: The directory, without symbolic links.
        remove: Removes the directory and its contents. Idempotent.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="actionproof-")).resolve()
        self._lock = FileLock(self.path / _LOCK_NAME, thread_local=False)
        self._lock.acquire()
        _remove_abandoned_siblings(self.path)
        (self.path / _MARKER_NAME).touch()
        remover = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVER_CODE, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.remove = weakref.finalize(self, remover.communicate, b".")


def _remove_abandoned_siblings(path: Path) -> None:
    """Remove this user's scratch directories beside `path` whose lock no process holds."""
    for marker_path in path.parent.glob(f"actionproof-*/{_MARKER_NAME}"):
        sibling = marker_path.parent
        with suppress(OSError):  # includes the timeout of a held lock
            if not sibling.is_symlink() and sibling.stat().st_uid == path.stat().st_uid:
                with FileLock(sibling / _LOCK_NAME, timeout=0):
                    shutil.rmtree(sibling)
