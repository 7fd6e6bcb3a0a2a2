from tests.world.conftest import grade, scripted  # noqa: F401
