"""Find the installed PostgreSQL programs."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from actionproof.errors import DomainError

MIN_MAJOR_VERSION = 15

_DEBIAN_DIRECTORY = Path("/usr/lib/postgresql")


def find_program(name: str, source_major_version: int = 0) -> Path:
    """Return the newest installation of the program `name`.

    Args:
        name: Such as `initdb` or `pg_dump`.
        source_major_version: The major version of the source database, if it is known.

    Raises:
        DomainError: The program is missing, or older than the source or than `MIN_MAJOR_VERSION`.
    """
    required_version = max(source_major_version, MIN_MAJOR_VERSION)
    versions = {path: _read_major_version(path) for path in dict.fromkeys(_iterate_candidates(name))}
    newest = max(versions, key=versions.__getitem__, default=None)
    if newest and versions[newest] >= required_version:
        return newest
    finding = f"{newest} is version {versions[newest]}" if newest else "it is not installed"
    raise DomainError(f"this database needs {name} of {format_install_hint(required_version, finding)}")


def format_install_hint(major_version: int, finding: str) -> str:
    """Return the end of an error message: the required version, what was found, and how to install it."""
    return (
        f"PostgreSQL {major_version} or later, and {finding}; install it with `apt install postgresql`, "
        "`brew install postgresql` or `conda install -c conda-forge postgresql`, and add its bin directory to PATH"
    )


def _iterate_candidates(name: str) -> Iterator[Path]:
    if path := shutil.which(name):
        yield Path(path).absolute()
    if pg_config := shutil.which("pg_config"):
        directory = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.strip()
        if directory and (path := shutil.which(name, path=directory)):
            yield Path(path)
    yield from _DEBIAN_DIRECTORY.glob(f"*/bin/{name}")


def _read_major_version(program: Path) -> int:
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    match = re.search(r"\(PostgreSQL\) (\d+)", output)
    return int(match[1]) if match else 0
