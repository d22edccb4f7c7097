"""Makes the shop a WSGI application. It uses Flask if that is installed, and needs no package."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from shop.routes import ROUTES

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]


def without_flask(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    prefix, _, number = environ["PATH_INFO"].rpartition("/")
    body, status = "not found", 404
    for method, route, page in ROUTES:
        is_match = method == environ["REQUEST_METHOD"] and prefix == route.rpartition("/")[0]
        if is_match and number.isdecimal():
            body, status = page(int(number))
    start_response(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "text/plain")])
    return [body.encode()]


def create_app() -> Application:
    try:
        import flask  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        return without_flask
    app = flask.Flask(__name__)
    for method, route, page in ROUTES:
        app.add_url_rule(route, view_func=page, methods=[method])
    application: Application = app
    return application
