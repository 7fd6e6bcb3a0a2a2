"""Replace the source's location in a server's configuration with a placeholder, so that the server gets the copy."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from actionproof.backends.postgres.detection import URL_SCHEME, is_connection_string
from actionproof.errors import DomainError

_POSTGRES_URL = re.compile(URL_SCHEME.pattern + r"[^\s\"']*", re.I)
_SQLITE_URL_PREFIX = r"sqlite(?:\+\w+)?:///"
# What may precede a path that extends to the end of a value: an option's name, and the scheme of a URL.
_WHOLE_VALUE = re.compile(rf"(?P<prefix>(?:-[\w-]+=)?(?:{_SQLITE_URL_PREFIX}|file://)?)(?P<path>.+)", re.S)
_TOKEN = re.compile(rf"(?P<prefix>{_SQLITE_URL_PREFIX}|file://)?(?P<path>[^\s=,;:?\"']+)")


@dataclass(frozen=True)
class Source:
    """The user's real store.

    Attributes:
        location: A PostgreSQL connection string, or an absolute path without symbolic links.
        is_directory: Whether it is the `directory` of a domain, and not its `database`.
    """

    location: str
    is_directory: bool

    @property
    def database_name(self) -> str:
        """The name of the database in a connection string, or an empty string."""
        return _get_database_name(self.location)

    def contains_path(self, path: Path) -> bool:
        """Return whether `path` is inside a source that is a directory."""
        return self.is_directory and path.resolve().is_relative_to(self.location)

    def insert_placeholders(self, value: str, working_directory: Path) -> str:
        """Return an argument or a variable of a server, with a placeholder wherever it locates this source.

        Args:
            value: The argument, or the value of the variable.
            working_directory: The base of relative paths in `value`.

        Raises:
            DomainError: If the source is a PostgreSQL URL and `value` has the URL of another database.
        """
        if is_connection_string(self.location):
            value = _POSTGRES_URL.sub(self._replace_url, value)
            return value.replace(self.location, "{database_url}")

        def replace_path(match: re.Match[str]) -> str:
            placeholder = self._find_placeholder(match["path"], working_directory)
            return (match["prefix"] or "") + placeholder if placeholder else match[0]

        value = _WHOLE_VALUE.sub(replace_path, value)
        if not _TOKEN.fullmatch(self.location):  # the path has a separator of tokens, such as a space
            pattern = rf"{re.escape(self.location)}(?![\w.-])"
            value = re.sub(pattern, "{directory}" if self.is_directory else "{database_path}", value)
        return _TOKEN.sub(replace_path, value)

    def _replace_url(self, match: re.Match[str]) -> str:
        """Match by database name, because a server often has its own user or its own spelling of the host."""
        if match[0] != self.location and _get_database_name(match[0]) != self.database_name:
            raise DomainError("it has the URL of another PostgreSQL database, which is not copied; use {database_url}")
        scheme = match[0].partition("://")[0]
        return f"{{database_url:{scheme}}}" if "+" in scheme else "{database_url}"  # keeps a driver, such as asyncpg

    def _find_placeholder(self, text: str, working_directory: Path) -> str | None:
        path = working_directory / os.path.expanduser(text)
        is_path = os.path.exists(path) or ("/" in text and " " not in text and os.path.exists(path.parent))
        if not is_path:
            return None
        resolved_path = path.resolve()
        if resolved_path == Path(self.location):
            return "{directory}" if self.is_directory else "{database_path}"
        if self.contains_path(resolved_path):
            return f"{{directory}}/{resolved_path.relative_to(self.location).as_posix()}"
        return None


def resolve_source(location: str, is_directory: bool, base_directory: Path) -> Source:
    """Return the source that the key `database` or `directory` names. A path is relative to `base_directory`."""
    if is_connection_string(location) or "://" in location:
        return Source(location, is_directory)
    return Source(str((base_directory / os.path.expanduser(location)).resolve()), is_directory)


def _get_database_name(connection_string: str) -> str:
    match = re.search(r"dbname\s*=\s*([^\s&]+)", connection_string) or re.search(
        r"://[^/]*/([^?@]*)(\?|$)", connection_string
    )
    return unquote(match[1]) if match else ""
