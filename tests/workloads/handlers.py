"""Functions for the exporters and the live view to show. A test expects the sleep on line 12."""

import threading
import time
import types

HOSTILE = '<b>|"q"\'\\\n\x1b[2J\x1b]0;owned\x07'


def handle(seconds=0, fails=False):
    if seconds:
        time.sleep(seconds)
    if fails:
        raise ValueError


def serve(times, seconds=0, fails=False, function=handle):
    for _ in range(times):
        try:
            function(seconds, fails)
        except ValueError:
            pass


def renamed(function, name):
    code = function.__code__.replace(co_name=name, co_filename=f"/{name}.py")
    if hasattr(code, "co_qualname"):
        code = code.replace(co_qualname=name)
    globals()[name] = types.FunctionType(code, globals())
    return globals()[name]


hostile = [renamed(handle, f"odd{HOSTILE}")]


def serve_hostile(times, seconds):
    serve(times, seconds, function=hostile[0])


class Cart:
    def total(self):
        return sum(number * number for number in range(20_000))


def stream():
    while True:
        time.sleep(0.01)
        yield


def keep_calling(function, *arguments, pause=0.002):
    def run():
        while True:
            function(*arguments)
            if pause:
                time.sleep(pause)

    threading.Thread(target=run, daemon=True).start()
