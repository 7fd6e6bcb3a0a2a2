"""The subprocess protocol: one JSON message per line, on the child's stdin and stdout.

JSON lets a child run in another Python environment, and lets a parent read an untrusted child. Two processes that
trust each other can put Python objects in a message with `encode_object`.
"""

import base64
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

# Kills its process group when its stdin closes, which the OS does even if the parent gets SIGKILL. A thread in the
# child could not do this while a user's function holds the GIL.
_GROUP_LEADER_CODE = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"
_HAS_PROCESS_GROUPS = sys.platform != "win32"


class Channel:
    """Sends and receives JSON messages over two pipes. Any thread may send.

    Args:
        reader: The incoming pipe. A background thread reads it, and closes it at its end.
        writer: The outgoing pipe.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._writer = writer
        self._write_lock = threading.Lock()
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._read_lines, args=(reader,), daemon=True).start()

    def send(self, message: object) -> None:
        """Write one message. If the peer is gone the message is dropped, and `receive` reports it."""
        line = json.dumps(message).encode() + b"\n"
        with self._write_lock, suppress(OSError):
            if not self._writer.closed:
                self._writer.write(line)
                self._writer.flush()

    def receive(self, timeout_seconds: float | None = None) -> Any:
        """Return the next message.

        Raises:
            EOFError: The peer closed its pipe or exited.
            TimeoutError: No message arrived within `timeout_seconds`.
        """
        try:
            line = self._lines.get(timeout=timeout_seconds)
        except Empty:
            raise TimeoutError from None
        if line is None:
            self._lines.put(None)  # for later calls
            raise EOFError
        return json.loads(line)

    def close(self) -> None:
        """Close the outgoing pipe, so that the peer's `receive` raises `EOFError`."""
        with self._write_lock, suppress(OSError):
            self._writer.close()

    def _read_lines(self, reader: IO[bytes]) -> None:
        with reader:
            for line in reader:
                if line.endswith(b"\n"):  # otherwise the peer died while it wrote the line
                    self._lines.put(line)
        self._lines.put(None)


class ProcessGroup:
    """A process group that is killed when this process ends, however it ends. Windows has no such groups.

    Attributes:
        id: The `process_group` argument that starts a `subprocess.Popen` in this group.
    """

    def __init__(self) -> None:
        self._leader: subprocess.Popen[bytes] | None = None
        if _HAS_PROCESS_GROUPS:
            self._leader = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GROUP_LEADER_CODE],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                process_group=0,
            )
        self.id = self._leader.pid if self._leader else None

    def kill(self) -> None:
        """Kill every process in the group. Idempotent."""
        if self._leader and self._leader.returncode is None:  # not reaped, so its id is not reused
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader.pid, signal.SIGKILL)
            self._leader.communicate()


class ChildProcess:
    """A Python subprocess with this process's import path, in a process group that never outlives this process.

    Ctrl-C does not reach the group: it is the parent's to handle.

    Args:
        module_name: The module that the child imports.
        function_name: The function that it calls there, which gets its channel from `connect_to_parent`.
        default_environment: Variables to set in the child unless this process has them.
        working_directory: Where the child starts. The default is the current directory.
    """

    def __init__(
        self,
        module_name: str,
        function_name: str,
        default_environment: Mapping[str, str] | None = None,
        working_directory: str | None = None,
    ) -> None:
        self._group = ProcessGroup()
        import_path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", f"from {module_name} import {function_name}; {function_name}()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**(default_environment or {}), **os.environ, "PYTHONPATH": import_path},
            cwd=working_directory,
            process_group=self._group.id,
        )
        assert self._process.stdin and self._process.stdout
        self._channel = Channel(self._process.stdout, self._process.stdin)
        self._outbox: SimpleQueue[tuple[object] | None] = SimpleQueue()
        self._stop_lock = threading.RLock()  # reentrant, since a finalizer may call `stop` at any time
        threading.Thread(target=self._write_messages, daemon=True).start()

    def send(self, message: object) -> None:
        """Queue one message. This never blocks, even if the child has stopped reading."""
        self._outbox.put((message,))

    def receive(self) -> Any:
        """Return the child's next message.

        Raises:
            EOFError: The child has exited.
        """
        return self._channel.receive()

    def stop(self, grace_seconds: float = 0) -> int:
        """Kill the child and every process in its group. Any thread may call this, any number of times.

        Args:
            grace_seconds: How long the child first gets to exit by itself, after its channel is closed.

        Returns:
            The child's exit code, or the negated number of the signal that ended it.
        """
        with self._stop_lock:
            self._outbox.put(None)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
            self._process.kill()
            self._group.kill()
            return self._process.wait()

    def _write_messages(self) -> None:
        while item := self._outbox.get():
            self._channel.send(item[0])
        self._channel.close()


def connect_to_parent() -> Channel:
    """Return the child's channel to its parent.

    The channel takes over stdin and stdout. From then on, other code reads an empty stdin and prints to stderr.
    """
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return Channel(reader, writer)


def encode_object(value: object) -> str:
    """Pickle `value` as text for a message."""
    return base64.b64encode(pickle.dumps(value)).decode()


def decode_object(text: str) -> Any:
    """Unpickle the result of `encode_object`. This runs code, so never call it on an untrusted peer's message."""
    return pickle.loads(base64.b64decode(text))
