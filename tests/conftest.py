"""Settings for every test, applied before any library reads them."""

import os
from contextlib import closing

import pytest

# Hugging Face's client passes this to a socket, which overflows on the very large values that some machines set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"


@pytest.fixture(scope="session")
def postgres_server():
    """Return the PostgreSQL server that all tests of this process share."""
    from tests.backends.postgres.server import PostgresServer

    with closing(PostgresServer()) as server:
        yield server
