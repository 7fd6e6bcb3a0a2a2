"""Read any PostgreSQL source as the text of a plain dump."""

import os
import re
import subprocess
import tempfile
from collections.abc import Generator
from pathlib import Path

from psycopg.conninfo import make_conninfo

from actionproof.backends.postgres.address import Address, connect_to_server, parse_address, redact_password
from actionproof.backends.postgres.binaries import find_program
from actionproof.backends.postgres.detection import CUSTOM_DUMP_MAGIC, is_connection_string, read_header
from actionproof.errors import DomainError

type DumpLines = Generator[bytes]


class ServerSource:
    """A database on a server, which pg_dump reads in a read-only transaction."""

    description = "database="

    def __init__(self, connection_string: str) -> None:
        self._address = parse_address(self.description, connection_string)
        if "sslpassword" in self._address:  # it would be visible in pg_dump's arguments
            raise DomainError("database= must not contain sslpassword; put it in a service file, and pass service=")

    def read_major_version(self) -> int:
        """Return the major version of the server. Raise `DomainError` if it is unreachable."""
        with connect_to_server(self.description, self._address) as connection:
            return connection.info.server_version // 10_000

    def read_lines(self) -> DumpLines:
        """Yield the lines of the dump. Raise `DomainError` if pg_dump is missing or fails."""
        public_address = {key: value for key, value in self._address.items() if key != "password"}
        program = find_program("pg_dump", self.read_major_version())
        options = ["--create", "--encoding=UTF8", "--no-password", "--no-subscriptions", "--lock-wait-timeout=60s"]
        yield from _read_output(program, [*options, f"--dbname={make_conninfo(**public_address)}"], self._address)


class FileSource:
    """A file that pg_dump wrote, in plain or custom format."""

    def __init__(self, path: str) -> None:
        self.description = path
        self._path = os.path.abspath(os.path.expanduser(path))
        self._header = read_header(path)
        if b"-- PostgreSQL database cluster dump" in self._header:
            raise DomainError(f"{path} is a pg_dumpall file; dump the one database with pg_dump")

    def read_major_version(self) -> int:
        """Return the major version of the server that a plain dump names, or 0."""
        match = re.search(rb"^-- Dumped from database version (\d+)", self._header, re.M)
        return int(match[1]) if match else 0

    def read_lines(self) -> DumpLines:
        """Yield the lines of the dump. Raise `DomainError` if pg_restore is needed, and is missing or fails."""
        if self._header.startswith(CUSTOM_DUMP_MAGIC):
            yield from _read_output(find_program("pg_restore"), ["--create", "--file=-", self._path], {})
            return
        with open(self._path, "rb") as file:
            yield from file


def parse_source(source: str) -> ServerSource | FileSource:
    """Return the reader for a connection string or a path. It connects to nothing."""
    return ServerSource(source) if is_connection_string(source) else FileSource(source)


def _read_output(program: Path, options: list[str], address: Address) -> DumpLines:
    environment = os.environ | ({"PGPASSWORD": address["password"]} if "password" in address else {})
    with tempfile.TemporaryFile() as error_file:
        with subprocess.Popen(
            [program, *options], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=error_file, env=environment
        ) as process:
            assert process.stdout
            try:
                yield from process.stdout
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            error_file.seek(0)
            cause = redact_password(error_file.read().decode(errors="replace"), address)
            if "unsupported version" in cause:
                cause += f"; install a newer PostgreSQL than that of {program}, and add its bin directory to PATH"
            raise DomainError(f"cannot read database=: {cause}")
