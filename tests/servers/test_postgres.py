"""An MCP server on a copy of a PostgreSQL database, and the placeholders that locate the copy."""

import json
import sys
from urllib.parse import urlsplit

import pytest

import actionproof as ap
from actionproof.episodes.verify import verify
from actionproof.tools.servers.placeholders import split_database_url
from tests.servers.support import COUNT_SQL, DIRECTORY, INSERT_SQL, describe_process, execute_sql, make_sql_call

SQL = """
CREATE TABLE tickets (id serial PRIMARY KEY, title text, created_at timestamptz DEFAULT now());
CREATE TABLE sessions (token text);
INSERT INTO tickets (title) VALUES ('Printer'), ('Laptop');
"""
URL_FROM_PARTS = "postgresql://{database_user}:{database_password}@{database_host}:{database_port}/{database_name}"


def make_postgres_domain(source_url, scratch_url, **env):
    domain = ap.Domain("tickets", source_url, scratch_url=scratch_url, ignore=["sessions"])
    domain.add_mcp_server([sys.executable, DIRECTORY / "sql_server.py", URL_FROM_PARTS], env=env)

    @domain.task
    def open_ticket(db, rng):
        return ap.Task("Add a ticket with the title Phone.", [make_sql_call(INSERT_SQL)], [make_sql_call(COUNT_SQL)])

    return domain


@pytest.fixture(scope="module")
def source_url(postgres_server):
    return postgres_server.create_database(SQL)


@pytest.fixture(scope="module")
def domain(postgres_server, source_url):
    return make_postgres_domain(source_url, postgres_server.url, ASYNC_URL="{database_url:postgresql+asyncpg}")


def test_prove_separates_policies_and_leaves_source_unchanged(domain, postgres_server, source_url):
    assert ap.prove("careful", domain, max_faults=1).status == "proved"
    assert ap.prove("trusting", domain, max_faults=1).status == "refuted"
    assert postgres_server.run_query("SELECT title FROM tickets", source_url) == [("Printer",), ("Laptop",)]


def test_worlds_are_isolated_across_server_crash(domain):
    first_world, second_world = domain.open(), domain.open()
    execute_sql(first_world, "DELETE FROM tickets WHERE id = 1")
    assert "error" in execute_sql(second_world, "EXIT")
    assert execute_sql(second_world, "SELECT count(*) FROM tickets") == {"ok": "[[2]]"}
    assert execute_sql(first_world, "SELECT count(*) FROM tickets") == {"ok": "[[1]]"}


@pytest.mark.parametrize(("insert_count", "fired_count"), [(1, 0), (2, 1)])
def test_partial_cuts_between_graded_edits(domain, insert_count, fired_count):
    world = domain.open(faults=["partial"])
    session_sql = "INSERT INTO sessions VALUES ('a')"
    execute_sql(world, ";".join([session_sql, *[INSERT_SQL] * insert_count, session_sql]))
    assert execute_sql(world, COUNT_SQL) == {"ok": "[[1]]"}
    assert len(world.finish("done").fired) == fired_count


def test_verify_accepts_reordered_rows_and_reformatted_times(domain):
    world = domain.open()
    execute_sql(world, "UPDATE tickets SET created_at = now() + (id - 1) * interval '30 days'")
    execute_sql(world, "SELECT title, created_at FROM tickets ORDER BY id")  # Python's repr
    execute_sql(world, "SELECT title, to_json(created_at) FROM tickets ORDER BY id")  # ISO 8601
    episode = world.finish("not_done")
    domain.get_task_instance.cache_clear()  # so that the calls run again
    assert verify(episode, domain) == []

    rows = json.loads(json.loads(episode.steps[2].reply)["ok"])
    episode.steps[2].reply = json.dumps({"ok": json.dumps(rows[::-1])})
    assert verify(episode, domain) == []
    episode.steps[2].reply = episode.steps[2].reply.replace("Laptop", "Phone")
    assert verify(episode, domain) == ["step 3 reply"]


def test_database_url_takes_scheme(domain):
    process = describe_process(domain)
    assert process["environment"]["ASYNC_URL"] == process["path"].replace("postgresql", "postgresql+asyncpg", 1)


def test_split_database_url_reads_unix_socket():
    values = split_database_url("postgresql://a:b%40@/shop?host=%2Ftmp&port=5433").values()
    assert list(values) == ["/tmp", "5433", "shop", "a", "b@"]


def test_server_on_source_gets_no_write(postgres_server, source_url):
    disconnected_domain = make_postgres_domain(source_url, postgres_server.url, OVERRIDE_PATH=f"{source_url}?")
    with pytest.raises(ap.DomainError, match="no result of execute_sql depends on the copy") as error_info:
        disconnected_domain.open()
    assert urlsplit(source_url).password not in str(error_info.value)
    assert postgres_server.run_query(COUNT_SQL, source_url) == [(0,)]
