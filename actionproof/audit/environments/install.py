"""Install the target with uv. Its dependencies go in a cached virtual environment; the target is never cached."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from actionproof.audit.environments.access import SetupError
from actionproof.audit.environments.hub import fetch_hub_package
from actionproof.audit.environments.redaction import redact_text
from actionproof.audit.environments.sandbox import Sandbox, verify_sandbox
from actionproof.audit.environments.targets import (
    Target,
    copy_source_tree,
    find_module_name,
    make_not_found_error,
    read_module_source,
)
from actionproof.errors import InputError

UV_TIMEOUT_SECONDS = 1800
_CACHE_VERSION = 2
WORKER_DIRECTORY = Path(__file__).with_name("worker")
_PYTHON_SPECIFIER = re.compile(r"(?:\s*[<>=!~]=?\s*\d[\w.*]*\s*(?:,|$))*")
_DESCRIBE_INTERPRETER_CODE = """
import importlib.util, json, sys
spec = importlib.util.find_spec(sys.argv[1])
module_paths = list(spec.submodule_search_locations or [spec.origin]) if spec else None
print(json.dumps([[sys.prefix, sys.base_prefix, *sys.path], module_paths]))
"""


class VersionConstraints(NamedTuple):
    """A Python version specifier, and requirements to install beside the target's."""

    python: str
    requirements: list[str]


# The first entry that installs is used. Most environments accept any verifiers, whose latest release has no
# `load_environment`. Releases from 0.2 on also fail to import beside a newer `renderers` than their own.
LEGACY_API_CONSTRAINTS = [
    VersionConstraints("<3.14", ["verifiers>=0.1.11,<0.2"]),
    VersionConstraints("<3.14", ["verifiers<0.4", "renderers==0.1.12"]),
]
CURRENT_API_CONSTRAINTS = [
    VersionConstraints(">=3.12,<3.15", ["verifiers>=0.5.2", "renderers==0.4.1"]),  # else uv may pick an old Python
    VersionConstraints("<3.15", ["verifiers>=0.5.2", "renderers==0.4.1"]),
    VersionConstraints("<3.15", ["verifiers"]),
]


class Installation(NamedTuple):
    """How to import a target."""

    python: Path
    module_name: str
    import_paths: list[Path]  # to add to `sys.path`
    sandbox: Sandbox  # in which `python` and its packages are readable


def install_target(target: Target, python: str | None, scratch_directory: Path, sandbox: Sandbox) -> Installation:
    """Make a target importable.

    Args:
        target: The environment. If it is an installed module, nothing is installed.
        python: An interpreter to use as it is, or None to install the target's dependencies.
        scratch_directory: Receives the copy of the target.
        sandbox: Restricts the build scripts of the target and of its dependencies.

    Raises:
        InputError: If the target or `python` does not exist.
        SetupError: If the installation fails, or `sandbox` is enabled and unavailable.
    """
    source_directory = scratch_directory / "source"
    sandbox = sandbox.with_readable_paths(scratch_directory)
    if target.directory:
        sandbox = sandbox.with_readable_paths(target.directory)
        copy_source_tree(target.directory, source_directory, sandbox.can_read)  # a build writes into its source
    source_root = source_directory / "src" if (source_directory / "src").is_dir() else source_directory
    if python or target.is_installed:
        installation = _use_existing_python(target, python or sys.executable, source_root, scratch_directory, sandbox)
        if sandbox.is_enabled:
            verify_sandbox(scratch_directory)
        return installation

    requirement, index_url = fetch_hub_package(target) if target.hub_url else (str(source_directory), None)
    if sandbox.is_enabled:
        verify_sandbox(scratch_directory)
    site_directory = source_root
    if target.hub_url or target.project_table:
        site_directory = scratch_directory / "site"
        build_directory = scratch_directory / "build"
        build_python = str(target.project_table.get("requires-python", ""))
        _create_virtual_environment(build_directory, build_python)
        options = ["--refresh"] if target.hub_url else ["--no-sources"]
        if index_url:  # never a PyPI package of the same name
            options += ["--default-index", index_url]
        arguments = ["--no-deps", "--target", str(site_directory), *options, requirement]
        _install_packages(build_directory, arguments, scratch_directory, sandbox)
    module_name = find_module_name(target, site_directory)
    directory = _install_dependencies(target, site_directory, module_name, index_url, scratch_directory, sandbox)
    sandbox = sandbox.with_readable_paths(directory, *_list_base_python_paths(directory))
    return Installation(directory / "bin" / "python", module_name, [site_directory], sandbox)


