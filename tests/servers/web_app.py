"""A web app for uvicorn, on the SQLite file in TICKETS_PATH."""

import os
import sqlite3
from contextlib import closing

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


async def handle_tickets(request):
    with closing(sqlite3.connect(os.environ["TICKETS_PATH"], autocommit=True)) as db:
        if request.method == "POST":
            if not (title := (await request.json())["title"]):
                raise ValueError("the title is empty")
            db.execute("INSERT INTO tickets (title) VALUES (?)", [title])
        return JSONResponse([title for (title,) in db.execute("SELECT title FROM tickets")])


app = Starlette(routes=[Route("/tickets", handle_tickets, methods=["GET", "POST"])])
