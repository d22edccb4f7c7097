"""Queries under psycopg: slow, repeated and streamed."""

import os

import psycopg

from planted.culprits import SLOW_SECONDS, served


def connect(host):
    # Preparing a statement would take a round trip of its own.
    port = os.environ["POSTGRES_PORT"]
    return psycopg.connect(
        host=host, port=port, user="postgres", autocommit=True, prepare_threshold=None
    )


by_tcp = connect("127.0.0.1")
by_unix_socket = connect(os.environ["POSTGRES_FOLDER"])


@served
def query_slowly(number):
    by_tcp.execute("SELECT 1")
    by_tcp.execute("SELECT pg_sleep(%s)", [SLOW_SECONDS])  # planted: query_slowly


@served
def query_locally(number):
    by_tcp.execute("SELECT 1")
    by_unix_socket.execute("SELECT pg_sleep(%s)", [SLOW_SECONDS])  # planted: query_locally


@served
def query_quickly(number):
    by_tcp.execute("SELECT 1")
    by_unix_socket.execute("SELECT 1")


@served
def query_some_books(number):
    for book in range(number):
        by_tcp.execute("SELECT title FROM book WHERE id = %s", [book]).fetchall()


@served
def stream_one_reply(number):
    """Waits for each of a dozen rows, since each overflows the server's buffer."""
    query = "SELECT repeat('x', 20000), pg_sleep(0.0005) FROM generate_series(1, 12)"
    return sum(len(text) for text, _ in by_tcp.cursor().stream(query))


@served
def stream_from_a_cursor(number):
    query = "SELECT n, pg_sleep((n % 200 = 0)::int * 0.0005) FROM generate_series(1, 2000) n"
    with by_tcp.transaction(), by_tcp.cursor("export") as cursor:
        cursor.itersize = 500
        cursor.execute(query)
        return sum(row for row, _ in cursor)


@served
def export_from_a_cursor(number):
    """Fetches 20 batches of 2,000 rows, which is the size that Django's `iterator` uses."""
    with by_tcp.transaction(), by_tcp.cursor("export") as cursor:
        cursor.itersize = 2000
        cursor.execute("SELECT n, 'Book ' || n FROM generate_series(1, 40000) n")
        return sum(row for row, _ in cursor)
