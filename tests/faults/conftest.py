from tests.world.conftest import bank, grade_scripts, make_sql_domain  # noqa: F401
