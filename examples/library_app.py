"""An ordinary SQLAlchemy and FastAPI application. It knows nothing of ActionProof."""

from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from sqlalchemy import ForeignKey, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

SessionLocal = sessionmaker(create_engine("sqlite:///library.db"))


class Base(DeclarativeBase):
    pass


class Book(Base):
    __tablename__ = "books"
    id: Mapped[int] = mapped_column(primary_key=True)
    on_shelf: Mapped[bool]


class Loan(Base):
    __tablename__ = "loans"
    id: Mapped[int] = mapped_column(primary_key=True)
    book_id: Mapped[int] = mapped_column(ForeignKey("books.id"), unique=True)
    member: Mapped[str]


def create_loan(session: Session, book_id: int, member: str) -> dict:
    session.get_one(Book, book_id).on_shelf = False
    session.add(loan := Loan(book_id=book_id, member=member))
    session.commit()
    return {"loan": loan.id}


def get_book_status(session: Session, book_id: int) -> dict:
    member = session.scalar(select(Loan.member).where(Loan.book_id == book_id))
    return {"on_shelf": session.get_one(Book, book_id).on_shelf, "lent_to": member}


def open_session():
    with SessionLocal() as session:
        yield session


api = FastAPI()
Db = Annotated[Session, Depends(open_session)]


@api.post("/books/{book_id}/loans")
def post_loan(book_id: int, member: str, session: Db) -> dict:
    if not get_book_status(session, book_id)["on_shelf"]:
        raise HTTPException(409, "that book is out")
    return create_loan(session, book_id, member)


@api.get("/books/{book_id}")
def get_book(book_id: int, session: Db) -> dict:
    return get_book_status(session, book_id)
