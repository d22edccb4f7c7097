"""Scenarios in which other code touches a traced function's code object or frames.

For each scenario, run_NAME(times) makes the calls.
"""

import cProfile
import io
import json
import logging
import os
import sys
import threading
import traceback
import weakref

import ground_truth
from ground_truth import enter, leave

log = logging.getLogger("introspection")
log.addHandler(logging.StreamHandler(io.StringIO()))
kept = []


def logs():
    start = enter()
    log.warning("here", stack_info=True)
    try:
        raise KeyError
    except KeyError:
        log.exception("there")
    traceback.format_stack()
    leave(start)


def run_logging(times):
    for _ in range(min(times, 50)):
        logs()


def keeps_frame():
    start = enter()
    kept.append(sys._getframe())
    leave(start)


def run_kept_frames(times):
    for index in range(times):
        keeps_frame()
        if index % 5 == 0:
            kept.clear()


def bystander(code, default=None, **more):
    pass


def holds_code(code, **more):
    start = enter()
    mine = [holds_code.__code__, sys._getframe().f_code]
    leave(start)
    return len(mine)


def run_code_references(times):
    for index in range(times):
        kept.append(holds_code.__code__)
        holds_code(holds_code.__code__, again=holds_code.__code__)
        bystander(holds_code.__code__, again=holds_code.__code__)
        if index % 3 == 0:
            kept.clear()


class CallsWhenFreed:
    """Calls `cleared` while the frame that holds it is being cleared."""

    def __del__(self):
        cleared(None)


class Bare:
    pass


def cleared(kind):
    start = enter()
    if kind is CallsWhenFreed:
        local = CallsWhenFreed()
    elif kind is Bare:
        # Here no other Python frame stands between the two calls.
        local = Bare()
        kept.append(weakref.ref(local, cleared))
    least, ground_truth.least_ns = (
        ground_truth.least_ns,
        ground_truth.least_ns if kind in (CallsWhenFreed, Bare, int) else 0,
    )
    leave(start)
    ground_truth.least_ns = least


def run_destructors(times):
    for _ in range(times):
        for kind in (CallsWhenFreed, Bare, int):
            cleared(kind)


def observed():
    start = enter()
    leave(start)
    return None


def run_under_settrace(times):
    def tracer(frame, event, argument):
        return tracer if frame.f_code is observed.__code__ else None

    sys.settrace(tracer)
    for _ in range(times):
        observed()
    sys.settrace(None)


def run_under_cprofile(times):
    with cProfile.Profile():
        for _ in range(times):
            observed()


def run_new_call_sites(times):
    for _ in range(1 + times // 20):
        exec("for _ in range(20): observed()", globals())


def switches(hub):
    start = enter()
    hub.switch()
    leave(start)


def run_greenlets(times):
    import greenlet

    hub = greenlet.getcurrent()
    for _ in range(1 + times // 4):
        # In half of the greenlets, the traced function has no Python caller. The greenlets end in
        # the order in which they began.
        group = [greenlet.greenlet(run) for run in (switches, lambda hub: switches(hub)) * 2]
        for member in group:
            member.switch(hub)
        for member in group:
            member.switch()


subinterpreter = None


def in_subinterpreter(source):
    global subinterpreter
    module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    if subinterpreter is None:
        subinterpreter = module.create()
    failure = module.run_string(subinterpreter, source)
    assert failure is None, failure


def start_subinterpreter():
    folder = os.path.dirname(__file__)
    in_subinterpreter(
        f"import sys; sys.path.append({folder!r}); import subinterpreter_calls, json, os"
    )


def run_subinterpreters(times):
    import subinterpreter_calls

    reader, writer = os.pipe()
    least_ns = ground_truth.least_ns
    # From 3.12 the two interpreters run at once, each under its own GIL.
    here = threading.Thread(
        target=lambda: ground_truth.durations.extend(subinterpreter_calls.run(times, least_ns))
    )
    here.start()
    in_subinterpreter(
        f"os.write({writer}, json.dumps(subinterpreter_calls.run({times}, {least_ns})).encode())"
    )
    here.join()
    ground_truth.durations.extend(json.loads(os.read(reader, 1 << 20)))