def get_cache_directory() -> Path:
    """Return the directory of the cached virtual environments."""
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "actionproof"
    return Path(os.environ.get("ACTIONPROOF_CACHE") or default_directory).absolute() / "environments"


def _use_existing_python(
    target: Target, python: str, source_root: Path, scratch_directory: Path, sandbox: Sandbox
) -> Installation:
    """Return the installation in the user's interpreter `python`. No module of the target is imported."""
    if not (executable := shutil.which(os.path.expanduser(python))):
        raise InputError(f"--python {python}: no such program")
    interpreter = Path(executable).absolute()
    command = [str(interpreter), "-c", _DESCRIBE_INTERPRETER_CODE, target.module_name.replace(".", "_")]
    result = subprocess.run(command, cwd=scratch_directory, capture_output=True, text=True, errors="replace")
    if result.returncode or not result.stdout:
        raise InputError(f"--python {python} is not a working Python: it exited with code {result.returncode}")
    search_paths, module_paths = json.loads(result.stdout.splitlines()[-1])
    sandbox = sandbox.with_readable_paths(
        *_list_link_chain(interpreter), *(Path(path) for path in search_paths if path)
    )
    sandbox = replace(sandbox, variable_names=(*sandbox.variable_names, "PYTHONPATH"))
    if target.directory:
        return Installation(interpreter, find_module_name(target, source_root), [source_root], sandbox)
    if module_paths is None:
        cause = f"there is no such directory, and no module {target.module_name} is installed"
        raise make_not_found_error(target.id, cause)
    sandbox = sandbox.with_readable_paths(*map(Path, module_paths))  # an editable installation is not on `sys.path`
    return Installation(interpreter, target.module_name, [], sandbox)


def _list_link_chain(path: Path) -> list[Path]:
    """Return `path`, and each path that its symbolic links lead through."""
    if not path.is_symlink():
        return [path]
    return [path, *_list_link_chain(Path(os.path.normpath(path.parent / path.readlink())))]


def _list_base_python_paths(directory: Path) -> list[Path]:
    """Return the installation directory of the Python that the virtual environment `directory` was made from."""
    entries = dict(re.findall(r"(?m)^(\S+) = (.*)$", (directory / "pyvenv.cfg").read_text()))
    return [Path(entries["home"]).parent]


def _install_dependencies(
    target: Target,
    site_directory: Path,
    module_name: str,
    index_url: str | None,
    scratch_directory: Path,
    sandbox: Sandbox,
) -> Path:
    """Return a virtual environment with the dependencies of the package in `site_directory`."""
    requires_python = str(target.project_table.get("requires-python", ""))
    requirements: list[str] = []
    for distribution in distributions(path=[str(site_directory)]):
        requires_python = distribution.metadata.get("Requires-Python") or ""
        requirements = distribution.requires or []
    if target.directory and target.project_table.get("dependencies"):
        # The original pyproject.toml may locate dependencies by paths that are relative to it.
        requirement_arguments = ["-r", str(target.directory / "pyproject.toml")]
    else:
        requirement_arguments = ["--", *(requirement for requirement in requirements if "extra ==" not in requirement)]

    local_requirements = [requirement for requirement in requirements if "file:" in requirement]
    local_requirements += [name for name, source in target.uv_sources.items() if "path" in source]
    index_options = ["--index", index_url] if index_url else []
    reinstall_options = [f"--reinstall-package={re.split(r'[^\w.-]', entry)[0]}" for entry in local_requirements]
    cache_key_parts = [requirement for requirement in requirements if requirement != "verifiers"]
    if cache_key_parts:
        cache_key_parts += index_options
    if uv_table := target.pyproject.get("tool", {}).get("uv"):  # it can substitute another package for a requirement
        cache_key_parts.append(repr(uv_table))
    if local_requirements:
        cache_key_parts.append(str(target.directory))

    is_legacy_api = "def load_environment" in read_module_source(site_directory, module_name)
    errors = []
    for constraints in LEGACY_API_CONSTRAINTS if is_legacy_api else CURRENT_API_CONSTRAINTS:
        specifiers = {*requires_python.replace(" ", "").split(","), ">=3.11", constraints.python} - {""}
        try:
            return _sync_virtual_environment(
                python_specifier=",".join(sorted(specifiers, reverse=True)),
                arguments=[*index_options, *reinstall_options, *constraints.requirements, *requirement_arguments],
                cache_key_parts=[*constraints.requirements, *cache_key_parts],
                adapter_module="audit_legacy" if is_legacy_api else "audit_current",
                scratch_directory=scratch_directory,
                sandbox=sandbox,
            )
        except SetupError as error:
            errors.append(error)
    raise errors[-1]


