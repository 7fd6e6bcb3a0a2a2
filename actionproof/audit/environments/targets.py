"""Resolve the TARGET argument: a directory, an environment on the Hub, or an installed module."""

import os
import re
import shutil
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actionproof.audit.environments.access import SetupError
from actionproof.errors import InputError

DEFAULT_HUB_URL = "https://api.primeintellect.ai/api/v1/environmentshub"
MAX_SOURCE_BYTES = 2**30
_HUB_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(?:@(\w[\w.+-]*))?")
_IGNORED_NAMES = shutil.ignore_patterns(
    ".git", ".venv", "venv", "__pycache__", "*.egg-info", "node_modules", "outputs", "rlenv_audit_reports"
)


@dataclass(frozen=True)
class Target:
    """A verifiers environment. With neither `directory` nor `hub_url`, it is a module that is already installed."""

    id: str  # the report's `env_id`
    name: str  # the package's name
    directory: Path | None = None
    hub_url: str | None = None
    version: str | None = None
    pyproject: dict[str, Any] = field(default_factory=dict)

    @property
    def is_installed(self) -> bool:
        """Whether it names a module of an existing Python environment."""
        return not (self.directory or self.hub_url)

    @property
    def project_table(self) -> dict[str, Any]:
        """The `[project]` table of its pyproject.toml."""
        return dict(self.pyproject.get("project", {}))

    @property
    def uv_sources(self) -> dict[str, Any]:
        """The `[tool.uv.sources]` table of its pyproject.toml."""
        return dict(self.pyproject.get("tool", {}).get("uv", {}).get("sources", {}))

    @property
    def module_name(self) -> str:
        """The conventional import name of the package."""
        module_name = self.name.replace("-", "_")
        return module_name if self.is_installed else module_name.lower()


def resolve_target(spec: str) -> Target:
    """Return the target that `spec` names: a directory, `account/name[@version]` or a module name.

    Raises:
        InputError: If `spec` is none of these, or the directory's pyproject.toml is invalid.
    """
    path = Path(spec).expanduser()
    if spec and path.is_dir():
        return _read_directory_target(path.resolve())
    if match := _HUB_ID.fullmatch(spec):
        account, name, version = match.groups()
        hub_url = f"{os.environ.get('ACTIONPROOF_HUB_URL', DEFAULT_HUB_URL)}/{account}/{name}/@{version or 'latest'}"
        return Target(f"{account}/{name}", name, hub_url=hub_url, version=None if version == "latest" else version)
    if re.fullmatch(r"[A-Za-z_][\w-]*", spec):
        return Target(spec, spec)
    raise make_not_found_error(spec, "there is no such directory")


def _read_directory_target(directory: Path) -> Target:
    pyproject_path = directory / "pyproject.toml"
    try:
        pyproject = tomllib.loads(pyproject_path.read_text("utf-8-sig")) if pyproject_path.is_file() else {}
    except ValueError as error:
        raise SetupError(f"set-up failed: {pyproject_path} is not valid: {error}") from error
    name = str(pyproject.get("project", {}).get("name", directory.name))
    env_id = re.sub(r"[^\w.-]", "_", name).lstrip(".") or "environment"
    return Target(env_id, name, directory, pyproject=pyproject)


def make_not_found_error(spec: str, cause: str) -> InputError:
    """Return the error for a TARGET `spec` that names no environment."""
    return InputError(
        f"no such environment: {spec} ({cause}). A Hub id has the form account/name, such as primeintellect/gsm8k"
    )


def copy_source_tree(source: Path, destination: Path, can_read: Callable[[Path], bool]) -> None:
    """Copy a source directory without its generated files. A symbolic link is replaced by the file that it names.

    Raises:
        InputError: If `source` exceeds `MAX_SOURCE_BYTES`, or `can_read` rejects one of its files.
    """
    total_bytes = 0

    def copy_file(source_file: str, destination_file: str) -> None:
        nonlocal total_bytes
        if not can_read(Path(source_file)):
            raise InputError(f"{source_file} is outside the sandbox, or links outside it; permit it with --allow-read")
        total_bytes += os.path.getsize(source_file)
        if total_bytes > MAX_SOURCE_BYTES:
            raise InputError(f"{source} holds over {MAX_SOURCE_BYTES >> 30} GiB; name the environment's own directory")
        shutil.copyfile(source_file, destination_file)

    shutil.copytree(
        source,
        destination,
        ignore=_IGNORED_NAMES,
        copy_function=copy_file,
        ignore_dangling_symlinks=True,
        dirs_exist_ok=True,
    )


def find_module_name(target: Target, root: Path) -> str:
    """Return the module in `root` that has the name of `target`, or else the only one that mentions verifiers.

    Raises:
        InputError: If there is no such module.
    """
    names = [path.stem for path in sorted(root.iterdir()) if path.suffix == ".py" or (path / "__init__.py").is_file()]
    if target.module_name in names:
        return target.module_name
    candidates = [name for name in names if name != "tests" and "verifiers" in read_module_source(root, name)]
    if len(candidates) != 1:
        raise InputError(f"no such environment: {target.id} holds no module {target.module_name}")
    return candidates[0]


def read_module_source(root: Path, module_name: str) -> str:
    """Return the concatenated source of the module or package `module_name` in `root`."""
    paths = [root / f"{module_name}.py", *(root / module_name).rglob("*.py")]
    return "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())
