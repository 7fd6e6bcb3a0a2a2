"""Restrict third-party code: the environment variables that it receives, and the files that it can access."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from actionproof.audit.environments.access import SetupError
from actionproof.audit.environments.records import truncate_line
from actionproof.errors import InputError

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PROCESS_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "OMP_NUM_THREADS", *_CERTIFICATE_VARIABLES)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_NO_TELEMETRY_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "WANDB_MODE": "disabled",
}
_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys", "/nix/store")
# The network is shared, because an environment downloads its data and calls the model.
_NAMESPACE_OPTIONS = ("--unshare-all", "--share-net", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")


@dataclass(frozen=True)
class Sandbox:
    """The access that a target's code has, during its installation and in its worker process.

    Attributes:
        is_enabled: Whether commands run under bubblewrap. If not, only the variables are restricted.
        variable_names: The user's environment variables that the code receives, beyond those that any process needs.
        readable_paths: The files and directories that it can read, beyond the system's.
    """

    is_enabled: bool = True
    variable_names: tuple[str, ...] = ()
    readable_paths: tuple[Path, ...] = ()

    def with_readable_paths(self, *paths: Path) -> Self:
        """Return a copy that can also read `paths`, except any that contains the home directory."""
        allowed_paths = [path for path in paths if not _contains_home_directory(path)]
        return replace(self, readable_paths=(*self.readable_paths, *allowed_paths))

    def can_read(self, path: Path) -> bool:
        """Return whether `path`, with symbolic links resolved, is under one of `readable_paths`."""
        return not self.is_enabled or any(path.resolve().is_relative_to(root.resolve()) for root in self.readable_paths)

    def build_variables(self, scratch_directory: Path) -> dict[str, str]:
        """Return the environment variables of a command whose temporary files go in `scratch_directory`."""
        proxy_names = [name for name in _PROXY_VARIABLES if "@" not in os.environ.get(name, "")]  # "@": a password
        names = [*_PROCESS_VARIABLES, *proxy_names, *self.variable_names]
        variables = {name: os.environ[name] for name in names if name in os.environ} | _NO_TELEMETRY_VARIABLES
        if self.is_enabled:
            variables["HOME"] = str(scratch_directory / "home")
        return variables

    def wrap_command(
        self,
        command: Sequence[str | Path],
        scratch_directory: Path,
        writable_paths: Sequence[Path] = (),
        dies_with_parent: bool = True,
    ) -> list[str]:
        """Return the arguments that run `command` in the sandbox.

        Args:
            command: The program and its arguments.
            scratch_directory: Is writable, and holds the command's home directory.
            writable_paths: Other writable directories. An entry of `readable_paths` inside one stays read-only.
            dies_with_parent: Whether it is killed at once, with no teardown, when the audit is killed.

        Raises:
            SetupError: If the sandbox is enabled and bubblewrap is not installed.
        """
        if not self.is_enabled:
            return list(map(str, command))
        arguments: list[str | Path] = [_find_bubblewrap(), *_NAMESPACE_OPTIONS, "--tmpfs", "/tmp"]
        if dies_with_parent:
            arguments.append("--die-with-parent")
        for directory in _SYSTEM_DIRECTORIES:
            arguments += ["--ro-bind-try", directory, directory]
        if Path.home().parent != Path.home():
            arguments += ["--tmpfs", Path.home()]  # it may be inside a system directory

        network_files = [Path("/etc/resolv.conf").resolve()]
        network_files += [Path(os.environ[name]).absolute() for name in _CERTIFICATE_VARIABLES if os.environ.get(name)]
        readable_paths = self.with_readable_paths(*network_files).readable_paths
        mount_options = {path.resolve(): "--ro-bind-try" for path in readable_paths}
        mount_options |= {path.resolve(): "--bind" for path in (scratch_directory, *writable_paths)}
        for path, option in sorted(mount_options.items()):  # parents first
            arguments += [option, path, path]

        # A path that goes through a symbolic link becomes a link to its mount, unless a mount already contains it.
        visible_paths = [*map(Path, _SYSTEM_DIRECTORIES), *mount_options]
        for path in sorted({*readable_paths, scratch_directory, *writable_paths}):
            if not any(map(path.is_relative_to, visible_paths)):
                arguments += ["--symlink", path.resolve(), path]
                visible_paths.append(path)
        arguments += ["--dir", scratch_directory / "home"]
        return list(map(str, [*arguments, "--", *command]))


def create_sandbox(is_enabled: bool, variable_names: Iterable[str], readable_paths: Iterable[Path]) -> Sandbox:
    """Validate `--pass-env` and `--allow-read`, and return the sandbox that they describe.

    Raises:
        InputError: If one of `variable_names` is not set, or one of `readable_paths` does not exist.
    """
    sandbox = Sandbox(is_enabled, tuple(variable_names), tuple(path.expanduser().resolve() for path in readable_paths))
    for name in sandbox.variable_names:
        if "=" in name:
            raise InputError(f"--pass-env takes a name without a value; export {name.partition('=')[0]} first")
        if name not in os.environ:
            raise InputError(f"--pass-env {name}: the variable is not set")
    for path in sandbox.readable_paths:
        if not path.exists():
            raise InputError(f"--allow-read {path}: no such file or directory")
    return sandbox


def verify_sandbox(scratch_directory: Path) -> None:
    """Raise `SetupError` unless bubblewrap can start a process here, with `scratch_directory` mounted."""
    command = Sandbox().wrap_command(["/bin/sh", "-c", ":"], scratch_directory)
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd="/", env={})
    if result.returncode:
        raise _make_unavailable_error(f"bubblewrap failed: {truncate_line(result.stderr)}")


def _find_bubblewrap() -> str:
    if not (executable := shutil.which("bwrap")):
        raise _make_unavailable_error("bwrap is not on PATH; on Linux, install the package bubblewrap")
    return executable


def _make_unavailable_error(cause: str) -> SetupError:
    return SetupError(
        f"the environment's code was not run, because no sandbox is available ({cause}). "
        "If you trust the code with your files, pass --unsandboxed"
    )


def _contains_home_directory(path: Path) -> bool:
    return Path.home().resolve().is_relative_to(path.resolve())
