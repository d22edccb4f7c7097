"""Objects of every kind for `--capture`, with the values that perfx must find in them."""

import asyncio
import collections
import enum
import functools
import os
import sys
import threading
import time
import types
import warnings

warnings.filterwarnings("ignore", "non-string key")

# Any code of these objects that runs adds its name here.
ran = []


def spy(name, returned=None):
    def method(*_):
        ran.append(name)
        return returned

    return method


def unavailable(reason):
    return {"unavailable": reason}


class Plain:
    def __init__(self, name):
        self.other = 0
        self.name = name


class Slotted:
    __slots__ = ("name", "other")

    def __init__(self, *name):
        if name:
            (self.name,) = name


class StolenSlot:
    __slots__ = ()
    name = Slotted.name


class Inherited(type("Base", (), {"name": "of the class"})):
    pass


class Computed:
    name = property(spy("property"))

    def __init__(self):
        self.__dict__["name"] = "stored"


class Cached:
    name = functools.cached_property(spy("cached_property", "cached"))


class Intercepting:
    __getattr__ = spy("__getattr__")
    __getitem__ = spy("__getitem__")
    __len__ = spy("__len__", 1)
    __repr__ = __str__ = spy("__repr__", "")
    __index__ = __int__ = spy("__index__", 1)


class Proxy(Plain):
    __getattribute__ = spy("__getattribute__")


class Colliding:
    """A key with the hash of a string, which Python would compare with that string."""

    def __init__(self, text):
        self.text = text

    def __hash__(self):
        return hash(self.text)

    __eq__ = spy("__eq__", False)


class LoudString(str):
    __str__ = __repr__ = spy("str.__str__", "")
    __eq__ = spy("str.__eq__", False)
    __hash__ = str.__hash__


class LoudInteger(int):
    __index__ = __int__ = spy("int.__index__", 0)


class OwnList(list):
    __len__ = spy("list.__len__", 0)
    __getitem__ = spy("list.__getitem__")


class Defaulting(dict):
    __missing__ = spy("__missing__")


class NamedTuple(tuple):
    pass


class Colour(str, enum.Enum):
    RED = "red"


def with_name(value, name):
    value.name = name
    return value


def with_dict(value):
    vars(value)
    return value


def with_many_attributes():
    value = type("Wide", (), {})()
    for number in range(100):
        setattr(value, f"attribute_{number}", number)
    return with_name(value, "last")


def without(container, item):
    container.pop(item) if isinstance(container, dict) else container.remove(item)
    return container


def cached():
    value = Cached()
    assert value.name
    return value


