"""Parse connection strings and connect to servers, with errors that never contain a password."""

from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from actionproof.backends.postgres.detection import URL_SCHEME
from actionproof.errors import DomainError
from actionproof.runtime.redaction import Redactor

type Address = dict[str, Any]  # libpq's connection parameters

_CONNECT_TIMEOUT_SECONDS = 10


def parse_address(parameter: str, connection_string: str) -> Address:
    """Return the parameters of a URL, of a SQLAlchemy URL or of libpq's keyword form.

    Raises:
        DomainError: `connection_string` is malformed. The message names `parameter`, and omits the value.
    """
    error = DomainError(
        f"{parameter} is not a valid PostgreSQL URL or connection string; "
        "write postgresql://user:password@host:port/name, with special characters percent-encoded"
    )
    if scheme := URL_SCHEME.match(connection_string):
        remainder = connection_string[scheme.end() :]
        # libpq would read part of such a password as the host or the database, and quote it in its errors.
        if remainder.count("@") > 1 or "@" in remainder.partition("/")[2]:
            raise error
        connection_string = f"postgresql://{remainder}"
    try:
        return {"connect_timeout": _CONNECT_TIMEOUT_SECONDS, **conninfo_to_dict(connection_string)}
    except (psycopg.Error, UnicodeError):
        pass  # raising here would chain libpq's message, which quotes the string
    raise error


def format_url(address: Address) -> str:
    """Return `address` as a URL. A TCP address has the plain form that every client library parses."""
    credentials = f"{quote(address['user'], safe='')}:{quote(address['password'], safe='')}"
    host, port, name = address["host"], address["port"], address["dbname"]
    query: Address = {key: address[key] for key in ("sslmode", "sslrootcert") if key in address}
    if host.startswith(("/", "@")):
        return f"postgresql://{credentials}@/{name}?{urlencode({'host': host, 'port': port})}"
    location = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return f"postgresql://{credentials}@{location}/{name}?{urlencode(query)}".removesuffix("?")


def connect_to_server(description: str, address: Address) -> psycopg.Connection[Any]:
    """Return a connection in autocommit mode.

    Raises:
        DomainError: The connection failed. The message names `description`.
    """
    try:
        return psycopg.connect(**address, autocommit=True)
    except psycopg.Error as error:
        cause = redact_password(str(error), address)
    raise DomainError(f"cannot connect to {description}: {cause}")


def redact_password(message: str, address: Address) -> str:
    """Return `message` on one line, without the password of `address`."""
    secrets = [address["password"]] if address.get("password") else []
    return " ".join(Redactor(secrets).redact_text(message).split())
