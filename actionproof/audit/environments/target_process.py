"""The client of the subprocess that runs all of the target's code. `worker/` is the server."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from actionproof.audit.environments.access import SetupError, raise_on_credential_error, raise_on_network_error
from actionproof.audit.environments.install import WORKER_DIRECTORY, Installation
from actionproof.audit.environments.mock_model_server import TURN_LIMIT_MESSAGE
from actionproof.audit.environments.records import EnvironmentInfo, RolloutGroups, RolloutRecord, truncate_line
from actionproof.audit.environments.redaction import redact_document, redact_text
from actionproof.runtime.subprocesses import Channel

MAX_ROW_COUNT = 100_000
_EXIT_TIMEOUT_SECONDS = 5
_STDERR_TAIL_BYTES = 20_000


class TargetCrashError(Exception):
    """The target raised an exception, exited, or exceeded a limit."""


class GroupRequest(NamedTuple):
    """A request for `size` rollouts of one row by `model`, which are scored together."""

    row_index: int
    model: str
    size: int = 1


class TargetProcess:
    """A context manager for a worker process in the target's own Python.

    A request raises `TargetCrashError` if the target fails, unless the cause is a credential
    (`MissingCredentialError`) or an unreachable service (`SetupError`).

    Args:
        installation: Supplies the interpreter and the sandbox.
        scratch_directory: Holds the process's working directory. It is removed if the audit is killed.
        timeout_seconds: The process is killed if it sends no message for this long.
        memory_gib: Its memory limit, which applies on Linux.

    Attributes:
        accessed_files: The files in its working directory that the last `run_groups` opened or looked for.
        variable_names: The names of its environment variables.
    """

    def __init__(
        self, installation: Installation, scratch_directory: Path, timeout_seconds: float, memory_gib: float
    ) -> None:
        self.accessed_files: list[str] = []
        self._timeout_seconds = timeout_seconds
        self._stderr_tail = b""
        working_directory = scratch_directory / "work"
        working_directory.mkdir()
        guard_read_fd, self._guard_write_fd = os.pipe()  # see worker/audit_guard.py
        variables = _build_variables(installation, scratch_directory, working_directory)
        self.variable_names = frozenset(variables)
        sandbox = installation.sandbox.with_readable_paths(WORKER_DIRECTORY, _find_uv())
        worker_command: list[str | Path] = [installation.python, WORKER_DIRECTORY, str(int(memory_gib * 2**30))]
        guard_command = [sys.executable, "-I", "-S", str(WORKER_DIRECTORY / "audit_guard.py"), str(guard_read_fd)]
        self._process = subprocess.Popen(
            [*guard_command, *sandbox.wrap_command(worker_command, scratch_directory, dies_with_parent=False)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[guard_read_fd],
            cwd=working_directory,
            env=variables,
            start_new_session=True,
        )
        os.close(guard_read_fd)
        self._stderr_reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._stderr_reader.start()
        assert self._process.stdin and self._process.stdout
        self._channel = Channel(self._process.stdout, self._process.stdin)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type:  # stop the rollouts in progress, which may cost money
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGINT)
        self._channel.close()
        # A clean exit runs the target's teardown, which may release remote sandboxes.
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal_number)
        self._process.wait()
        with suppress(BrokenPipeError):
            os.write(self._guard_write_fd, b".")
        os.close(self._guard_write_fd)

    def get_versions(self) -> dict[str, str]:
        """Return the versions of Python and verifiers. Raise `SetupError` if verifiers cannot be imported."""
        try:
            return self._send_request({"method": "get_versions"})
        except TargetCrashError as error:
            raise SetupError(f"set-up failed: that Python cannot import verifiers: {error}") from None

    def load_environment(
        self, module_name: str, import_paths: Iterable[Path], arguments: Mapping[str, object]
    ) -> EnvironmentInfo:
        """Import `module_name` from `import_paths`, and build its environment with `arguments`."""
        request = {
            "method": "load_environment",
            "module_name": module_name,
            "import_paths": list(map(str, import_paths)),
            "arguments": arguments,
            "max_row_count": MAX_ROW_COUNT,
        }
        return EnvironmentInfo.model_validate(self._send_request(request))

    def run_groups(
        self,
        groups: list[GroupRequest],
        url: str,
        api_key: str = "",
        *,
        is_probe: bool = True,
        concurrency: int = 32,
        preserved_files: Sequence[str] = (),
        on_group_end: Callable[[GroupRequest, list[RolloutRecord]], None] = lambda group, rollouts: None,
    ) -> RolloutGroups:
        """Play groups of rollouts in the loaded environment.

        Args:
            groups: The groups to play.
            url: The base URL of the model.
            api_key: The key for `url`.
            is_probe: Whether these are probes, which use a `MockModelServer` through a faster, in-process client.
            concurrency: The maximum number of groups in progress.
            preserved_files: Files that the worker restores after the last group.
            on_group_end: Called with each group and its rollouts, in order of completion.

        Returns:
            The rollouts of each group, in the order of `groups`.
        """
        rollouts_by_group: dict[int, list[RolloutRecord]] = {}

        def record_group(item: object) -> None:
            group_index, documents = redact_document(item)
            group = groups[group_index]
            rollouts = [
                _parse_rollout(document, group.row_index, is_probe, self.variable_names) for document in documents
            ]
            rollouts_by_group[group_index] = rollouts
            on_group_end(group, rollouts)

        request = {
            "method": "run_groups",
            "groups": [group._asdict() for group in groups],
            "url": url,
            "api_key": api_key,
            "is_probe": is_probe,
            "concurrency": concurrency,
            "preserved_files": preserved_files,
        }
        self.accessed_files = self._send_request(request, record_group)["accessed_files"]
        return [rollouts_by_group[index] for index in range(len(groups))]

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stderr:
            while chunk := os.read(stderr.fileno(), 2**16):
                self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]

    def _send_request(self, request: object, on_item: Callable[[Any], None] = lambda item: None) -> dict[str, Any]:
        self._channel.send(request)
        while "item" in (message := self._receive_message()):
            on_item(message["item"])
        result: dict[str, Any] = message["end"]
        if error := redact_text(result.get("error", "")):
            raise_on_credential_error(error, self.variable_names)
            raise_on_network_error(error)
            raise TargetCrashError(truncate_line(error, 600))
        return result

    def _receive_message(self) -> Any:
        try:
            return self._channel.receive(self._timeout_seconds)
        except TimeoutError:
            os.killpg(self._process.pid, signal.SIGKILL)
            message = f"it did not answer within the limit of {self._timeout_seconds:g} seconds (--timeout)"
        except EOFError:
            self._stderr_reader.join(_EXIT_TIMEOUT_SECONDS)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT_SECONDS)
            stderr = redact_text(self._stderr_tail.decode(errors="replace"))[-300:]
            message = truncate_line(f"its process ended with code {self._process.returncode}. {stderr}", 400)
        raise TargetCrashError(message)


def _find_uv() -> Path:
    from uv import find_uv_bin

    return Path(find_uv_bin())


def _build_variables(installation: Installation, scratch_directory: Path, working_directory: Path) -> dict[str, str]:
    # verifiers runs its harness with uv, and would download uv if it is not on PATH.
    search_paths = [str(installation.python.parent), os.environ.get("PATH", ""), str(_find_uv().parent)]
    return installation.sandbox.build_variables(scratch_directory) | {
        "PATH": os.pathsep.join(search_paths),
        "TMPDIR": str(working_directory),
        "UV_SYSTEM_CERTS": "1",
        "ACTIONPROOF_SCRATCH": str(scratch_directory.absolute()),  # see worker/audit_guard.py
    }


def _parse_rollout(
    document: dict[str, Any], row_index: int, is_probe: bool, variable_names: Collection[str]
) -> RolloutRecord:
    try:
        rollout = RolloutRecord(row=row_index, **document)
    except ValidationError as validation_error:
        raise TargetCrashError(truncate_line(f"it gave a malformed rollout: {validation_error}")) from None
    if TURN_LIMIT_MESSAGE in (rollout.error or ""):
        rollout.error = None
        rollout.endless = True
    for error in filter(None, [rollout.error, *rollout.swallowed]):
        raise_on_credential_error(error, variable_names)
        if is_probe:  # the model is on loopback, so the unreachable service is one that the environment needs
            raise_on_network_error(error)
    return rollout
