import pytest

from tests.connect.support import run_server


@pytest.fixture(scope="session")
def openenv_url():
    pytest.importorskip("openenv")
    with run_server("openenv", "--domain", "shop", "--domain", "bank") as process:
        yield process.url
