"""Round trips in each shape that a call can make them, to echo servers in a child process."""

import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

ECHO_SERVER = """
import socket, sys, threading, time
def echo(connection):
    while request := connection.recv(99):
        time.sleep(float(request))
        connection.send(b"!")
listener = socket.socket(fileno=int(sys.argv[1]))
def accept():
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0],), daemon=True).start()
threading.Thread(target=accept, daemon=True).start()
sys.stdin.read()
"""
servers = []


def start_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", ECHO_SERVER, str(listener.fileno())]
        servers.append(
            subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.PIPE)
        )
        return listener.getsockname()


CACHE, DATABASE = start_server(), start_server()
cache, database = socket.create_connection(CACHE), socket.create_connection(DATABASE)
pool = ThreadPoolExecutor(1)


def ask(connection, seconds):
    connection.send(str(seconds).encode())
    connection.recv(1)


def two_loops():
    for _ in range(30):
        cache.send(b"0"), cache.recv(1)
    for _ in range(12):
        database.send(b"0.004"), database.recv(1)


def one_slow_query():
    ask(database, 0.05)


def in_a_pool():
    for _ in range(3):
        pool.submit(ask, cache, 0.002).result()


async def await_reply(reader, writer):
    writer.write(b"0.002")
    await reader.read(1)


async def in_its_own_steps(streams):
    for _ in range(3):
        await await_reply(*streams[0])


async def in_other_tasks(streams):
    await asyncio.sleep(0.03)
    await asyncio.gather(*(await_reply(*stream) for stream in streams))


def run_a_loop():
    async def main():
        streams = [await asyncio.open_connection(*CACHE) for _ in range(3)]
        for _ in range(5):
            await in_its_own_steps(streams)
            await in_other_tasks(streams)
        for _, writer in streams:
            writer.close()

    asyncio.run(main())


def query_sqlite():
    """Makes seven queries, of which one is inside another. SQLite is first imported here."""
    import sqlite3

    connection = sqlite3.connect(":memory:")
    connection.create_function("inner", 0, lambda: connection.execute("SELECT 1").fetchone()[0])
    connection.executescript("CREATE TABLE t (n)")
    connection.executemany("INSERT INTO t VALUES (?)", [[1], [2]])
    total = connection.execute("SELECT inner() + sum(n) FROM t").fetchone()[0]
    cursor = connection.cursor()
    cursor.executescript("DELETE FROM t")
    cursor.executemany("INSERT INTO t VALUES (?)", [[3], [4]])
    total += cursor.execute("SELECT sum(n) FROM t").fetchone()[0]
    connection.close()
    return total
