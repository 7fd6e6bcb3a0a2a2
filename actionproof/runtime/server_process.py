"""Run a user's server, in any language, with a minimal environment and in a group that never outlives this process."""

import os
import socket
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from actionproof.runtime.subprocesses import ProcessGroup

LOOPBACK_HOST = "127.0.0.1"
INHERITED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR"),
    *("SYSTEMROOT", "PATHEXT", "USERPROFILE", "TEMP"),  # Windows
)
_TAIL_LINE_COUNT = 10
_MAX_LINE_BYTES = 500
_POLL_SECONDS = 0.02
_EXIT_WAIT_SECONDS = 1.0


class ServerProcess:
    """One run of a server. It is killed by `stop`, by garbage collection, or when this process ends.

    Args:
        command: The program and its arguments. No shell interprets them.
        environment: The variables that it gets in addition to `INHERITED_VARIABLES`.
        working_directory: Where it starts.
        uses_stdio: Whether the caller uses its stdin and stdout. Otherwise its stdout is merged into its stderr.

    Attributes:
        process: The subprocess.
        stop: Kills the server and its descendants. Idempotent.

    Raises:
        OSError: The program cannot be executed.
    """

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], working_directory: str, uses_stdio: bool
    ) -> None:
        inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        group = ProcessGroup()
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if uses_stdio else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if uses_stdio else subprocess.STDOUT,
                env={**inherited, **environment},
                cwd=working_directory,
                process_group=group.id,
            )
        except BaseException:
            group.kill()
            raise
        self.stop = weakref.finalize(self, _kill_process, self.process, group)
        self._log_tail = deque[bytes](maxlen=_TAIL_LINE_COUNT)
        log_stream = self.process.stderr or self.process.stdout
        self._log_reader = threading.Thread(target=_read_log, args=(log_stream, self._log_tail), daemon=True)
        self._log_reader.start()

    @property
    def is_running(self) -> bool:
        """Whether the server has not exited."""
        return self.process.poll() is None

    def wait_for_exit(self) -> int | None:
        """Return the exit code of a server that is exiting, or None if it keeps running."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_SECONDS)
        return self.process.returncode

    def wait_for_port(self, port: int, timeout_seconds: float) -> None:
        """Block until the loopback interface accepts connections on `port`.

        Raises:
            EOFError: The server exited first.
            TimeoutError: `timeout_seconds` elapsed first.
        """
        deadline = time.monotonic() + timeout_seconds
        while self.is_running:
            with suppress(OSError), socket.create_connection((LOOPBACK_HOST, port), timeout_seconds):
                return
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(_POLL_SECONDS)
        raise EOFError

    def read_stderr_tail(self) -> str:
        """Return the last lines that a stopped server wrote to stderr."""
        self._log_reader.join(_EXIT_WAIT_SECONDS)
        return b"".join(self._log_tail.copy()).decode(errors="replace").strip()


def _read_log(stream: IO[bytes], tail: deque[bytes]) -> None:
    with stream:
        while line := stream.readline(_MAX_LINE_BYTES):
            tail.append(line)


def _kill_process(process: "subprocess.Popen[bytes]", group: ProcessGroup) -> None:
    group.kill()
    process.kill()
    process.wait()
    if process.stdin:
        with suppress(OSError):
            process.stdin.close()
