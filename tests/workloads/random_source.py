"""Writes a Python program for each seed. `python random_source.py SEED` prints one.

Every program has the same functions, with bodies of its own. A batch of programs is one module,
whose functions branch on the seed, so one attach and a few debug registers cover the whole batch.
"""

import random
import sys

# Calls nest until `n` reaches zero, or until the log has this many entries.
MAX_CALLS = 120
NESTING = 3

# Each function's name, its kind, and the lines that come before its body.
FUNCTIONS = [
    ("plain", "function", "def plain(n, x=None):"),
    ("varied", "function", "def varied(n, *x, **named):"),
    ("enclose.inner", "function", "def enclose(cell):\n    def inner(n, x=None):\n        cell"),
    ("Made.__init__", "function", "class Made:\n    def __init__(self, n, x=None):"),
    ("Doomed.__del__", "function", "class Doomed(Holder):\n    def __del__(self):"),
    ("Thing.__exit__", "function", "class Thing(Holder):\n    def __exit__(self, *x):"),
    ("Thing.__getattr__", "function", "    def __getattr__(self, x):"),
    ("Thing.__getitem__", "function", "    def __getitem__(self, x):"),
    ("Thing.size", "function", "    __enter__ = tuple\n    @property\n    def size(self):"),
    ("guarded", "generator", "def guarded(n, x=None):"),
    ("bare", "bare generator", "def bare(n, x=None):"),
    ("task", "coroutine", "async def task(n, x=None):"),
    ("plan.nested", "coroutine", "def plan():\n    async def nested(n, x=None):"),
    ("stream", "async generator", "async def stream(n, x=None):"),
    ("untraced", "function", "def untraced(n, x=None):"),
    ("main", "main", "def main(n):"),
]
EPILOGUES = {"enclose.inner": "    return inner", "plan.nested": "    return nested"}
HEAD = """import contextlib, gc, inspect, sys, traceback
from random_runtime import *"""

CALLABLES = ["plain", "plain", "varied", "enclose(n)", "Made", "untraced"]
OBSERVED = ["plain", "varied", "enclose(0)", "Made.__init__", "Doomed.__del__", "Thing.__exit__"]
OBSERVED += ["Thing.__getattr__", "Thing.__getitem__", "Thing.size.fget", "task", "guarded"]
RAISED = ["Boom", "Boom(n > 0 and Doomed(n))", "AttributeError", "StopIteration", "Boom from None"]
INTROSPECTIONS = [
    "sys._getframe().f_code",
    "sys._getframe().f_back",
    "sys._getframe().f_lineno",
    "locals()",
    "inspect.getargvalues(inspect.currentframe())",
    "[frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]",
    "kept.append(sys._getframe())",
    "kept.append(sys._getframe().f_back)",
    "frame = sys._getframe()",
    "leave_in_a_cycle(sys._getframe())",
    "code = {}.__code__",
    "kept.append({}.__code__)",
    "inspect.signature({})",
    "traceback.extract_stack(limit=3)",
    "type(plain)(plain.__code__, globals())",
    "kept.clear()",
]


class Block(list):
    """A list of statements. Each is a list of lines, and of the blocks indented under them."""


def block(*lines):
    return Block([list(lines)])