def _sync_virtual_environment(
    python_specifier: str,
    arguments: list[str],
    cache_key_parts: list[str],
    adapter_module: str,
    scratch_directory: Path,
    sandbox: Sandbox,
) -> Path:
    """Run `uv pip install` with `arguments` in the cached environment for this key, and return its directory."""
    cache_key = hashlib.sha256(repr((_CACHE_VERSION, python_specifier, sorted(cache_key_parts))).encode()).hexdigest()[
        :16
    ]
    directory = get_cache_directory() / cache_key
    directory.parent.mkdir(parents=True, exist_ok=True)
    python = directory / "bin" / "python"
    with FileLock(directory.with_suffix(".lock")):  # outside the directory, which `uv venv --clear` empties
        if not (python.exists() and (directory / "pyvenv.cfg").exists()):  # a killed `uv venv` may leave only one
            _create_virtual_environment(directory, python_specifier)
        _install_packages(directory, arguments, scratch_directory, sandbox)
        marker_path = directory / f".{adapter_module}.compiled"
        if sandbox.is_enabled and not os.path.lexists(marker_path):
            # The worker cannot write bytecode here, and without it each start takes three times as long.
            code = f"import sys; sys.path.append({str(WORKER_DIRECTORY)!r}); import {adapter_module}"
            with suppress(SetupError):  # the worker reports a failed import
                _run_in_virtual_environment(directory, [python, "-I", "-c", code], scratch_directory, sandbox)
            with suppress(FileExistsError):
                marker_path.mkdir()
    return directory


def _install_packages(directory: Path, arguments: Sequence[str], scratch_directory: Path, sandbox: Sandbox) -> None:
    """Run `uv pip install` in `sandbox`, because it executes build scripts and the `.pth` files in `directory`."""
    command = _build_uv_command("pip", "install", "--python", directory / "bin" / "python", *arguments)
    _run_in_virtual_environment(directory, command, scratch_directory, sandbox.with_readable_paths(Path(command[0])))


def _run_in_virtual_environment(
    directory: Path, command: Sequence[str | Path], scratch_directory: Path, sandbox: Sandbox
) -> None:
    """Run `command` in `sandbox`, with write access to all of the virtual environment `directory` but its config."""
    base_paths = _list_base_python_paths(directory)
    sandbox = sandbox.with_readable_paths(WORKER_DIRECTORY, directory / "pyvenv.cfg", *base_paths)
    variables = sandbox.build_variables(scratch_directory)
    _run_install_command(sandbox.wrap_command(command, scratch_directory, [directory]), variables)


def _build_uv_command(*arguments: str | Path) -> list[str]:
    from uv import find_uv_bin

    return [find_uv_bin(), "--system-certs", "--quiet", "--color=never", *map(str, arguments)]


def _create_virtual_environment(directory: Path, python_specifier: str) -> None:
    """Run `uv venv` outside the sandbox, to find or download a Python. An empty specifier selects this Python."""
    if not _PYTHON_SPECIFIER.fullmatch(python_specifier):  # uv would execute a program's name or path
        raise SetupError(f"set-up failed: requires-python must be a version specifier, got {python_specifier!r}")

    def run_uv_venv(python: str | Path) -> None:
        command = _build_uv_command("venv", "--clear", "--no-project", "--python", python, directory)
        _run_install_command(command, dict(os.environ))

    run_uv_venv(python_specifier or sys.executable)
    # The sandbox mounts the prefix of the base Python. For a link in ~/.local/bin, that would be all of ~/.local.
    interpreter = directory / "bin" / "python"
    if interpreter.readlink().parent != interpreter.resolve().parent:
        run_uv_venv(interpreter.resolve())


def _run_install_command(command: list[str], variables: dict[str, str]) -> None:
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=UV_TIMEOUT_SECONDS,
            cwd="/",
            env=variables,
            start_new_session=True,  # no access to the user's terminal
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"set-up failed: installing took over {UV_TIMEOUT_SECONDS // 60} minutes") from None
    if result.returncode:
        stderr = " ".join(redact_text(result.stderr).split())
        if len(stderr) >= 1500:
            stderr = f"{stderr[:500]} … {stderr[-1000:]}"
        raise SetupError(f"set-up failed: it will not install: {stderr}")
