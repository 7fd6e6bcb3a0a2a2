"""An MCP server on the official SDK. Usage: sdk_server.py DATABASE_PATH [PORT]"""

import sqlite3
import sys
from contextlib import closing
from typing import Literal

from mcp.server.fastmcp import FastMCP
from pydantic import BaseModel

PORT = int(sys.argv[2]) if len(sys.argv) > 2 else None
server = FastMCP("tickets", port=PORT or 0, log_level="ERROR")


class Ticket(BaseModel):
    title: str
    status: Literal["open", "closed"] = "open"


def execute_sql(sql, *parameters):
    with closing(sqlite3.connect(sys.argv[1], autocommit=True)) as db:
        return db.execute(sql, parameters).fetchall()


@server.tool(annotations={"readOnlyHint": True})
def count_tickets(title: str) -> int:
    """Count the tickets with a title."""
    return execute_sql("SELECT count(*) FROM tickets WHERE title = ?", title)[0][0]


@server.tool()
def create_ticket(ticket: Ticket, idempotency_key: str) -> str:
    """Create a ticket."""
    execute_sql("INSERT INTO tickets (title, status) VALUES (?, ?)", ticket.title, ticket.status)
    return "created"


server.run("streamable-http" if PORT else "stdio")
