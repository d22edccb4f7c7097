"""Makes the bookstore a WSGI application."""

from collections.abc import Callable, Iterable
from typing import Any
from xmlrpc.client import ServerProxy

from bookstore import views

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]


def create_app(stock_address: str) -> Application:
    stock = ServerProxy(f"http://{stock_address}")

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        prefix, _, shelf = environ["PATH_INFO"].rpartition("/")
        if prefix == "/shelves" and shelf.isdecimal():
            status, body = "200 OK", views.show_shelf(stock, int(shelf))
        else:
            status, body = "404 Not Found", "not found"
        start_response(status, [("Content-Type", "text/plain")])
        return [body.encode()]

    return application
