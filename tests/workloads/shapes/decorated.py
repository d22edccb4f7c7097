"""Functions whose names are rebound, as by a decorator. This needs only the standard library."""

import contextlib
import functools
import types

from shapes import exports, patched
from shapes.selector_cases import ran


def as_a_view(function):
    class View:
        get = staticmethod(lambda: function())

    return make_view(View)


def make_view(view_class):
    def view():
        return view_class().get()

    return view


@as_a_view
def in_a_class():
    ran()


@as_a_view
def in_another_class():
    ran()


class Proxy:
    __slots__ = ("arguments",)

    def __init__(self, *arguments):
        self.arguments = arguments

    def __call__(self):
        return self.arguments[0]()


@Proxy
def behind_a_proxy():
    ran()


@Proxy
def imported_as_another():
    ran()


another = imported_as_another
TABLE = {}


def by_key(function):
    key = function.__name__
    TABLE[key] = function
    return lambda: TABLE[key]()


@by_key
def in_a_table():
    ran()


HANDLERS = []


@HANDLERS.append
def only_registered():
    ran()


@HANDLERS.append
def registered_too():
    ran()


class Router:
    def __init__(self):
        self.routes = []

    def add(self, function):
        self.routes.append(function)
        return self


router = Router()


@router.add
def first_route():
    ran()


@router.add
def second_route():
    ran()


def generated(function):
    namespace = {"inner": function}
    exec(f"def {function.__name__}(): return inner()", namespace)
    return namespace[function.__name__]


@generated
def behind_its_own_name():
    ran()


def generated_and_declared(function):
    return functools.wraps(function)(generated(function))


@generated_and_declared
def behind_a_declared_namesake():
    ran()


def in_a_default(function):
    return lambda inner=function: inner()


@in_a_default
def behind_a_default():
    ran()


@functools.singledispatch
def dispatches(value):
    ran()


@contextlib.contextmanager
def manages():
    ran()
    yield


class Application:
    def __call__(self):
        ran()

    @Proxy
    def proxied():
        ran()

    @generated
    def namesake():
        ran()


application = Application()
original = patched.replaced


def calls_the_original():
    original()


patched.replaced = calls_the_original


def rewrite_at_the_first_call(function):
    """Does to a function what a tracer that edits bytecode does."""
    code = function.__code__
    body = types.FunctionType(code, function.__globals__)

    def first_call(_):
        function.__code__ = code.replace()
        return function()

    stub = (lambda: ["first_call"][0]("body")).__code__
    given = {"first_call": first_call, "body": body}
    function.__code__ = stub.replace(
        co_consts=tuple(given.get(constant, constant) for constant in stub.co_consts),
        co_name=code.co_name,
    )
    return function


@rewrite_at_the_first_call
def rewritten():
    ran()


def passes_on(function):
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@passes_on
def wrapper():
    ran()


def _by_a_call():
    ran()


class Keeper:
    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return self.function(*arguments)


def _in_a_keeper():
    ran()


by_a_call = passes_on(_by_a_call)
in_a_keeper = Keeper(_in_a_keeper)


CASES = {
    "shapes.decorated.wrapper": wrapper,
    "shapes.decorated.by_a_call": by_a_call,
    "shapes.decorated.in_a_keeper": in_a_keeper,
    "shapes.decorated.in_a_class": in_a_class,
    "shapes.decorated:in_another_class": in_another_class,
    "shapes.decorated.behind_a_proxy()": behind_a_proxy,
    "shapes.decorated.another": another,
    "shapes/decorated.py:in_a_table": in_a_table,
    "shapes.decorated.only_registered": HANDLERS[0],
    "shapes.decorated.registered_too": HANDLERS[1],
    "shapes.decorated.first_route": router.routes[0],
    "shapes.decorated.second_route": router.routes[1],
    "shapes.decorated.behind_its_own_name": behind_its_own_name,
    "shapes.decorated.behind_a_declared_namesake": behind_a_declared_namesake,
    "shapes.decorated.behind_a_default": behind_a_default,
    "shapes.decorated.dispatches": lambda: dispatches(1),
    "shapes.decorated.manages": manages()(lambda: None),
    "shapes.decorated.application": application,
    "shapes/decorated.py::Application::proxied": Application.proxied,
    "shapes.decorated.Application.namesake": Application.namesake,
    "shapes.decorated.rewritten": rewritten,
    "shapes.patched.replaced": lambda: patched.replaced(),
    "shapes.exports.by_a_branch": lambda: exports.by_a_branch(),
    "shapes.exports.by_a_table": lambda: exports.by_a_table(),
    "shapes.exports.Model.generate": lambda: exports.Model().generate(),
}