Point = collections.namedtuple("Point", "x name")
ITSELF, NAME, KEY, LAST, LENGTH = "value", "value.name", 'value["key"]', "value[-1]", "len(value)"
STORED, DEEP = 'value.__dict__["name"]', 'value.name["key"][-1].name'
EXPRESSIONS = [ITSELF, NAME, KEY, LAST, LENGTH, STORED, DEEP, 'value["é€"]']
FAKE_DEQUE = type("collections.deque", (), {"__slots__": ()})
CASES = [
    (Plain({"key": [0, Slotted("deep")]}), {DEEP: "deep"}),
    (Plain("plain"), {NAME: "plain", STORED: "plain", ITSELF: unavailable("of type Plain")}),
    ({"key": 1, -1: 2, "é€": 3}, {KEY: 1, LAST: 2, 'value["é€"]': 3, LENGTH: 3}),
    (Point(1, "named"), {NAME: "named", LAST: "named", LENGTH: 2}),
    (with_name(NamedTuple((1, 2, 3)), "tuple"), {NAME: "tuple", LAST: 3}),
    ("text", {ITSELF: "text", LENGTH: 4, KEY: unavailable("not a dict")}),
    ("é", {ITSELF: "é"}),
    ("€\0𠀀\ud800", {ITSELF: "€\0𠀀\ufffd", LENGTH: 4}),
    ("𠀀" * 256, {ITSELF: "𠀀" * 256}),
    ("€" * 10_000_000, {ITSELF: "€" * 256 + "…", LENGTH: 10_000_000}),
    (b"a\xff'", {ITSELF: "b'a\\xff\\''", LENGTH: 3}),
    (0, {ITSELF: 0, LENGTH: unavailable("no stored length")}),
    (-(2**63), {ITSELF: -(2**63)}),
    (2**63, {ITSELF: unavailable("64 bits")}),
    (10**5000, {ITSELF: unavailable("64 bits")}),
    (True, {ITSELF: True}),
    (None, {ITSELF: None, NAME: unavailable("NoneType stores no attribute name")}),
    (-1.5, {ITSELF: -1.5}),
    (float("-inf"), {ITSELF: "-inf"}),
    (Colour.RED, {ITSELF: "red"}),
    (with_name(LoudString("loud"), 1), {ITSELF: "loud", LENGTH: 4, NAME: 1}),
    (with_name(LoudInteger(-(2**40)), 2), {ITSELF: -(2**40), NAME: 2}),
    (with_dict(Plain("in a dict")), {NAME: "in a dict"}),
    (with_many_attributes(), {NAME: "last"}),
    (types.SimpleNamespace(name="namespace"), {NAME: "namespace"}),
    (with_name(types.ModuleType("module"), "module"), {NAME: "module"}),
    (Slotted("slot"), {NAME: "slot", STORED: unavailable('no key "name"')}),
    (Slotted(), {NAME: unavailable("no attribute name")}),
    (StolenSlot(), {NAME: unavailable("not one of StolenSlot")}),
    (Inherited(), {NAME: "of the class"}),
    (Inherited, {NAME: "of the class"}),
    (Computed(), {NAME: unavailable("Computed.name is a property"), STORED: "stored"}),
    (Cached(), {NAME: unavailable("descriptor")}),
    (cached(), {NAME: "cached"}),
    (Intercepting(), {NAME: unavailable("no attribute"), LENGTH: unavailable("own __len__")}),
    (Proxy("behind a proxy"), {NAME: "behind a proxy"}),
    (type("OddClass", (), {Colliding("name"): 0})(), {NAME: unavailable("no attribute")}),
    ({Colliding("key"): 0}, {KEY: unavailable('no key "key"')}),
    ({Colliding("key"): 0, "key": "found"}, {KEY: "found"}),
    ({Colliding("key"): number for number in range(200)}, {KEY: unavailable("not in a form")}),
    ({LoudString("key"): "loud key"}, {KEY: "loud key"}),
    ({**dict.fromkeys(map(str, range(70_000))), "key": "large"}, {KEY: "large", LENGTH: 70_001}),
    (without({"key": 0, "other": 1}, "key"), {KEY: unavailable("no key"), LENGTH: 1}),
    ({}, {KEY: unavailable("no key"), LAST: unavailable("no item -1"), LENGTH: 0}),
    (Defaulting(other=1), {KEY: unavailable("no key"), LENGTH: 1}),
    (collections.OrderedDict(key="ordered"), {KEY: "ordered"}),
    (collections.Counter("aab"), {LENGTH: 2}),
    ([], {LAST: unavailable("no item -1"), LENGTH: 0}),
    (OwnList([1]), {LAST: unavailable("own __getitem__"), LENGTH: unavailable("own __len__")}),
    (without({1, 2, 3}, 2), {LENGTH: 2}),
    (frozenset("ab"), {LENGTH: 2}),
    (bytearray(5), {LENGTH: 5}),
    (collections.deque([1, 2]), {LENGTH: 2}),
    (FAKE_DEQUE(), {LENGTH: unavailable("no stored length")}),
]


def probe(value):
    pass


def probe_all():
    """Returns what perfx must find in each case, what has run, and whether nothing changed."""

    def footprints():
        unshared = (value for value, _ in CASES if type(value) not in (type(None), bool, int))
        return [(sys.getrefcount(value), sys.getsizeof(value)) for value in unshared]

    before = footprints()
    ran.clear()
    for index in range(len(CASES)):
        probe(CASES[index][0])
    has_run = list(ran)
    return [expected for _, expected in CASES], has_run, footprints() == before


def readable_objects():
    """Returns the address of each case's object, with each expression that has a value in it."""
    return [
        (id(value), expression)
        for value, expected in CASES
        for expression, found in expected.items()
        if not isinstance(found, dict)
    ]


def changes(items):
    items.append(0)
    items = None
    return "returned"


