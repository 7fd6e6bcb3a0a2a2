"""The placeholders in a server's command and environment, such as `{database_url}`, and their values."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

URL_PART_NAMES = ("database_host", "database_port", "database_name", "database_user", "database_password")

_PLACEHOLDER = re.compile(
    r"\{(?P<name>database_[a-z]+|directory|base_url|port)(?:(?<=database_url):(?P<scheme>[a-z][\w+.:-]*))?\}"
)


def find_placeholder_names(texts: Iterable[str]) -> set[str]:
    """Return the names of the placeholders in `texts`."""
    return {match["name"] for text in texts for match in _PLACEHOLDER.finditer(text)}


def split_database_url(url: str) -> dict[str, str]:
    """Return the value of each of `URL_PART_NAMES`, or nothing if `url` has no credentials, as that of a file."""
    parts = urlsplit(url)
    if not parts.username or not parts.password:
        return {}
    query = dict(parse_qsl(parts.query))  # has the directory and the port of a Unix socket
    host, port = parts.hostname or query["host"], parts.port or query["port"]
    values = host, str(port), parts.path.removeprefix("/"), unquote(parts.username), unquote(parts.password)
    return dict(zip(URL_PART_NAMES, values, strict=True))


def substitute_placeholders(text: str, values: Mapping[str, str]) -> str:
    """Return `text` with each placeholder replaced. `{database_url:SCHEME}` also replaces the scheme of the URL."""

    def get_value(match: re.Match[str]) -> str:
        value = values[match["name"]]
        return match["scheme"] + value[value.index("://") :] if match["scheme"] else value

    return _PLACEHOLDER.sub(get_value, text)
