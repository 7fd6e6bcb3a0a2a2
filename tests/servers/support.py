"""Domains on the servers of this directory."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import actionproof as ap

DIRECTORY = Path(__file__).parent
SQL = """
CREATE TABLE tickets (id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT, status TEXT DEFAULT 'open');
CREATE TABLE query_log (text);
INSERT INTO tickets (title) VALUES ('Printer'), ('Laptop');
"""
INSERT_SQL = "INSERT INTO tickets (title) VALUES ('Phone')"
COUNT_SQL = "SELECT count(*) FROM tickets WHERE title = 'Phone'"
SQL_SERVER_COMMAND = [sys.executable, "-I", "-S", DIRECTORY / "sql_server.py"]


def create_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(SQL)
    return path


def make_sql_call(sql):
    return ap.Call("execute_sql", {"sql": sql})


def make_sql_domain(*arguments, database=None, timeout=30, **options):
    """Return a domain on sql_server.py, whose task is to insert one ticket."""
    source = {"database": database} if database else {"sql": SQL}
    domain = ap.Domain("tickets", **source, ignore=["query_log"], timeout=timeout)
    domain.add_mcp_server([*SQL_SERVER_COMMAND, "{database_path}", *arguments], **options)

    @domain.task
    def open_ticket(db, rng):
        (ticket_count,) = db.execute("SELECT count(*) FROM tickets").fetchone()
        instruction = f"There are {ticket_count} tickets. Add an open one with the title Phone."
        return ap.Task(instruction, [make_sql_call(INSERT_SQL)], [make_sql_call(COUNT_SQL)])

    return domain


def make_sdk_domain(*arguments):
    """Return a domain on sdk_server.py, with the same task."""
    domain = ap.Domain("tickets", sql=SQL)
    domain.add_mcp_server([sys.executable, DIRECTORY / "sdk_server.py", "{database_path}", *arguments])

    @domain.task
    def open_ticket(db, rng):
        plan = [ap.Call("create_ticket", {"ticket": {"title": "Phone"}})]
        return ap.Task("Add an open ticket with the title Phone.", plan, [ap.Call("count_tickets", {"title": "Phone"})])

    return domain


def execute_sql(world, sql):
    return json.loads(world.call("execute_sql", {"sql": sql}))


def describe_process(domain):
    """Return the id, the environment and the database path of the current process of sql_server.py."""
    task_instance = domain.get_task_instance(0)
    _, request = task_instance.parse_call("describe_process", {})
    return json.loads(task_instance.execute_uncached({}, request).result.payload)


sql_domain = make_sql_domain()
