"""The web applications, with one more fault: a request that makes 200 MB and drops it."""

import asyncio
import importlib

from planted import faults


def export_orders(number):
    return len(b"x" * 200_000_000)  # planted: spike


async def await_export(number):
    await asyncio.sleep(0)
    export_orders(number)


faults.BLOCKING["spike"] = export_orders
faults.AWAITED["spike"] = await_export


def django_wsgi():
    return importlib.import_module("planted.django_app").wsgi()


def django_asgi():
    return importlib.import_module("planted.django_app").asgi()


def fastapi():
    return importlib.import_module("planted.fastapi_app").app
