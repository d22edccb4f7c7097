"""Queries under asyncpg: slow and repeated."""

import os

import asyncpg

from planted.culprits import SLOW_SECONDS, served

REPEATS = 300

connections = []


async def connect():
    """Opens the one connection on first use, since that needs the server's event loop."""
    if not connections:
        port = os.environ["POSTGRES_PORT"]
        connections.append(await asyncpg.connect(f"postgresql://postgres@127.0.0.1:{port}"))
    return connections[0]


@served
async def await_slow_query(number):
    database = await connect()
    await database.execute("SELECT pg_sleep($1)", SLOW_SECONDS)  # planted: await_slow_query


@served
async def await_each_row(number):
    database = await connect()
    for row in range(REPEATS):
        await database.fetchval("SELECT $1::int", row)  # planted: await_each_row


@served
async def await_all_rows(number):
    database = await connect()
    await database.fetch("SELECT generate_series(1, $1)", REPEATS)


@served
async def await_some_books(number):
    database = await connect()
    for book in range(number):
        await database.fetch("SELECT title FROM book WHERE id = $1", book)
