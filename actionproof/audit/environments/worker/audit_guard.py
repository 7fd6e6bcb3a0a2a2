"""Starts the worker, with a guard process that outlives the audit and kills the processes that the target left running.

The arguments are the guard's pipe and the worker's command. The guard runs outside the sandbox, and also after the
audit gets SIGKILL. A thread cannot do this, because a target that hangs may hold the GIL.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

SCRATCH_VARIABLE = "ACTIONPROOF_SCRATCH"
GRACE_SECONDS = 3.0  # for the target's teardown, which may release remote sandboxes


def start_guard(pipe_fd: int) -> None:
    """Fork the guard. The audit writes a byte to `pipe_fd` at its end; if it is killed, the pipe only closes."""
    worker_pid = os.getpid()
    if os.fork():
        os.close(pipe_fd)
        return
    try:
        os.setsid()
        os.closerange(0, 3)
        was_audit_killed = not os.read(pipe_fd, 1)
        deadline = time.monotonic() + GRACE_SECONDS
        while os.getppid() == worker_pid and time.monotonic() < deadline:
            time.sleep(0.05)
        if was_audit_killed:
            with suppress(OSError):
                os.killpg(worker_pid, signal.SIGKILL)
        for pid in _find_descendant_pids():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        if was_audit_killed:
            shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
    finally:
        os._exit(0)


def _find_descendant_pids() -> list[int]:
    """On Linux, find the processes that inherited this audit's `SCRATCH_VARIABLE`, in any process group."""
    entry = os.fsencode(f"{SCRATCH_VARIABLE}={os.environ[SCRATCH_VARIABLE]}")
    pids = []
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if entry in (directory / "environ").read_bytes().split(b"\0") and int(directory.name) != os.getpid():
                pids.append(int(directory.name))
    return pids


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # so that bubblewrap survives it; the worker restores the handler
    start_guard(int(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
