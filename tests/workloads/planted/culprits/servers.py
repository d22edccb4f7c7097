"""Runs the peers on loopback: PostgreSQL, Redis and three HTTP suppliers.

Each `start_` function returns the environment variables by which the faults find that peer. The
servers stop when this process exits.
"""

import atexit
import functools
import http.server
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time

import psycopg
import redis

from planted.culprits import BOOKS, SLOW_SECONDS
from planted.server_process import wait_until

NOBODY = 65534
# PostgreSQL refuses to run as root. It must still reach its own files, which may be in root's home,
# and `access` heeds the capability for that only under `no_setuid_fixup`.
AS_NOBODY = (
    f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --securebits=+no_setuid_fixup "
    "--inh-caps=-all,+dac_read_search --ambient-caps=-all,+dac_read_search"
).split()
POSTGRES_SETTINGS = (
    "listen_addresses=127.0.0.1 fsync=off autovacuum=off jit=off log_min_messages=panic "
    "shared_preload_libraries=pg_stat_statements"
).split()
TABLES = f"""
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE author (id integer PRIMARY KEY, name text);
    CREATE TABLE book (id integer PRIMARY KEY, title text, author_id integer REFERENCES author);
    INSERT INTO author SELECT n, 'Author ' || n FROM generate_series(1, {BOOKS}) n;
    INSERT INTO book SELECT n, 'Book ' || n, n FROM generate_series(1, {BOOKS}) n;
"""


def program(name):
    return os.path.join(os.environ["DATABASE_PROGRAMS"], name)


def temporary_folder():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return folder.name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_server(command, folder, connect):
    """Starts a server, and returns the first connection that it accepts."""
    process = subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    # These run last to first, and before the folder is removed.
    atexit.register(process.wait)
    atexit.register(process.send_signal, signal.SIGINT)
    connections = []

    def has_connected():
        assert process.poll() is None, f"{command} has exited"
        try:
            connections.append(connect())
        except (psycopg.OperationalError, redis.ConnectionError):
            return False
        return True

    wait_until(has_connected)
    return connections[0]


def start_postgres():
    global postgres
    folder = temporary_folder()
    launcher = []
    if os.geteuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
        launcher = AS_NOBODY
    options = "--pgdata=data --username=postgres --auth=trust --encoding=UTF8 --no-locale --no-sync"
    initdb = [*launcher, program("initdb"), *options.split()]
    subprocess.run(initdb, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    port = free_port()
    command = [*launcher, program("postgres"), "-D", "data", "-p", str(port), "-k", folder]
    command += [f"--{setting}" for setting in POSTGRES_SETTINGS]
    connect = functools.partial(
        psycopg.connect, host=folder, port=port, user="postgres", autocommit=True
    )
    postgres = run_server(command, folder, connect)
    postgres.execute(TABLES)
    return {"POSTGRES_PORT": str(port), "POSTGRES_FOLDER": folder}


def postgres_statements():
    """Returns how many statements PostgreSQL has run, apart from those that ask for this count."""
    query = "SELECT sum(calls)::int FROM pg_stat_statements WHERE query !~ 'pg_stat_statements'"
    return postgres.execute(query).fetchone()[0]


def start_redis():
    global cache
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    connect = functools.partial(
        redis.Redis, "127.0.0.1", port, single_connection_client=True, retry=None
    )
    cache = run_server(command, temporary_folder(), connect)
    return {"REDIS_PORT": str(port)}


def redis_commands():
    """Returns how many commands Redis has run, apart from those that ask for this count."""
    commands = cache.info("commandstats")
    return sum(row["calls"] for name, row in commands.items() if name != "cmdstat_info")


class Supplier(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.server.can_be_slow and self.path == "/rare":
            time.sleep(SLOW_SECONDS)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def serve_suppliers(context=None):
    """Returns the addresses of three suppliers. The second is slow to price a rare item."""
    addresses = []
    for index in range(3):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Supplier)
        server.can_be_slow = index == 1
        server.handle_error = lambda *arguments: None
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        addresses.append(f"127.0.0.1:{server.server_port}")
    return " ".join(addresses)


def start_suppliers():
    folder = temporary_folder()
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=supplier "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    )
    openssl = os.path.join(sys.prefix, "bin/openssl")
    subprocess.run([openssl, *request.split()], cwd=folder, capture_output=True, check=True)
    certificate = os.path.join(folder, "certificate.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, os.path.join(folder, "key.pem"))
    return {
        "HTTP_SUPPLIERS": serve_suppliers(),
        "HTTPS_SUPPLIERS": serve_suppliers(context),
        "SUPPLIER_CERTIFICATE": certificate,
    }
