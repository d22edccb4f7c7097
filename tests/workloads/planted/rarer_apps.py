"""The faults in the rarer frameworks, and the servers that have no option for an open socket.

Each function imports only its own framework. Run this as `python -m MODULE SERVER APP FD`.
"""

import io
import logging
import socket
import sys

from planted import bare_apps, faults

logging.disable()


def fail(*arguments):
    raise ValueError


def bottle_app():
    import bottle

    def show_order(id):
        faults.BLOCKING[bottle.request.query["fault"]](id)
        return "ok"

    app = bottle.Bottle()
    app.get("/orders/<id:int>")(show_order)
    app.get("/health")(lambda: "ok")
    app.get("/broken")(fail)
    return without_error_log(app)


def falcon_app():
    import falcon

    def show_order(request, response, id):
        faults.BLOCKING[request.params["fault"]](id)

    app = falcon.App()
    add_falcon_routes(app, show_order, lambda request, response: None, fail)
    return without_error_log(app)


def falcon_asgi_app():
    import falcon.asgi

    async def await_order(request, response, id):
        await faults.AWAITED[request.params["fault"]](id)

    async def health(request, response):
        pass

    async def broken(request, response):
        fail()

    app = falcon.asgi.App()
    add_falcon_routes(app, await_order, health, broken)
    return app


def add_falcon_routes(app, *responders):
    for route, responder in zip(["/orders/{id:int}", "/health", "/broken"], responders):
        app.add_route(route, type("Resource", (), {"on_get": staticmethod(responder)})())


def pyramid_app():
    from pyramid.config import Configurator
    from pyramid.response import Response

    def show_order(request):
        faults.BLOCKING[request.params["fault"]](int(request.matchdict["id"]))
        return Response("ok")

    views = {"/orders/{id}": show_order, "/health": lambda request: Response("ok"), "/broken": fail}
    with Configurator() as config:
        for route, view in views.items():
            config.add_route(route, route)
            config.add_view(view, route_name=route)
        return config.make_wsgi_app()


def quart_app():
    import quart

    app = quart.Quart(__name__)

    @app.get("/orders/<int:id>")
    async def await_order(id):
        await faults.AWAITED[quart.request.args["fault"]](id)
        return "ok"

    @app.get("/health")
    async def health():
        return "ok"

    app.get("/broken")(fail)
    return app


def litestar_app():
    import litestar

    @litestar.get("/orders/{id:int}")
    async def await_order(id: int, fault: str) -> str:
        await faults.AWAITED[fault](id)
        return "ok"

    @litestar.get("/health")
    async def health() -> str:
        return "ok"

    @litestar.get("/broken")
    async def broken() -> None:
        fail()

    return litestar.Litestar([await_order, health, broken])


def aiohttp_app():
    from aiohttp import web

    async def await_order(request):
        await faults.AWAITED[request.query["fault"]](int(request.match_info["id"]))
        return web.Response(text="ok")

    async def health(request):
        return web.Response(text="ok")

    async def broken(request):
        fail()

    app = web.Application()
    app.router.add_get("/orders/{id}", await_order)
    app.router.add_get("/health", health)
    app.router.add_get("/broken", broken)
    return app


def bare_app():
    return bare_apps.wsgi


def without_error_log(app):
    def middleware(environ, start_response):
        return app({**environ, "wsgi.errors": io.StringIO()}, start_response)

    return middleware


def serve(server, app, listener):
    if server == "aiohttp":
        from aiohttp import web

        web.run_app(app, sock=listener)
    elif server == "waitress":
        import waitress

        waitress.serve(app, sockets=[listener])
    elif server == "werkzeug":
        from werkzeug.serving import make_server

        make_server("127.0.0.1", 0, app, fd=listener.fileno()).serve_forever()
    else:
        from wsgiref.simple_server import WSGIRequestHandler, make_server

        WSGIRequestHandler.log_message = lambda *arguments: None
        reference_server = make_server("127.0.0.1", 0, app)
        reference_server.socket = listener
        reference_server.serve_forever()


if __name__ == "__main__":
    serve(sys.argv[1], globals()[sys.argv[2]](), socket.socket(fileno=int(sys.argv[3])))
