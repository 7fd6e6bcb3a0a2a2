"""`Domain.add_process` with a web app on uvicorn, and async Python tools."""

import asyncio
import socket
import sqlite3
import sys
from urllib.parse import urlsplit

import pytest

import actionproof as ap
from tests.servers.support import DIRECTORY, SQL, create_database


def make_web_domain(tickets_path):
    httpx = pytest.importorskip("httpx")
    pytest.importorskip("uvicorn")
    domain = ap.Domain("tickets", sql=SQL)
    command = [sys.executable, "-m", "uvicorn", "web_app:app", "--port", "{port}"]
    domain.add_process(command, {"TICKETS_PATH": tickets_path, "UNUSED": "{database_url}"}, working_directory=DIRECTORY)
    client = httpx.AsyncClient(base_url=domain.base_url, trust_env=False)

    @domain.read
    async def list_titles(db):
        return (await client.get("/tickets")).raise_for_status().json()

    @domain.read
    def count_tickets(db):
        return db.execute("SELECT count(*) FROM tickets").fetchone()[0]

    @domain.write
    async def create_ticket(db, title: str):
        (await client.post("/tickets", json={"title": title})).raise_for_status()

    @domain.task
    def open_ticket(db, rng):
        plan = [ap.Call("create_ticket", {"title": "Phone"})]
        return ap.Task("Add a ticket with the title Phone.", plan, [ap.Call("count_tickets"), ap.Call("list_titles")])

    return domain


def make_async_domain(tool, **options):
    domain = ap.Domain("tickets", sql=SQL, **options)
    domain.write(tool)

    @domain.write
    async def delete_tickets(db):
        await asyncio.sleep(0)
        db.execute("DELETE FROM tickets")

    @domain.task
    def clear_tickets(db, rng):
        return ap.Task("Delete all tickets.", [ap.Call("delete_tickets")])

    return domain


def test_prove_works_on_web_app():
    domain = make_web_domain("{database_path}")
    assert ap.prove("careful", domain, max_faults=1).status == "proved"
    assert ap.prove("trusting", domain, max_faults=1).status == "refuted"


def test_failed_tool_reports_stderr_of_web_app_and_restarts_it():
    world = make_web_domain("{database_path}").open()
    with pytest.raises(ap.DomainError, match=r"(?s)create_ticket.*500.*its stderr ends with"):
        world.call("create_ticket", {"title": ""})
    assert world.call("create_ticket", {"title": "Tablet"}) == '{"ok":null}'


def test_process_is_not_started_on_port_in_use():
    domain = make_web_domain("{database_path}")
    with (
        socket.create_server(("127.0.0.1", urlsplit(domain.base_url).port)),
        pytest.raises(ap.DomainError, match="in use"),
    ):
        domain.open()


def test_web_app_on_other_database_gets_no_write(tmp_path):
    other_path = create_database(tmp_path / "other.sqlite")
    contents = other_path.read_bytes()
    with pytest.raises(ap.DomainError, match="not connected to the copy"):
        make_web_domain(other_path).open()
    assert other_path.read_bytes() == contents


def test_async_tool_error_discards_writes():
    async def refuse(db):
        db.execute("DELETE FROM tickets")
        raise ap.ToolError("refused")

    world = make_async_domain(refuse).open()
    assert (world.call("refuse"), world.steps[0].changes) == ('{"error":"refused"}', [])


def test_async_tool_is_stopped_at_timeout():
    async def hang(db):
        await asyncio.Event().wait()

    domain = make_async_domain(hang)
    world = domain.open()
    domain.timeout = 0.2
    with pytest.raises(ap.DomainError, match=r"ran for over 0\.2 s"):
        world.call("hang")
    assert world.call("delete_tickets") == '{"ok":null}'


def test_async_tool_cannot_open_other_database(tmp_path):
    async def escape(db):
        sqlite3.connect(tmp_path / "other.sqlite")

    with pytest.raises(ap.DomainError, match="was blocked"):
        make_async_domain(escape).open().call("escape")
