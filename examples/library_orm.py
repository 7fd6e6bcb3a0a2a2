"""Unchanged ORM code as tools.

actionproof compare --domain examples/library_orm.py:library --policy careful --policy trusting --fault partial
"""

from pathlib import Path

import library_app
from sqlalchemy.orm import Session

import actionproof as ap

library = ap.Domain("library", database=Path(__file__).with_name("library.sql"))


@library.read
def get_book(db, book_id: int) -> dict:
    """Say where a book is."""
    with Session(ap.engine(db)) as session:
        return library_app.get_book_status(session, book_id)


@library.write(idempotency_key=True)
def lend_book(db, book_id: int, member: str) -> dict:
    """Lend a book to a member."""
    with Session(ap.engine(db)) as session:
        return library_app.create_loan(session, book_id, member)


@library.task
def lend(db, rng) -> ap.Task:
    book = rng.randint(2, 5)
    plan = [ap.Call("lend_book", {"book_id": book, "member": "grace"})]
    return ap.Task(f"Lend book {book} to grace.", plan, checks=[ap.Call("get_book", {"book_id": book})])
