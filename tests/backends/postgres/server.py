"""A PostgreSQL server for tests. It holds their source databases, and serves as their `scratch_url`."""

import subprocess
from itertools import count

import psycopg

from actionproof.backends.postgres.address import format_url
from actionproof.backends.postgres.binaries import find_program
from actionproof.backends.postgres.cluster import PrivateCluster


class PostgresServer:
    """A private cluster, which `url` connects to as the superuser."""

    def __init__(self):
        self._cluster = PrivateCluster()
        self._database_numbers = count()
        self.address = self._cluster.address
        self.url = format_url(self.address)

    def create_database(self, sql):
        """Create a database, run `sql` in it, and return its URL."""
        name = f"source_{next(self._database_numbers)}"
        self.run_query(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        url = format_url(self.address | {"dbname": name})
        self.run_query(sql, url)
        return url

    def run_query(self, sql, url=None):
        """Run `sql` in the database at `url`, and return its rows, if any."""
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def dump_database(self, url, *options):
        """Return the output of pg_dump."""
        return subprocess.check_output([find_program("pg_dump"), *options, url])

    def close(self):
        self._cluster.close()
