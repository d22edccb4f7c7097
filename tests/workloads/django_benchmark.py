"""A Django service with middleware, a database and a template, for `cargo xtask bench`."""

import json
import os

import django
from django.conf import settings

settings.configure(
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY="not secret",
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
)
django.setup()

import overhead_timing  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import connection, models  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.template import engines  # noqa: E402
from django.urls import path  # noqa: E402


class Product(models.Model):
    name = models.CharField(max_length=40)
    price = models.IntegerField()

    class Meta:
        app_label = "django_benchmark"


with connection.schema_editor() as editor:
    editor.create_model(Product)
Product.objects.bulk_create(Product(name=f"product {n}", price=n) for n in range(100))
PAGE = engines["django"].from_string(
    "{% for one in products %}<li>{{ one.name|title }}: {{ one.price }}</li>{% endfor %}"
)


def catalogue(request, padding):
    products = Product.objects.filter(price__gte=10).order_by("price")[:10]
    return HttpResponse(PAGE.render({"products": products}) + " " * padding)


def facts(request):
    return HttpResponse(json.dumps([os.getpid(), id(catalogue.__code__)]))


def profile(request, on):
    overhead_timing.profile(on)
    return HttpResponse()


urlpatterns = [
    path("catalogue/<int:padding>", catalogue),
    path("facts", facts),
    path("profile/<int:on>", profile),
]
application = get_wsgi_application()
