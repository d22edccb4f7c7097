"""Views and tasks of real libraries whose names are assigned, and not defined with `def`."""

import functools

import celery
from django.utils.functional import SimpleLazyObject
from django.views import View

from shapes.libraries import HttpResponse, api_view, get, queue
from shapes.selector_cases import ran


def _report(request):
    ran()
    return HttpResponse()


class Import(celery.Task):
    name = "import"

    def run(self):
        ran()


class Basket(View):
    def get(self, request):
        ran()
        return HttpResponse()


class Form(View):
    def get(self, request):
        pass

    def post(self, request):
        pass


@functools.cache
class Database:
    def query(self):
        ran()

    def _store(self, table):
        ran()

    store = functools.partialmethod(_store, "orders")


report = api_view(["GET"])(_report)
importer = queue.register_task(Import())
basket = Basket.as_view()
form = Form.as_view()
lazy = SimpleLazyObject(Form)

CASES = {
    "shapes.assigned.report": get(report),
    "shapes.assigned.importer": importer.apply,
    "shapes.assigned.basket": get(basket),
    "shapes.assigned.Database.query": Database().query,
    "shapes.assigned.Database.store": Database().store,
}
