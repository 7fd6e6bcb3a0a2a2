"""One of the user's servers: its configuration, its process, and its failures."""

import os
import re
import shlex
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath

from actionproof.errors import DomainError
from actionproof.records import Call
from actionproof.runtime.server_process import LOOPBACK_HOST, ServerProcess
from actionproof.tools.servers.placeholders import find_placeholder_names, split_database_url, substitute_placeholders

_PORT_RELEASE_SECONDS = 1.0

type Command = str | Sequence[str | os.PathLike[str]]


class ServerError(DomainError):
    """A server failed to start, hung or crashed. It has been stopped, and the message has the tail of its stderr."""


class ServerExitedError(ServerError):
    """A server exited or closed its connection."""


class ServerNotConnectedError(DomainError):
    """There is no evidence that a server uses the copy of the store, so it must get no call that could write."""


class Server:
    """A process that is started on demand. `Domain.add_process` documents the arguments.

    Attributes:
        label: Identifies the server in messages. It has no argument that could hold a secret.
        placeholder_names: The placeholders in its command and its environment.
        is_verified: Whether it was shown to use the copy of the store.

    Raises:
        DomainError: If an argument is invalid.
    """

    def __init__(
        self,
        command: Command,
        env: Mapping[str, str] | None,
        working_directory: str | os.PathLike[str] | None,
        connection_check: Call | None,
        settle_seconds: float,
        start_timeout: float,
    ) -> None:
        try:
            self.command = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        except (TypeError, ValueError) as error:
            raise DomainError(f"command must be a list of a program and its arguments: {error}") from error
        if not self.command:
            raise DomainError("command must be a list of a program and its arguments, got an empty one")
        if not isinstance(env, Mapping | None):
            raise DomainError(f"env= must map variable names to values, got a {type(env).__name__}")
        if not isinstance(connection_check, Call | None):
            raise DomainError(f"connection_check= must be an ap.Call, got {connection_check!r}")
        for parameter, seconds in (("settle_seconds", settle_seconds), ("start_timeout", start_timeout)):
            if not isinstance(seconds, int | float) or not 0 <= seconds <= 3600:
                raise DomainError(f"{parameter}= must be a number of seconds from 0 to 3600, got {seconds!r}")
        self.environment = {str(name): str(value) for name, value in (env or {}).items()}
        self.working_directory = os.path.abspath(working_directory or ".")
        self.connection_check = connection_check
        self.settle_seconds = settle_seconds
        self.start_timeout_seconds = start_timeout

        script_names = [PurePath(part).name for part in self.command[1:2] if re.fullmatch(r"\w[\w.-]*|/[\w./-]+", part)]
        self.label = f"server `{' '.join([PurePath(self.command[0]).name, *script_names])}`"
        self.placeholder_names = find_placeholder_names([*self.command, *self.environment.values()])
        self.is_verified = False
        self._process: ServerProcess | None = None
        self._placeholders: Mapping[str, str] = {}

    @property
    def base_url(self) -> str:
        """The URL of `{port}`. It is the same after a restart, and reading it starts nothing."""
        return f"http://{LOOPBACK_HOST}:{self.port}"

    @cached_property
    def port(self) -> int:
        """A loopback port that was unused when it was first read."""
        with socket.create_server((LOOPBACK_HOST, 0)) as listener:
            return int(listener.getsockname()[1])

    @property
    def is_running(self) -> bool:
        """Whether it has been started, and has not exited."""
        return self._process is not None and self._process.is_running

    def start(self, placeholders: Mapping[str, str]) -> None:
        """Start a new process, and wait until it is ready.

        Args:
            placeholders: The values that locate the copy of the store.

        Raises:
            ServerNotConnectedError: If neither the command nor the environment locates the copy.
            DomainError: If one of them has a placeholder that this domain lacks.
            ServerError: If the process fails to start.
        """
        self.stop()
        url_parts = split_database_url(placeholders.get("database_url", ""))
        values = {**placeholders, **url_parts}
        choices = " or ".join(f"{{{name}}}" for name in values)
        if unknown_names := self.placeholder_names - {*values, "port"}:
            raise DomainError(f"{self.label} uses {{{min(unknown_names)}}}, but this domain has only {choices}")
        if not self.placeholder_names & values.keys():
            raise ServerNotConnectedError(
                f"{self.label} is not connected to the copy of the store, so it was not started; "
                f"put {choices} in its command or in env="
            )
        if "port" in self.placeholder_names:
            self._require_unused_port()
            values["port"] = str(self.port)
        self._placeholders = {name: values[name] for name in (*placeholders, "database_password") if name in values}
        command = [substitute_placeholders(argument, values) for argument in self.command]
        environment = {name: substitute_placeholders(value, values) for name, value in self.environment.items()}
        uses_stdio = self._uses_stdio()
        try:
            self._process = ServerProcess(command, environment, self.working_directory, uses_stdio)
        except (OSError, ValueError) as error:
            raise ServerError(f"{self.label} cannot be started: {error}") from error
        with self.report_failures("at start-up", self.start_timeout_seconds):
            if "port" in self.placeholder_names:
                self._process.wait_for_port(self.port, self.start_timeout_seconds)
            self._connect(self._process)

    def stop(self) -> None:
        """Kill the process, if there is one."""
        if self._process:
            self._process.stop()

    @contextmanager
    def report_failures(self, occasion: str, timeout_seconds: float) -> Iterator[None]:
        """Stop the server if the block raises, and convert a timeout or a lost connection to a `ServerError`."""
        assert self._process
        try:
            yield
        except TimeoutError as error:
            message = f"did not respond within {timeout_seconds:g} s {occasion}"
            raise ServerError(self.stop_and_format_error(message)) from error
        except (EOFError, OSError) as error:
            exit_code = self._process.wait_for_exit()
            cause = "closed its connection" if exit_code is None else f"exited with code {exit_code}"
            raise ServerExitedError(self.stop_and_format_error(f"{cause} {occasion}")) from error
        except BaseException:
            self.stop()  # a call that is still in progress could write at any time
            raise

    def stop_and_format_error(self, problem: str) -> str:
        """Stop the server, and return a message with its label, `problem` and the tail of its stderr."""
        assert self._process
        self.stop()
        tail = self._process.read_stderr_tail()
        for name, value in sorted(self._placeholders.items(), key=lambda item: -len(item[1])):
            tail = tail.replace(value, f"{{{name}}}")  # a URL can have a password
        return f"{self.label} {problem}; " + (f"its stderr ends with:\n{tail}" if tail else "its stderr is empty")

    def _uses_stdio(self) -> bool:
        return False

    def _connect(self, process: ServerProcess) -> None:
        """Complete the start-up of a subclass's protocol."""

    def _require_unused_port(self) -> None:
        """Raise `ServerError` if another process listens on `port`, since it would get this server's calls."""
        deadline = time.monotonic() + _PORT_RELEASE_SECONDS  # the descendants of a killed server can still have it
        while True:
            try:
                return socket.create_server((LOOPBACK_HOST, self.port)).close()
            except OSError as error:
                if time.monotonic() > deadline:
                    raise ServerError(f"{self.label} cannot be started, because port {self.port} is in use") from error
                time.sleep(_PORT_RELEASE_SECONDS / 100)
