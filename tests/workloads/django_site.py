"""A Django site with a model, a template and the usual middleware, and its client on loopback."""

import http.client
import logging
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import django
from django.conf import settings
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.template import Context, Engine
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "file:books?mode=memory&cache=shared",
        }
    },
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
)
django.setup()
logging.disable()
PAGE = Engine().from_string("{% for book in books %}{{ book.title|upper }} {% endfor %}")


class Book(models.Model):
    title = models.TextField()

    class Meta:
        app_label = "library"


def shelf(request):
    return HttpResponse(PAGE.render(Context({"books": Book.objects.order_by("title")})))


def book(request, number):
    return HttpResponse(f"{100 // (number - 1)} {get_object_or_404(Book, pk=number).title}")


def titles(request):
    return StreamingHttpResponse(one.title for one in Book.objects.iterator())


urlpatterns = [path("", shelf), path("book/<int:number>", book), path("titles", titles)]

with connection.schema_editor() as editor:
    editor.create_model(Book)
Book.objects.bulk_create(Book(title=f"volume {number}") for number in range(5))
server = ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler)
server.daemon_threads = False
server.set_app(get_wsgi_application())


def get(page):
    client = http.client.HTTPConnection(*server.server_address)
    client.request("GET", page)
    response = client.getresponse()
    response.read()
    client.close()
    return response.status


def run():
    """Serves some requests, and returns how many times each status came back."""
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    with ThreadPoolExecutor(4) as pool:
        pages = ["/", "/book/1", "/book/2", "/book/9", "/titles", "/nowhere"]
        statuses = Counter(pool.map(get, pages * 20))
    server.shutdown()
    server.server_close()
    return statuses
