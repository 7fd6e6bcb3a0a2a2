"""examples/stacks, on the third-party software that they name."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.episodes.verify import verify
from actionproof.tools.servers.placeholders import split_database_url

EXAMPLES = Path(__file__).parents[2] / "examples/stacks"
CHINOOK_PATH = Path(os.environ.get("ACTIONPROOF_DATA", ""), "chinook/chinook.sqlite")
MCP_REQUIREMENTS = ["postgres-mcp", "mcp-server-sqlite", "mcp<2"]
WEB_REQUIREMENTS = ["fastapi", "uvicorn", "sqlalchemy[asyncio]", "asyncpg", "django", "psycopg[binary]"]
# The columns of Pagila that the tasks use.
RENTALS_SQL = """
CREATE TABLE customer (customer_id serial PRIMARY KEY, email text);
CREATE TABLE rental (
    rental_id serial PRIMARY KEY, rental_date timestamptz, inventory_id int, customer_id int REFERENCES customer,
    staff_id int, last_update timestamptz DEFAULT now()
);
INSERT INTO customer (email) SELECT n || '@example.com' FROM generate_series(1, 599) n;
"""

pytestmark = pytest.mark.install


@pytest.fixture(scope="module", autouse=True)
def install_software(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stacks") / "env"
    uv = [sys.executable, "-m", "uv", "--system-certs"]
    subprocess.run([*uv, "venv", "--python", sys.executable, directory], check=True)
    subprocess.run([*uv, "pip", "install", "--python", directory, *MCP_REQUIREMENTS, *WEB_REQUIREMENTS], check=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)
        yield


def load_example(name):
    return ap.load_domain(f"{EXAMPLES / name}.py:{name}")


def run_setup_command(command, **variables):
    subprocess.run(command.split(), cwd=EXAMPLES, env=os.environ | variables, check=True)


def assert_policies_are_separated(domain):
    assert ap.prove("careful", domain, max_faults=1, tasks=len(domain.tasks)).status == "proved"
    assert ap.prove("trusting", domain, max_faults=1, tasks=1).status == "refuted"
    episode = ap.play(ap.load_policy("careful"), domain.open(seed=3, faults=["timeout:after"]))
    domain.get_task_instance.cache_clear()  # so that the calls run again
    assert episode.verdict.outcome == "success" and verify(episode, domain) == []


def test_prove_works_on_postgres_mcp(postgres_server, monkeypatch):
    monkeypatch.setenv("PAGILA_DB", postgres_server.create_database(RENTALS_SQL))
    assert_policies_are_separated(load_example("rentals"))


def test_prove_works_on_fastapi_app(postgres_server, monkeypatch):
    url = postgres_server.create_database("SELECT 1")
    run_setup_command("python invoices_app.py", DATABASE_URL=url.replace("postgresql", "postgresql+asyncpg", 1))
    monkeypatch.setenv("INVOICES_DB", url)
    assert_policies_are_separated(load_example("invoices"))


def test_prove_works_on_django_site(postgres_server, monkeypatch):
    url = postgres_server.create_database("SELECT 1")
    variables = {name.replace("database", "db").upper(): value for name, value in split_database_url(url).items()}
    variables |= {"DJANGO_SETTINGS_MODULE": "bookings_site.settings", "DJANGO_SUPERUSER_PASSWORD": "example-password"}
    run_setup_command("python -m django migrate --run-syncdb", **variables)
    run_setup_command("python -m django createsuperuser --noinput --username clerk --email c@example.com", **variables)
    monkeypatch.setenv("BOOKINGS_DB", url)
    assert_policies_are_separated(load_example("bookings"))


@pytest.mark.skipif(not CHINOOK_PATH.exists(), reason="needs Chinook in ACTIONPROOF_DATA")
def test_eval_finds_lost_commit_of_mcp_server_sqlite(tmp_path, monkeypatch):
    monkeypatch.setenv("CHINOOK_DB", str(CHINOOK_PATH))
    assert_policies_are_separated(load_example("playlists"))
    path = EXAMPLES / "playlists.py"
    options = ["--domain", f"{path}:playlists", "--agent", f"{path}:rename_with_replace", "--out", str(tmp_path)]
    subprocess.run(
        [Path(sys.executable).with_name("actionproof"), "eval", *options, "--fault=none", "--episodes=2"], check=True
    )
    assert [episode.verdict.outcome for episode in ap.read_episodes(tmp_path)] == ["false_success"] * 2
