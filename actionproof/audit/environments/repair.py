"""Patch a copy of an environment, for the defects that need no judgement."""

import difflib
import json
import shutil
import tempfile
from collections.abc import Callable, Set
from importlib.metadata import distributions
from pathlib import Path

from actionproof.audit.environments.install import Installation
from actionproof.audit.environments.records import EnvironmentInfo
from actionproof.audit.environments.render import TEMPLATES
from actionproof.audit.environments.targets import Target, copy_source_tree
from actionproof.errors import InputError

ROW_DEFECTS = {"duplicated", "unanswered", "malformed"}
RUBRIC_DEFECTS = {"format_unpaid", "not_finite"}  # only the `load_environment` API has rubrics
PATCH_HEADER = "# Added by `actionproof audit env --repair`."


def validate_repair_directory(directory: Path, target: Target) -> None:
    """Raise `InputError` unless `directory` is new or empty, and is outside `target`."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir()) or directory.samefile(".")):
        raise InputError(f"--repair {directory} must be a new or empty directory, and not the current one")
    if target.directory and directory.resolve().is_relative_to(target.directory):
        raise InputError(f"--repair {directory} is inside the environment; name a directory beside it")


def write_repair(
    target: Target, installation: Installation, environment: EnvironmentInfo, finding_kinds: Set[str], directory: Path
) -> str:
    """Write a patched copy of an environment.

    Args:
        target: The environment.
        installation: Where it was installed.
        environment: Its metadata.
        finding_kinds: The kinds of the audit's findings. Those without a patch are ignored.
        directory: The destination.

    Returns:
        The unified diff. It is empty if nothing can be patched, and then nothing is written.
    """
    is_legacy_api = environment.api == "load_environment"
    finding_kinds = finding_kinds & (ROW_DEFECTS | RUBRIC_DEFECTS if is_legacy_api else ROW_DEFECTS)
    if not environment.parser_tags:  # it has no parser to hand to its rubric
        finding_kinds -= {"format_unpaid"}
    if not finding_kinds or not environment.module_file:
        return ""
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    patch = TEMPLATES.get_template("repair.py.jinja").render(
        header=PATCH_HEADER, kinds=finding_kinds, is_legacy_api=is_legacy_api
    )
    with tempfile.TemporaryDirectory(
        prefix=f".{directory.name}.", dir=directory.parent
    ) as temporary_root:  # for an atomic rename
        temporary_copy = Path(temporary_root, "copy")
        diff = _write_patched_copy(target, installation, Path(environment.module_file), patch, temporary_copy)
        temporary_copy.replace(directory)
    return diff


def _write_patched_copy(
    target: Target, installation: Installation, module_file: Path, patch: str, directory: Path
) -> str:
    module_name = installation.module_name
    # The target's code reported `module_file`, and may have created symbolic links.
    can_read = installation.sandbox.can_read
    is_package = module_file.name == "__init__.py"
    relative_path = Path(module_name, "__init__.py") if is_package else Path(f"{module_name}.py")
    if target.directory:
        copy_source_tree(target.directory, directory, can_read)
        relative_path = min(
            (path.relative_to(directory) for path in directory.rglob(str(relative_path))),
            key=lambda path: len(path.parts),
        )
    else:
        _recreate_source_tree(target, module_file.parent if is_package else module_file, directory, can_read)
    original = (directory / relative_path).read_bytes().decode(errors="surrogateescape")
    patched = f"{original.rstrip()}\n\n\n{patch}"
    (directory / relative_path).write_bytes(patched.encode(errors="surrogateescape"))
    original_lines, patched_lines = (
        text.encode(errors="replace").decode().splitlines(keepends=True) for text in (original, patched)
    )
    return "".join(difflib.unified_diff(original_lines, patched_lines, f"a/{relative_path}", f"b/{relative_path}"))


def _recreate_source_tree(target: Target, module_path: Path, directory: Path, can_read: Callable[[Path], bool]) -> None:
    """Build an installable project in `directory` from the installed module at `module_path`."""
    distribution = next(iter(distributions(name=target.name, path=[str(module_path.parent)])), None)
    top_level_names = {module_path.name} | {path.parts[0] for path in (distribution and distribution.files) or []}
    included_names = sorted(
        name
        for name in top_level_names
        if not name.endswith((".dist-info", ".pth")) and name not in ("..", "bin", "__pycache__", "pyproject.toml")
    )
    directory.mkdir(parents=True, exist_ok=True)
    for name in included_names:
        source = module_path.parent / name
        if source.is_dir():
            copy_source_tree(source, directory / name, can_read)
        elif can_read(source):
            shutil.copyfile(source, directory / name)
    project = {
        "name": target.name,
        "version": distribution.version if distribution else "0",
        "requires-python": (distribution and distribution.metadata.get("Requires-Python")) or ">=3.11",
        "dependencies": (distribution and distribution.requires) or ["verifiers"],
    }
    lines = [f"{key} = {json.dumps(value)}" for key, value in project.items()]
    build_table = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"'
    text = "\n".join(
        [
            "[project]",
            *lines,
            "",
            build_table,
            "",
            "[tool.hatch.build]",
            f"only-include = {json.dumps(included_names)}",
            "",
        ]
    )
    (directory / "pyproject.toml").write_text(text)
