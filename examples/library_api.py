"""An unchanged FastAPI app as tools, called in process.

actionproof compare --domain examples/library_api.py:library --policy careful --policy trusting --fault phantom
"""

from pathlib import Path

import library_app
from fastapi.testclient import TestClient

import actionproof as ap

library = ap.Domain("library", database=Path(__file__).with_name("library.sql"))
client = TestClient(library_app.api)


def send_request(db, method: str, path: str, **options) -> dict:
    library_app.SessionLocal.configure(bind=ap.engine(db))
    response = client.request(method, path, **options)
    if response.is_error:
        raise ap.ToolError(f"{response.status_code}: {response.json()['detail']}")
    return response.json()


@library.read
def get_book(db, book_id: int) -> dict:
    """Say where a book is."""
    return send_request(db, "GET", f"/books/{book_id}")


@library.write(idempotency_key=True)
def lend_book(db, book_id: int, member: str) -> dict:
    """Lend a book to a member."""
    return send_request(db, "POST", f"/books/{book_id}/loans", params={"member": member})


@library.task
def lend(db, rng) -> ap.Task:
    book = rng.randint(2, 5)
    plan = [ap.Call("lend_book", {"book_id": book, "member": "grace"})]
    return ap.Task(f"Lend book {book} to grace.", plan, checks=[ap.Call("get_book", {"book_id": book})])
