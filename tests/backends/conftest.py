from tests.world.conftest import grade_scripts, make_sql_domain  # noqa: F401
