"""An invoicing API on FastAPI and async SQLAlchemy. `python invoices_app.py` creates its tables at DATABASE_URL."""

import asyncio
import hashlib
import os
import secrets
import uuid
from datetime import datetime
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import DateTime, ForeignKey, func, select
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

engine = create_async_engine(os.environ["DATABASE_URL"])
create_session = async_sessionmaker(engine, expire_on_commit=False)
app = FastAPI()


class Base(DeclarativeBase):
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)


class User(Base):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[bytes]


class AccessToken(Base):
    __tablename__ = "access_tokens"
    user_id: Mapped[uuid.UUID] = mapped_column(ForeignKey(User.id))
    value: Mapped[str] = mapped_column(unique=True, default=secrets.token_urlsafe)


class Invoice(Base):
    __tablename__ = "invoices"
    author_id: Mapped[uuid.UUID] = mapped_column(ForeignKey(User.id))
    customer: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), server_default=func.now())


class InvoiceLine(Base):
    __tablename__ = "invoice_lines"
    invoice_id: Mapped[uuid.UUID] = mapped_column(ForeignKey(Invoice.id))
    cents: Mapped[int]


def hash_password(user_id: uuid.UUID, password: str) -> bytes:
    return hashlib.scrypt(password.encode(), salt=user_id.bytes, n=2**10, r=8, p=1)


async def open_session():
    async with create_session() as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session)]


async def authenticate_user(session: Session, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    user_id = await session.scalar(select(AccessToken.user_id).filter_by(value=bearer.credentials))
    if user_id is None:
        raise HTTPException(401, "invalid token")
    return user_id


UserId = Annotated[uuid.UUID, Depends(authenticate_user)]


@app.post("/login")
async def log_in(session: Session, name: Annotated[str, Body()], password: Annotated[str, Body()]):
    user = await session.scalar(select(User).filter_by(name=name))
    if user is None or not secrets.compare_digest(user.password_hash, hash_password(user.id, password)):
        raise HTTPException(401, "invalid name or password")
    session.add(token := AccessToken(user_id=user.id))
    await session.commit()
    return {"token": token.value}


@app.post("/invoices")
async def create_invoice(session: Session, user_id: UserId, customer: Annotated[str, Body()], line_cents: list[int]):
    session.add(invoice := Invoice(author_id=user_id, customer=customer))
    await session.flush()
    session.add_all(InvoiceLine(invoice_id=invoice.id, cents=cents) for cents in line_cents)
    await session.commit()
    return {"id": invoice.id}


@app.get("/invoices")
async def list_invoices(session: Session, user_id: UserId, customer: str):
    query = select(Invoice.id, func.sum(InvoiceLine.cents).label("total_cents")).outerjoin(InvoiceLine)
    query = query.where(Invoice.author_id == user_id, Invoice.customer == customer).group_by(Invoice.id)
    return (await session.execute(query.order_by(Invoice.created_at))).mappings().all()


async def create_tables():
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with create_session.begin() as session:
        user_id = uuid.uuid4()
        session.add(User(id=user_id, name="clerk", password_hash=hash_password(user_id, "example-password")))


if __name__ == "__main__":
    asyncio.run(create_tables())
