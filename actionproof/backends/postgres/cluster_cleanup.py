"""Remove a private cluster. As a script, it does so when its stdin closes, so it imports only the standard library.

Two `flock` locks tell what is alive, whatever was killed: the owning process holds one on the cluster's directory, and
the server holds one on its log file.
"""

import fcntl
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

DIRECTORY_PREFIX = "actionproof-postgres-"
LOG_NAME = "server.log"
DATA_NAME = "data"

_STOP_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.01


def remove_cluster(directory: Path) -> None:
    """Stop the server of the cluster in `directory`, if it is running, and delete the directory."""
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    is_signalled = False
    while _is_locked(directory / LOG_NAME) and time.monotonic() < deadline:
        with suppress(OSError, ValueError):  # the server has not written the file yet, or has just exited
            process_id = int((directory / DATA_NAME / "postmaster.pid").read_text().partition("\n")[0])
            if process_id > 0 and not is_signalled:  # it is negative while initdb runs
                os.kill(process_id, signal.SIGQUIT)
                is_signalled = True
        time.sleep(_POLL_SECONDS)
    shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_clusters() -> None:
    """Remove this user's clusters whose owning process has exited."""
    for log_path in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*/{LOG_NAME}"):
        directory = log_path.parent
        with suppress(FileNotFoundError):
            if directory.lstat().st_uid == os.geteuid() and not _is_locked(directory):
                remove_cluster(directory)


def _is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


if __name__ == "__main__":
    os.read(0, 1)
    remove_cluster(Path(sys.argv[1]))
