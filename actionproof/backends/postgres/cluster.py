"""A temporary PostgreSQL server that listens on loopback, and accepts only random passwords."""

import fcntl
import os
import pwd
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from actionproof.backends.postgres import cluster_cleanup
from actionproof.backends.postgres.address import Address
from actionproof.backends.postgres.binaries import find_program
from actionproof.errors import DomainError

_HOST = "127.0.0.1"
_SUPERUSER = "actionproof"
_START_TIMEOUT_SECONDS = 120
_START_ATTEMPT_COUNT = 3  # another process can take the port before the server binds it
_POLL_SECONDS = 0.01
_MAX_REPORTED_LOG_CHARS = 600
_SERVER_SETTINGS = {
    "listen_addresses": _HOST,
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "synchronous_commit": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "256MB",
    "dynamic_shared_memory_type": "mmap",  # inside the data directory, so that a kill leaves nothing in /dev/shm
    "log_min_messages": "fatal",
    "timezone": "UTC",
}


class PrivateCluster:
    """A running server, which is removed by `close`, or when this process exits for any reason.

    Args:
        source_major_version: The lowest acceptable major version.

    Attributes:
        address: Connects as the superuser.
        directory: Holds the data directory and the log.

    Raises:
        DomainError: PostgreSQL is missing or too old, or the server does not start.
    """

    def __init__(self, source_major_version: int = 0) -> None:
        self._initdb = find_program("initdb", source_major_version).resolve()
        self._account = _select_server_account()
        self._server: subprocess.Popen[bytes] | None = None
        cluster_cleanup.remove_abandoned_clusters()
        self.directory = Path(tempfile.mkdtemp(prefix=cluster_cleanup.DIRECTORY_PREFIX))
        self._data_directory = self.directory / cluster_cleanup.DATA_NAME
        self._log_path = self.directory / cluster_cleanup.LOG_NAME
        self._exit_stack = ExitStack()
        try:
            self._register_cleanup()
            password = secrets.token_hex(16)
            with open(self._log_path, "ab", opener=_open_private_file) as log:
                fcntl.flock(log, fcntl.LOCK_EX)  # the server inherits the lock
                self._initialize_data_directory(password, log)
                port = self._start_server(log)
        except BaseException:
            self.close()
            raise
        self.address: Address = {
            "host": _HOST,
            "port": port,
            "user": _SUPERUSER,
            "password": password,
            "dbname": "postgres",
        }

    def close(self) -> None:
        """Stop the server, and delete its files. Idempotent."""
        self._exit_stack.close()
        if self._server:
            self._server.wait()

    def _register_cleanup(self) -> None:
        descriptor = os.open(self.directory, os.O_RDONLY)
        self._exit_stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        cleanup_process = subprocess.Popen(
            [sys.executable, "-I", "-S", cluster_cleanup.__file__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._exit_stack.callback(cleanup_process.communicate, b"\n")  # a forked child may also hold the pipe

    def _initialize_data_directory(self, password: str, log: IO[bytes]) -> None:
        self._data_directory.mkdir(0o700)
        password_path = self.directory / "password"
        with open(password_path, "w", opener=_open_private_file) as password_file:
            password_file.write(password)
        if self._account:
            self.directory.chmod(0o711)
            for path in (self._data_directory, password_path):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync", "--no-instructions"]
        initdb = self._start_program("initdb", [*options, f"--username={_SUPERUSER}", f"--pwfile={password_path}"], log)
        if initdb.wait():
            raise self._make_start_error()
        password_path.unlink()

    def _start_server(self, log: IO[bytes]) -> int:
        """Start the server, and return its port once it accepts connections."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        for _ in range(_START_ATTEMPT_COUNT):
            with socket.create_server((_HOST, 0)) as listener:
                port: int = listener.getsockname()[1]
            options = [f"--{name}={value}" for name, value in {**_SERVER_SETTINGS, "port": port}.items()]
            self._server = self._start_program("postgres", options, log)
            while self._server.poll() is None:
                if self._is_server_ready():
                    return port
                if time.monotonic() > deadline:
                    raise self._make_start_error()
                time.sleep(_POLL_SECONDS)
        raise self._make_start_error()

    def _is_server_ready(self) -> bool:
        try:
            return (self._data_directory / "postmaster.pid").read_text().split()[-1:] == ["ready"]
        except FileNotFoundError:
            return False

    def _start_program(self, name: str, options: list[str], log: IO[bytes]) -> subprocess.Popen[bytes]:
        identity: dict[str, Any] = {}
        if self._account:
            identity = {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        program = self._initdb.with_name(name)
        try:
            return subprocess.Popen(
                [program, "-D", self._data_directory, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},
                start_new_session=True,
                **identity,
            )
        except OSError as error:
            raise self._make_start_error(f"{program}: {error.strerror}") from error

    def _make_start_error(self, cause: str = "") -> DomainError:
        cause = cause or " ".join(self._log_path.read_text(errors="replace").split())[-_MAX_REPORTED_LOG_CHARS:]
        user = f" as user {self._account.pw_name}" if self._account else ""
        return DomainError(f"cannot start a PostgreSQL server{user}: {cause}; scratch_url= selects an existing server")


def _select_server_account() -> pwd.struct_passwd | None:
    """Return the account to run the server as if this process is root, which PostgreSQL refuses. Otherwise None."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
