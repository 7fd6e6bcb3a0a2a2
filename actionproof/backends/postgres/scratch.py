"""Create and drop the databases and the role of one copy, on a private cluster or on the user's scratch server."""

import secrets
from contextlib import suppress

import psycopg

from actionproof.backends.driver_guard import SCRATCH_DATABASE_NAMES
from actionproof.backends.postgres.address import Address, connect_to_server
from actionproof.backends.postgres.binaries import MIN_MAJOR_VERSION
from actionproof.errors import DomainError

_NAME_PREFIX = "actionproof_scratch_"
_TEMPLATE_SUFFIX = "_loaded"
# A copy's owner stays connected with the copy's name as its application_name, so one without a session is abandoned.
_ABANDONED_NAMES_QUERY = f"""
    SELECT rolname FROM pg_roles WHERE rolname ~ '^{_NAME_PREFIX}[0-9a-f]{{24}}$'
    AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = rolname)"""


class ScratchDatabase:
    """A template database that holds the loaded source, a working database cloned from it, and a role for clients.

    Args:
        server_address: Connects to the server as a superuser.

    Attributes:
        name: The name of the working database, and of the role.
        template_name: The name of the template database.
        admin_address: Connects to the working database as the superuser.
        client_address: Connects to it as the role, which owns its tables and has no rights on the server.

    Raises:
        DomainError: The server is unreachable or too old, or the user is not a superuser.
    """

    def __init__(self, server_address: Address) -> None:
        self.name = _NAME_PREFIX + secrets.token_hex(12)
        self.template_name = self.name + _TEMPLATE_SUFFIX
        server_address = {**server_address, "application_name": self.name}
        self._connection = connect_to_server("scratch_url=", server_address)
        info = self._connection.info
        self.major_version = info.server_version // 10_000
        location = {"host": info.host, "port": info.port, "dbname": self.name}
        self.admin_address: Address = server_address | location
        self.client_address: Address = {key: value for key, value in server_address.items() if key.startswith("ssl")}
        self.client_address |= location | {"user": self.name, "password": secrets.token_hex(16)}
        if info.parameter_status("is_superuser") != "on" or self.major_version < MIN_MAJOR_VERSION:
            finding = f"got user {info.user!r} on version {self.major_version}"
            self._connection.close()
            raise DomainError(f"scratch_url= needs a superuser on PostgreSQL {MIN_MAJOR_VERSION} or later, {finding}")

    def create_template(self) -> None:
        """Drop the copies that killed processes left, and create the role and the empty template database."""
        execute = self._connection.execute
        execute("SET idle_session_timeout = 0; SET statement_timeout = 0")
        for (name,) in execute(_ABANDONED_NAMES_QUERY).fetchall():
            self._drop_copy(name)
        SCRATCH_DATABASE_NAMES.update([self.name, self.template_name])
        password = self.client_address["password"].encode()
        verifier = self._connection.pgconn.encrypt_password(password, self.name.encode()).decode()
        execute(f"CREATE ROLE {self.name} LOGIN BYPASSRLS PASSWORD '{verifier}'")
        # ICU's root locale sorts and folds case in the same way on every machine.
        locale = "ENCODING 'UTF8' LOCALE 'C' LOCALE_PROVIDER icu ICU_LOCALE 'und'"
        execute(f"CREATE DATABASE {self.template_name} TEMPLATE template0 {locale}")
        self._restrict_access(self.template_name)
        execute(f"ALTER ROLE {self.name} IN DATABASE {self.template_name} SET default_transaction_read_only = on")
        for setting in ("synchronize_seqscans = off", "max_parallel_workers_per_gather = 0"):  # both reorder rows
            execute(f"ALTER ROLE {self.name} SET {setting}")

    def clone_template(self) -> None:
        """Create the working database, or replace it. The template must have no connections."""
        self._connection.execute(f"DROP DATABASE IF EXISTS {self.name} WITH (FORCE)")
        self._connection.execute(f"CREATE DATABASE {self.name} TEMPLATE {self.template_name} STRATEGY FILE_COPY")
        self._restrict_access(self.name)

    def close(self) -> None:
        """Drop the databases and the role. Idempotent."""
        SCRATCH_DATABASE_NAMES.difference_update([self.name, self.template_name])
        self._drop_copy(self.name)
        self._connection.close()

    def disconnect(self) -> None:
        """Close the connection and drop nothing, for a server that is about to be removed."""
        self._connection.close()

    def _restrict_access(self, database_name: str) -> None:
        self._connection.execute(f"REVOKE ALL ON DATABASE {database_name} FROM PUBLIC")
        self._connection.execute(f"GRANT ALL ON DATABASE {database_name} TO {self.name}")

    def _drop_copy(self, name: str) -> None:
        with suppress(psycopg.Error):  # the next run tries again
            for database_name in (name, name + _TEMPLATE_SUFFIX):
                self._connection.execute(f"DROP DATABASE IF EXISTS {database_name} WITH (FORCE)")
            self._connection.execute(f"DROP ROLE IF EXISTS {name}")
