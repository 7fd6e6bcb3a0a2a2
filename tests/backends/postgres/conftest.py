from contextlib import ExitStack, closing

import pytest

from actionproof.backends.factory import open_backend
from actionproof.backends.protocol import DEFAULT_NOW


@pytest.fixture(scope="module")
def open_postgres_backend(postgres_server):
    """Return a function that opens a backend on the shared server, from a source or from a script."""
    with ExitStack() as exit_stack:

        def open_on_shared_server(source=None, *, sql=None):
            source = source or postgres_server.create_database(sql)
            return exit_stack.enter_context(closing(open_backend(source, None, DEFAULT_NOW, postgres_server.url)))

        yield open_on_shared_server