def has_a_cell(items):
    def inner():
        return items

    items = None
    return inner() or "returned"


def variadic(*items, **_):
    return "returned"


def takes_a_result(items, *, result):
    return "returned"


def fails(items):
    raise KeyError


def recurses(items):
    return recurses(items[1:]) if items else "returned"


def generator(items):
    items.append(0)
    yield lambda: items
    return "returned"


async def coroutine(items):
    turns = 4 - len(items)
    items.clear()
    for _ in range(turns):
        await asyncio.sleep(0)
    return turns


def call_each_kind():
    async def interleave():
        await asyncio.gather(*(coroutine([0] * length) for length in (1, 2, 3)))

    changes([0])
    has_a_cell([0] * 2)
    variadic(0, 0, 0, other=0)
    takes_a_result([], result="argument")
    try:
        fails([0])
    except KeyError:
        pass
    recurses([0] * 2)
    list(generator([0] * 5))
    next(generator([0] * 6))
    asyncio.run(interleave())


def hangs(items, started):
    started.set()
    threading.Event().wait()


def start_hanging():
    started = threading.Event()
    threading.Thread(target=hangs, args=([0] * 4, started), daemon=True).start()
    started.wait()


class Doomed(Slotted):
    """An object that only the thread which replaces it may free."""

    __slots__ = ()

    def __del__(self):
        if threading.current_thread().name == "reader":
            ran.append("__del__")


def probe_while_changing(calls):
    """Has two threads call `probe` while a third replaces the objects. Returns what has run."""
    shared = Plain({"key": [Doomed("x" * 300)]})
    readers = [
        threading.Thread(target=lambda: [probe(shared) for _ in range(calls)], name="reader")
        for _ in range(2)
    ]
    ran.clear()
    for reader in readers:
        reader.start()
    while any(reader.is_alive() for reader in readers):
        for length in range(300, 400):
            shared.name["key"][-1].name = "x" * length
            shared.name["key"][:] = [Doomed("x" * length) for _ in range(1 + length % 9)]
            shared.name["key"] = [Doomed("x" * length)]
            shared.name = {"key": [Doomed("x" * length)]}
    return ran


class OrderError(Exception):
    __str__ = __repr__ = spy("exception.__str__", "")


def check(order):
    raise OrderError(order)  # raises OrderError


def raises(kind):
    if kind == "OrderError":
        try:
            check("the message is private")
        finally:
            kind = None
    elif kind == "KeyError":
        return {}["key"]  # raises KeyError
    elif kind == "FileNotFoundError":
        os.stat("/no/such/file")  # raises FileNotFoundError
    elif kind == "caught":
        try:
            check(0)
        except OrderError:
            pass
    elif kind:
        raise type(kind, (Exception,), {})


async def cancelled():
    await asyncio.Event().wait()


def raise_each(kinds):
    """Calls `raises` for each kind, and returns the line that raises each of the usual ones."""
    for kind in kinds:
        try:
            raises(kind)
        except Exception:
            pass
    with open(__file__) as source:
        marked = (line.strip().partition("  # raises ") for line in source)
        return {kind: number for number, (_, _, kind) in enumerate(marked, 1) if kind.isalpha()}


def cancel():
    async def main():
        task = asyncio.ensure_future(cancelled())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())


def place(tenant, order):
    pass


def burst_ns(calls):
    """Returns the mean time of a call of `place`, with its share of the loop."""
    order = Plain("order")
    order.customer = Plain("customer")
    order.customer.id = 7
    order.fields = {"currency": "EUR", "lines": [1, 2, 3]}
    start = time.perf_counter_ns()
    for _ in range(calls):
        place("acme", order)
    return (time.perf_counter_ns() - start) / calls


def raises_with_a_forged_traceback():
    """Python crashes if it is asked for the line of this offset while a trace function is set."""
    raise ValueError().with_traceback(types.TracebackType(None, sys._getframe(), 2**31 - 2, -1))


def forge_tracebacks():
    def trace(*_):
        return trace

    sys.settrace(trace)
    for _ in range(3):
        try:
            raises_with_a_forged_traceback()
        except ValueError:
            pass
    sys.settrace(None)
    return "alive"
