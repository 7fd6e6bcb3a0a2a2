"""One process's copy of a source: the server, the loaded databases, and the connections to them."""

import os
import sys
from contextlib import ExitStack, closing

import psycopg

from actionproof.backends.driver_guard import run_unguarded
from actionproof.backends.postgres.address import Address, connect_to_server, format_url
from actionproof.backends.postgres.binaries import format_install_hint
from actionproof.backends.postgres.connection import Connection
from actionproof.backends.postgres.engine_pool import EnginePool
from actionproof.backends.postgres.loading import DumpLoader
from actionproof.backends.postgres.schema import Schema, read_schema
from actionproof.backends.postgres.scratch import ScratchDatabase
from actionproof.backends.postgres.source import FileSource, ServerSource
from actionproof.backends.postgres.storage import RowStorage
from actionproof.backends.postgres.triggers import install_triggers
from actionproof.errors import DomainError


class DatabaseCopy:
    """Loads `source` on the server at `scratch_address` or, if that is None, on a private cluster.

    Args:
        source: The database to copy.
        scratch_address: Connects to an existing server as a superuser.
        schema: The schema of an earlier copy of `source`, whose table objects callers already hold.

    Attributes:
        process_id: The process that owns the copy.
        schema: The tables and sequences.
        fingerprint: A hash of the loaded schema, rows and settings.
        engine_pool: Holds the URL of the working database, and its SQLAlchemy engine.

    Raises:
        DomainError: No server is available, or `source` cannot be loaded.
    """

    def __init__(
        self, source: ServerSource | FileSource, scratch_address: Address | None, schema: Schema | None
    ) -> None:
        self.process_id = os.getpid()
        self._exit_stack = ExitStack()
        self._storage: RowStorage | None = None
        self._connections: dict[str, Connection] = {}  # by database name
        try:
            # A dump file often loads on an older server, but pg_dump refuses to read from a newer one.
            required_version = source.read_major_version() if isinstance(source, ServerSource) else 0
            self._scratch = self._open_scratch_database(scratch_address, required_version)
            self.engine_pool = EnginePool(format_url(self._scratch.client_address), self._scratch.name)
            self._exit_stack.callback(self._close_connections)
            self._load_template(source, schema)
            self.get_storage()
        except BaseException:
            self.close()
            raise

    def get_storage(self) -> RowStorage:
        """Return the session that restores and captures. If the database's state is unknown, it is cloned again."""
        if self._storage is None or self._storage.diff is None:
            self._close_connections()
            try:
                self._scratch.clone_template()
            except psycopg.Error as error:
                raise DomainError(f"cannot create the scratch database: {error}") from error
            self._storage = RowStorage(self._scratch.admin_address, self.schema)
        return self._storage

    def get_connection(self, is_template: bool) -> Connection:
        """Return the `db` on the working database or on the read-only template, reconnecting if it is broken."""
        name = self._scratch.template_name if is_template else self._scratch.name
        self.engine_pool.database_name = name
        connection = self._connections.get(name)
        if connection is None or not connection.is_reusable:
            if connection:
                connection.disconnect()
            address: Address = self._scratch.client_address | {"dbname": name, "client_encoding": "UTF8"}
            connection = Connection.connect(**address)
            connection.engine_pool = self.engine_pool
            self._connections[name] = connection
        return connection

    def close(self) -> None:
        """Remove the copy, unless this is a forked child of its owner. Idempotent."""
        if self.process_id == os.getpid():
            run_unguarded(self._exit_stack.close)  # garbage collection can call this inside another domain's tool

    def _open_scratch_database(self, scratch_address: Address | None, required_version: int) -> ScratchDatabase:
        if scratch_address is not None:
            return self._exit_stack.enter_context(closing(ScratchDatabase(scratch_address)))
        if sys.platform == "win32":
            raise DomainError("on Windows, a PostgreSQL domain needs scratch_url=")
        from actionproof.backends.postgres.cluster import PrivateCluster

        cluster = self._exit_stack.enter_context(closing(PrivateCluster(required_version)))
        scratch = ScratchDatabase(cluster.address)
        self._exit_stack.callback(scratch.close)
        self._exit_stack.callback(scratch.disconnect)
        return scratch

    def _load_template(self, source: ServerSource | FileSource, schema: Schema | None) -> None:
        scratch = self._scratch
        try:
            scratch.create_template()
            address = scratch.admin_address | {"dbname": scratch.template_name}
            with (
                connect_to_server("the scratch database", address) as connection,
                closing(source.read_lines()) as lines,
            ):
                # The client role must own the objects, and only a superuser can create every kind of extension.
                connection.execute(f"GRANT ALL ON SCHEMA public TO {scratch.name}".encode())
                connection.execute(f"ALTER ROLE {scratch.name} SUPERUSER; SET ROLE {scratch.name}".encode())
                loader = DumpLoader(connection, lines)
                self.fingerprint = loader.load_dump()
                connection.execute("RESET ROLE; RESET ALL; SET client_encoding = 'UTF8'; SET statement_timeout = 0")
                connection.execute(f"ALTER ROLE {scratch.name} NOSUPERUSER".encode())
                for setting in loader.settings:
                    connection.execute(f"ALTER ROLE {scratch.name} ".encode() + setting)
                self.schema = schema or read_schema(connection)
                install_triggers(connection, self.schema)
                connection.execute("VACUUM ANALYZE")
        except psycopg.Error as error:
            message = f"cannot load {source.description}: {error.diag.message_primary or error}"
            if (source_version := source.read_major_version()) > scratch.major_version:
                finding = f"the scratch server is version {scratch.major_version}"
                message += f"; it may need {format_install_hint(source_version, finding)}"
            raise DomainError(message) from None

    def _close_connections(self) -> None:
        self.engine_pool.close_connections()
        while self._connections:
            self._connections.popitem()[1].disconnect()
        if self._storage:
            self._storage.close()
            self._storage = None
