"""An asynchronous SQLAlchemy call, whose synchronous part runs in a greenlet."""

import asyncio

import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine


def inner(connection):
    for _ in range(5):
        connection.execute(sqlalchemy.text("select 1"))


async def outer(engine):
    async with engine.connect() as connection:
        await connection.run_sync(inner)


def run(tasks):
    async def main():
        engine = create_async_engine("sqlite+aiosqlite://")
        await asyncio.gather(*(outer(engine) for _ in range(tasks)))
        await engine.dispose()

    asyncio.run(main())
