from tests.world.conftest import bank  # noqa: F401
