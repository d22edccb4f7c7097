"""The faults in Django, as `wsgi()` and as `asgi()`."""

import asyncio
import functools
import logging
import os
import time

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import include, path, re_path
from django.utils.decorators import sync_and_async_middleware

from planted import faults

settings.configure(
    ALLOWED_HOSTS=["localhost"],
    MIDDLEWARE=[f"{__name__}.pass_through", "django.middleware.common.CommonMiddleware"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "DIRS": [os.path.join(os.path.dirname(__file__), "templates")],
        }
    ],
)
logging.disable()


@sync_and_async_middleware
def pass_through(get_response):
    def middleware(request):
        return get_response(request)

    async def async_middleware(request):
        return await get_response(request)

    return async_middleware if asyncio.iscoroutinefunction(get_response) else middleware


def show_order(request, id):
    faults.BLOCKING[request.GET["fault"]](id)
    return HttpResponse("ok")


async def await_order(request, id):
    await faults.AWAITED[request.GET["fault"]](id)
    return HttpResponse("ok")


def health(request, **parameters):
    return HttpResponse("ok")


def broken(request):
    raise ValueError


def unavailable(request):
    return HttpResponse(status=503)


def invoice(request):
    context = {"items": range(3), "exchange_rate": functools.partial(time.sleep, 0.12)}
    return render(request, "django_invoice.html", context)


urlpatterns = [
    path("orders/<int:id>", show_order),
    path("async/orders/<int:id>", await_order),
    path("health", health),
    path("broken", broken),
    path("unavailable", unavailable),
    path("invoice", invoice),
    path("users/<name>", health),
    path("shops/<shop>/", include([path("items/<int:item>", health)])),
    re_path(r"^archive/(?P<year>[0-9]{4})$", health),
]


def wsgi():
    from django.core.wsgi import get_wsgi_application

    return get_wsgi_application()


def asgi():
    from django.core.asgi import get_asgi_application

    return get_asgi_application()
