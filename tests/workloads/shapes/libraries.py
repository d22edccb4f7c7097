"""Functions behind the decorators of real libraries."""

import celery
import click
import decorator
import django
import dramatiq
import flask
import joblib
import tenacity
import wrapt
from django.conf import settings
from dramatiq.brokers.stub import StubBroker

from shapes.selector_cases import ran

settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"])
django.setup()

from django.http import HttpResponse  # noqa: E402
from django.test import RequestFactory  # noqa: E402
from django.utils.decorators import method_decorator  # noqa: E402
from django.views import View  # noqa: E402
from django.views.decorators import cache, csrf, http  # noqa: E402
from rest_framework.decorators import api_view, permission_classes  # noqa: E402


@api_view(["GET"])
def orders(request):
    ran()  # The block in a view.
    return HttpResponse()


@cache.never_cache
@api_view(["GET", "POST"])
@permission_classes([])
def invoices(request):
    ran()
    return HttpResponse()


@api_view(["GET"])
def view(request):
    ran()
    return HttpResponse()


@csrf.csrf_exempt
@http.require_GET
def page(request):
    ran()
    return HttpResponse()


@method_decorator(cache.never_cache, name="get")
class Shop(View):
    def get(self, request):
        ran()
        return HttpResponse()


queue = celery.Celery(set_as_current=True)


@queue.task
def send_mail():
    ran()  # The block in a task.


@queue.task(bind=True, autoretry_for=(OSError,))
def resize(self):
    ran()


@celery.shared_task
def clean_up():
    ran()


@dramatiq.actor(broker=StubBroker())
def act():
    ran()


@click.group(invoke_without_command=True)
@click.pass_context
def tool(context):
    if context.invoked_subcommand is None:
        ran()


@click.command()
@click.option("--name")
def greet(name):
    ran()


@wrapt.decorator
def passes_through(wrapped, instance, arguments, keywords):
    return wrapped(*arguments, **keywords)


@passes_through
def under_wrapt():
    ran()


class Account:
    @passes_through
    @classmethod
    def load(cls):
        ran()


@decorator.decorator(lambda function: function())
def under_decorator():
    ran()


def compiled(function):
    return decorator.FunctionMaker.create(function, "return inner()", {"inner": function})


@compiled
def under_a_compiled_wrapper():
    ran()


@tenacity.retry(stop=tenacity.stop_after_attempt(2))
def retried():
    ran()


@joblib.Memory(None).cache
def remembered():
    ran()


site = flask.Flask(__name__)


@site.get("/")
def index():
    ran()
    return ""


def get(view):
    return lambda: view(RequestFactory().get("/"))


CASES = {
    "shapes.libraries.orders": get(orders),
    "shapes.libraries.invoices": get(invoices),
    "shapes.libraries.view": get(view),
    "shapes.libraries.page": get(page),
    "shapes.libraries.Shop.get": get(Shop.as_view()),
    "shapes.libraries.send_mail": lambda: send_mail.apply(),
    "shapes.libraries.resize": lambda: resize.apply(),
    "shapes.libraries.clean_up": lambda: clean_up.apply(),
    "shapes.libraries.act": act,
    "shapes.libraries.tool": lambda: tool([], standalone_mode=False),
    "shapes.libraries.greet": lambda: greet([], standalone_mode=False),
    "shapes.libraries.under_wrapt": under_wrapt,
    "shapes.libraries.Account.load": Account.load,
    "shapes.libraries.under_decorator": under_decorator,
    "shapes.libraries.under_a_compiled_wrapper": under_a_compiled_wrapper,
    "shapes.libraries.retried": retried,
    "shapes.libraries.remembered": remembered,
    "shapes.libraries.index": lambda: site.test_client().get("/"),
}
