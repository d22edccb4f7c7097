"""Every shape of function that a selector must reach. Each counts its own calls."""

import collections
import contextlib
import functools
import sys

calls = collections.Counter()
lines = {}


def ran(name):
    calls[name] += 1
    lines[name] = sys._getframe(1).f_code.co_firstlineno


def with_wraps(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def without_wraps(function):
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Counted:
    def __init__(self, function):
        self.inner = function

    def __call__(self):
        return self.inner()


class Slotted:
    __slots__ = ("inner",)
    __init__ = Counted.__init__
    __call__ = Counted.__call__


@with_wraps
@with_wraps
def wrapped():
    ran("wrapped")


@with_wraps
def wrapped_too():
    ran("wrapped_too")


@without_wraps
@with_wraps
def hidden():
    ran("hidden")


@Counted
def in_an_object():
    ran("in_an_object")


@Slotted
def in_a_slot():
    ran("in_a_slot")


@functools.lru_cache(maxsize=0)
def cached():
    ran("cached")


@functools.wraps(wrapped_too)
def borrows_a_docstring():
    ran("borrows_a_docstring")


def takes(argument):
    ran("partial")


partial = functools.partial(takes, 1)


def outer():
    def middle():
        def inner():
            ran("outer.middle.inner")

        inner()

    middle()


class Base:
    def method(self):
        ran("Base.method")

    @staticmethod
    def static():
        ran("Base.static")

    @classmethod
    @with_wraps
    def of_class(cls):
        ran("Base.of_class")

    @property
    def value(self):
        ran("Base.value")

    @value.setter
    def value(self, new):
        ran("Base.value.setter")

    @functools.cached_property
    def once(self):
        ran("Base.once")

    def __private(self):
        ran("Base.__private")

    class Inner:
        def method(self):
            ran("Base.Inner.method")


class Heir(Base):
    pass


class Sibling(Base):
    pass


class Rebel(Base):
    def method(self):
        pass


instance = Base()
constant = 3


def café():
    ran("café")


def привет():
    ran("привет")


def 𠀀():
    ran("𠀀")


def generator():
    yield


async def coroutine():
    pass


@contextlib.contextmanager
def manager():
    yield


def in_a_hostile_file():
    pass


in_a_hostile_file.__code__ = in_a_hostile_file.__code__.replace(co_filename="a\x1b[2J\n\udc80.py")


def call_all():
    for function in (wrapped, wrapped_too, wrapped_too, hidden, in_an_object, in_a_slot, cached):
        function()
    for function in (borrows_a_docstring, partial, outer, café, привет, 𠀀):
        function()
    for thing in (Base(), Heir(), Sibling()):
        thing.method(), thing.static(), thing.of_class(), thing._Base__private(), thing.once
        thing.value = thing.value
    Base.Inner().method()


def calls_and_lines():
    calls.clear()
    call_all()
    return {name: [calls[name], lines[name]] for name in calls}
