"""The faults in FastAPI, as `app` and as `app_with_http_middleware()`."""

import contextlib
import logging

import fastapi

from planted import faults

logging.disable()


class PassThrough:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@contextlib.asynccontextmanager
async def lifespan(app):
    yield


app = fastapi.FastAPI(lifespan=lifespan)
app.add_middleware(PassThrough)


@app.get("/orders/{id}")
def show_order(id: int, fault: str):
    faults.BLOCKING[fault](id)
    return "ok"


@app.get("/async/orders/{id}")
async def await_order(id: int, fault: str):
    await faults.AWAITED[fault](id)
    return "ok"


@app.get("/health")
@app.get("/users/{name}")
async def health():
    return "ok"


@app.get("/broken")
async def broken():
    raise ValueError


@app.websocket("/feed")
async def feed(websocket: fastapi.WebSocket):
    await websocket.accept()
    await websocket.receive()


items = fastapi.APIRouter(prefix="/items")
items.get("/{item}")(health)
app.include_router(items, prefix="/shops/{shop}")

admin = fastapi.FastAPI()
admin.get("/reports/{report}")(health)
app.mount("/admin", admin)


def app_with_http_middleware():
    """Adds the kind of middleware that runs the rest of each request in another task."""

    @app.middleware("http")
    async def pass_through(request, call_next):
        return await call_next(request)

    return app