class Writer:
    """Writes one program. It uses only some kinds of statement, so programs differ widely."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        optional = [self.raising, self.catching, self.catching, self.cleaning_up, self.within]
        optional += [
            self.stepping,
            self.stepping,
            self.making_garbage,
            self.threading,
            self.introspecting,
        ]
        optional += [self.introspecting, self.misbinding, self.looping, self.returning]
        self.kinds = [self.calling] * 3 + [kind for kind in optional if self.chance(0.6)]
        self.bodies = {name: self.body(name, kind) for name, kind, _ in FUNCTIONS}

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *options):
        return options[int(self.random.random() * len(options))]

    def condition(self):
        return f"if len(log) % {self.pick(2, 3, 5)} == {self.pick(0, 1)}:"

    def body(self, name, kind):
        self.name, self.kind, self.depth, self.handlers = name, kind, 0, 0
        if kind == "main":
            self.is_wrapped = False
            return self.main()
        # A wrapped body records its outcome in an exception handler. Any other body counts as
        # having raised, unless it records that it returned.
        self.is_wrapped = kind in ("generator", "async generator") or (
            kind != "bare generator" and self.chance(0.3)
        )
        body = self.block(4)
        if not self.is_wrapped:
            return Block([*body, self.leave()])
        closed = ["except GeneratorExit:", block("raise")] if "generator" in kind else []
        failed = ["except BaseException:", block("call[1] = True", "raise")]
        noted = ["finally:", block(*self.note_if_kept())] if self.note_if_kept() else []
        return block(
            "call[1] = False", "try:", Block([*body, self.leave()]), *closed, *failed, *noted
        )

    def main(self):
        lines = [f"n = {self.pick(2, 3, 4, 6)}"]
        if self.chance(0.3):
            lines.append(f"gc.set_threshold({self.pick(1, 3, 20)}, 2, 2)")
        if self.chance(0.5):
            lines.append("sys.setswitchinterval(1e-5)")
        parts = [self.calling(), self.calling(), self.stepping(), self.pick(*self.kinds)()]
        if self.chance(0.15):
            tasks = ", ".join(self.coroutine() for _ in range(3))
            parts.insert(0, [f"run_tasks({self.pick(0, 1, 3, 50)}, {tasks})"])
        if self.chance(0.02):
            hot = self.pick(self.calling, self.calling, self.stepping)()
            attempt = block("try:", block(*hot), "except Exception:", Block())
            parts.append(["n = 1", "for _ in range(HOT):", attempt])
        attempts = [["try:", block(*part), "except Exception:", Block()] for part in parts]
        return block(
            *lines,
            f"for _ in range({self.pick(1, 2, 3, 12)}):",
            Block(attempts[:4]),
            *sum(attempts[4:], []),
        )

    def block(self, most=2, handlers=0):
        self.depth += 1
        self.handlers += handlers
        statements = Block(self.statement() for _ in range(self.pick(*range(1, most + 1))))
        self.depth -= 1
        self.handlers -= handlers
        return statements

    def statement(self):
        if self.kind not in ("function", "main") and self.chance(0.4):
            return self.suspending()
        if self.depth >= NESTING:
            return self.pick(self.calling, self.calling, self.raising)()
        return self.pick(*self.kinds)()

    def deeper(self, *lines):
        return ["if n > 0:", block(*lines)]

    def argument(self):
        if self.chance(0.5):
            return "n"
        observed = self.pick(*OBSERVED)
        return "n, " + self.pick("Doomed(n)", "Doomed(n)", f"{observed}.__code__", observed, "1")

    def coroutine(self):
        return f"{self.pick('task', 'task', 'plan()')}({self.argument()})"

    def call(self):
        function = self.pick(*CALLABLES)
        return self.pick(
            *[f"{function}({self.argument()})"] * 6,
            f"{function}(n=n, x=Doomed(n))",
            f"{function}(*[n], **{{}})",
            f"list(map({function}, (n, n)))",
            f"[function(m) for function, m in [({function}, n)] * 2]",
            f"at_depth({self.pick(1, 40, 90, 130)}, {function}, n)" if self.kind == "main" else "0",
            f"next(under_generators({self.pick(0, 2, 11)}, {function}, n))",
            "Thing(n).absent",
            "hasattr(Thing(n), 'absent')",
            "Thing(n)[0]",
            "Thing(n).size",
            "Doomed(n)",
        )

    def calling(self):
        return self.deeper(self.pick("", "", "held = ") + self.call())

    def misbinding(self):
        function = self.pick(*CALLABLES, "task", "guarded")
        call = self.pick(f"{function}()", f"{function}({self.argument()}, n=1)")
        return self.deeper("try:", block(call), "except TypeError:", Block())

    def raising(self):
        line = self.pick(*(f"raise {error}" for error in RAISED), "1 / 0", "raise_again()")
        return [self.condition(), block(line)] if self.chance(0.8) else [line]

    def catching(self):
        tried, handler = self.block(handlers=1), self.block(1, handlers=1)
        ending = self.pick(
            *["pass"] * 4,
            "raise",
            "raise error",
            "raise Boom from error",
            "errors.append(error)",
            "kept.append(error.__traceback__)",
            "caught = error",
            "traceback.clear_frames(error.__traceback__)"
            if self.threading not in self.kinds
            else "0",
        )
        return ["try:", tried, "except Exception as error:", Block([*handler, [ending]])]

    def cleaning_up(self):
        return ["try:", self.block(handlers=1), "finally:", self.block(1, handlers=1)]

    def within(self):
        manager = self.pick("Thing(n)", "Thing(n)", "contextlib.suppress(Exception)")
        return self.deeper(f"with {manager}:", self.block(handlers=1))

    def looping(self):
        return [self.pick("for _ in range(2):", self.condition()), self.block()]

    def making_garbage(self):
        return self.deeper(
            self.pick(
                "leave_in_a_cycle(Doomed(n))",
                "held = Doomed(n)",
                "kept.append(Doomed(n))",
                f"[Doomed(n), {self.call()}]",
                "gc.collect()",
            )
        )

    def introspecting(self):
        return [self.pick(*INTROSPECTIONS).format(self.pick(*OBSERVED))]

    def threading(self):
        first, second = (f"spawn({self.pick(*CALLABLES)}, n)" for _ in range(2))
        return ["if n > 1 and len(log) < 60:", block(self.pick(first, f"join({first}, {second})"))]

    def stepping(self):
        """Makes a generator or a coroutine, and finishes, closes or abandons it."""
        name, waiting = f"stepper{self.depth}", f"waiting{self.depth}"
        made = self.pick(f"guarded({self.argument()})", f"bare({self.argument()})", None, None)
        if made and self.chance(0.3):
            return self.deeper(
                f"for _ in {made}:", Block([*self.block(1), [self.pick("pass", "break")]])
            )
        frame = f"{name}.{'gi' if made else 'cr'}_frame"
        ending = self.pick(
            *[f"exhaust({name})"] * 3,
            f"list({name if made else name + '.__await__()'})",
            f"{name}.close()",
            f"{name}.close(), kept.append({name})",
            f"throw({name}, {waiting})",
            f"del {name}",
            "pass",
            f"kept.append({name})",
            f"leave_in_a_cycle({name})",
            f"kept.append({frame})",
            f"{frame}.clear()",
            f"spawn(exhaust, {name})" if self.threading in self.kinds else "pass",
        )
        steps = [f"{waiting} = step({name})"] * self.pick(0, 1, 1, 1, 2) or [f"{waiting} = None"]
        between = self.block(1)[0] if self.chance(0.3) else []
        return self.deeper(f"{name} = {made or self.coroutine()}", *steps, *between, ending)

    def suspending(self):
        if self.kind == "bare generator":
            waits = ["call[1] = False", "yield call", "call[1] = True"]
            return self.calling() if self.handlers else waits
        own = "await pause()" if self.kind == "coroutine" else "yield"
        if self.kind == "generator":
            delegations = [[f"yield from guarded({self.argument()})"]]
        else:
            delegations = [[f"await {self.coroutine()}"], ["await pause()"]]
            delegations += [["async for _ in stream(n):", block(self.pick("pass", "break"))]]
            delegations += [["flow = stream(n)", "await flow.asend(None)", "await flow.aclose()"]]
        survives = self.chance(0.2)
        lines = [own] if survives or self.chance(0.5) else self.deeper(*self.pick(*delegations))
        # A generator that suspends again after it is told to close never ends, and so has no
        # outcome. `is_closing` prevents that.
        if not (self.handlers or survives):
            return ["if not is_closing:", block(*lines)]
        caught = ["except Thrown:", Block()] if survives else []
        closing = ["except BaseException:", block("is_closing = True", "raise")]
        return ["if not is_closing:", block("try:", block(*lines), *caught, *closing)]

    def returning(self):
        if self.kind == "main" or self.handlers and not self.is_wrapped:
            return self.calling()
        return [self.condition(), Block([self.leave()])]

    def leave(self):
        value = self.pick(*["None"] * 5, "1", "Doomed(n)", "plain.__code__", "sys._getframe()")
        if self.name == "Made.__init__" or self.kind == "async generator":
            value = "None"
        lines = [] if self.is_wrapped else ["call[1] = False", *self.note_if_kept()]
        if value == "None":
            return [*lines, "return"]
        return [f"value = [{value} if n > 0 else None]", *lines, "return value.pop()"]

    def note_if_kept(self):
        """Returns the lines that log whether something else holds the call's frame.

        From 3.11 it returns no lines, because they would create a frame object, which would change
        how the call ends.
        """
        is_needed = sys.version_info < (3, 11) and self.kind == "function"
        # Inside fifty nested deallocations, the interpreter defers freeing a frame. It then defers
        # freeing the list `[sys._getframe()]` too, so the frame's refcount shows it as kept.
        lines = ["[sys._getframe()]", "call[2] = sys.getrefcount(sys._getframe()) > 2"]
        return lines if is_needed else []


def render(statements, indent, lines):
    for part in (part for statement in statements or [["pass"]] for part in statement):
        if isinstance(part, Block):
            render(part, indent + "    ", lines)
        else:
            lines.append(indent + part)


def branch(bodies):
    """Returns code that picks a body by the seed, from (seed, body) pairs in order."""
    if len(bodies) == 1:
        return bodies[0][1]
    half = len(bodies) // 2
    return block(
        f"if seed < {bodies[half][0]}:", branch(bodies[:half]), "else:", branch(bodies[half:])
    )


def source(programs):
    """Returns the source of one module, given a dict from each seed to its functions' bodies."""
    lines = [HEAD]
    for name, kind, header in FUNCTIONS:
        start = [f"call = [{name!r}, True, False]", "log.append(call)"]
        depth = "self.n" if "(self, n" not in header and "(self" in header else "n"
        start.append(f"n = {depth} - 1 if len(log) < {MAX_CALLS} else 0")
        if kind == "main":
            start = []
        elif kind != "function":
            # The `yield` makes the function a generator, even if no program yields in it.
            start += ["is_closing = False"] + (["if 0: yield"] if "generator" in kind else [])
        lines.append(header)
        body = branch([(seed, bodies[name]) for seed, bodies in programs.items()])
        render(Block([start, *body]), "    " * (1 + ("." in name)), lines)
        lines.append(EPILOGUES.get(name, ""))
    return "\n".join(lines)


def write(seeds):
    return source({seed: Writer(seed).bodies for seed in seeds})


if __name__ == "__main__":
    print(write([int(sys.argv[1])]))
