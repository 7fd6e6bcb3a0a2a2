"""Hash the user's own code: some files, and the files that they import from outside the installed libraries."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


def hash_bytes(data: bytes) -> str:
    """Return a short hash that does not depend on line endings."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]


def combine_hashes(hashes: list[str]) -> str | None:
    """Return one hash for several, the hash itself for one, or None for none."""
    if len(hashes) > 1:
        return hash_bytes(" ".join(hashes).encode())
    return hashes[0] if hashes else None


def compute_source_hash(files: Iterable[Path]) -> str | None:
    """Return a hash of `files` and their imports, or None if none of them is the user's.

    Imports are parsed and not run, so those inside functions count too.
    """
    pending_files = [file.resolve() for file in files]
    root_directories = {file.parent for file in pending_files}
    hashes: dict[Path, str] = {}
    while pending_files:
        file = pending_files.pop()
        if file in hashes or not file.is_file() or _PACKAGE_DIRECTORY in file.parents:
            continue
        source = file.read_bytes()
        hashes[file] = hash_bytes(source)
        with suppress(SyntaxError):
            candidates = map(Path.resolve, _iterate_import_candidates(ast.parse(source), file, root_directories))
            pending_files += [path for path in candidates if _LIBRARY_DIRECTORY_NAMES.isdisjoint(path.parts)]
    return combine_hashes(sorted(hashes.values()))


def _iterate_import_candidates(tree: ast.AST, file: Path, root_directories: set[Path]) -> Iterator[Path]:
    """Yield every file that an import statement in `tree` could load."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            module_names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            module_names, level = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names], node.level
        else:
            continue
        for module_name in module_names:
            parts = module_name.split(".")
            directories = file.parents[level - 1 : level] if level else _find_directories(parts[0], root_directories)
            for directory in directories:
                for part in parts:
                    yield directory / f"{part}.py"
                    yield directory / part / "__init__.py"
                    directory /= part


def _find_directories(module_name: str, root_directories: set[Path]) -> set[Path]:
    """Return the directories that may contain a top-level module."""
    if module_name in sys.stdlib_module_names:
        return set()
    with suppress(ValueError):  # a module in sys.modules that has no spec
        if spec := importlib.util.find_spec(module_name):
            locations = spec.submodule_search_locations or filter(None, [spec.origin])
            return {Path(location).parent for location in locations}
    return root_directories
