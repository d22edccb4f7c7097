"""Starts a web server on loopback, sends it requests one at a time, and counts them by route."""

import socket

from planted import faults
from planted.server_process import TIMEOUT_SECONDS, ServerProcess

WEBSOCKET_HEADERS = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
)

total_counts = {}
websockets = []


def start(command, route, launcher=()):
    """Starts a server, with {fd} for its socket, and returns its pid.

    `route` is the template of the route that has the faults, whose last part is the order's number.
    """
    global listener, server, order_route
    order_route = route
    listener = socket.create_server(("127.0.0.1", 0))
    descriptor = listener.fileno()
    server = ServerProcess(command.format(fd=descriptor), launcher, pass_fds=[descriptor])
    # The first request for each route is slow, since it imports modules and fills caches.
    plant("none", orders=10)
    return server.process.pid


def send(method, path, headers="Connection: close"):
    connection = socket.create_connection(listener.getsockname(), TIMEOUT_SECONDS)
    connection.sendall(f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode())
    return connection


def read_status(connection):
    with connection:
        return int(b"".join(iter(lambda: connection.recv(1 << 16), b"")).split()[1])


def order_path(fault, number):
    return f"{order_route.rpartition('/')[0]}/{number}?fault={fault}"


def plant(fault, orders=None):
    """Sets a fault off among healthy requests, and returns each route's calls and errors."""
    global hung_request
    counts = {}

    def get(key, path, expected_status):
        status = read_status(send("GET", path))
        assert status == expected_status, (path, status)
        for table in counts, total_counts:
            calls, errors = table.get(key, (0, 0))
            table[key] = calls + 1, errors + (status >= 500)

    for number in range(orders or faults.ORDERS[fault]):
        path = order_path("none" if fault == "hung_call" else fault, number)
        get(f"GET {order_route}", path, 200)
        get("GET /health", "/health", 200)
    for number in range(2):
        get("GET /broken", "/broken", 500)
        get("(unknown)", f"/nowhere/{number}", 404)
    if fault == "hung_call":
        hung_request = send("GET", order_path(fault, 0))
        server.wait_for_hung_call()
    server.wait_until_idle()
    return counts


def recover():
    """Ends a hung call, and checks that the server still answers."""
    if server.release_hung_call():
        assert read_status(hung_request) == 200
    plant("none", orders=1)


def request_all(requests):
    """Sends each request, such as `GET /health`, and returns the statuses."""
    statuses = [read_status(send(*request.split())) for request in requests]
    server.wait_until_idle()
    return statuses


def open_websocket():
    """Opens a websocket that then stays idle, and returns the status of its handshake."""
    websockets.append(send("GET", "/feed", WEBSOCKET_HEADERS))
    return int(websockets[-1].recv(1 << 16).split()[1])


def stop():
    """Ends the server, and returns each route's calls and errors since it started."""
    server.process.terminate()
    server.process.wait()
    return total_counts
