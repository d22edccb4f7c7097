"""Other tools that use sys.monitoring in the traced process."""

import sys
import types
from sys import monitoring

# This reference is taken before any trace begins, as a library might take it.
use_tool_id = monitoring.use_tool_id
events = monitoring.events
heard = {}


def traced(work=int):
    return work()


def untraced():
    pass


copy = types.FunctionType(traced.__code__.replace(), globals(), argdefs=(int,))


def start_tool(tool, disables=False):
    """Starts a tool that gets every PY_START. It registers for PY_RETURN, but never enables it."""

    def listen(event):
        def callback(code, *_):
            if code.co_name in ("traced", "untraced"):
                heard[tool].append(f"{event} {code.co_name}")
            return monitoring.DISABLE if disables else None

        monitoring.register_callback(tool, getattr(events, event), callback)

    use_tool_id(tool, "rival")
    heard[tool] = []
    listen("PY_START")
    listen("PY_RETURN")
    monitoring.set_events(tool, events.PY_START)


def call_each():
    """Calls each function once, and returns the events that each tool has received."""
    for calls in heard.values():
        calls.clear()
    traced()
    copy()
    untraced()
    return heard


def holders():
    return [sys.monitoring.get_tool(tool) for tool in (3, 4)]
