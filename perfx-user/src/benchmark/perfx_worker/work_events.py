"""Feeds the interpreter's events to a call tree: with `sys.monitoring`, or else by tracing."""

from __future__ import annotations

import sys
import types

from perfx_worker.work_tree import COUNTED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

    from perfx_worker.work_tree import CallTree

HAS_MONITORING = sys.version_info >= (3, 12)
# The tool ids of `sys.monitoring`. Those that are not set aside for a kind of tool come first.
TOOL_IDS = (4, 3, 2, 5, 1, 0)
# The opcode with which a frame of Python 3.11 begins or resumes. Its argument is 0 if it begins.
RESUME = 151
IMMUTABLE_TYPE_FLAG = 1 << 8
BUILT_IN_KINDS = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.MethodWrapperType,
    types.WrapperDescriptorType,
)


def native_name(callee: Any) -> str | None:
    """Returns the name of something that is called, or `None` if it is written in Python."""
    kind = type(callee)
    if kind is types.FunctionType:
        return None
    if kind is types.MethodType:
        return native_name(callee.__func__)
    if kind is type and not callee.__flags__ & IMMUTABLE_TYPE_FLAG:
        return None
    if kind is not type and kind not in BUILT_IN_KINDS:
        # Only an extension's own kind of callable, such as a ufunc, is asked for its name. Asking
        # any other object could run the user's code.
        if not kind.__flags__ & IMMUTABLE_TYPE_FLAG or issubclass(kind, type):
            return None
        if "__name__" not in vars(kind):
            return f"{kind.__module__}.{kind.__qualname__}"
    name = getattr(callee, "__qualname__", None) or callee.__name__
    module = getattr(callee, "__module__", None)
    return f"{module}.{name}" if module and module != "builtins" else str(name)


def replace_tracers(trace: Any, profile: Any) -> Callable[[], None]:
    """Sets the tracers of this thread and of new ones. Returns a function that undoes that."""
    threading: Any = sys.modules.get("threading")
    own_before = (sys.gettrace(), sys.getprofile())
    if threading:
        new_before = (threading._trace_hook, threading._profile_hook)
        threading.settrace(trace)
        threading.setprofile(profile)

    def restore() -> None:
        sys.settrace(own_before[0])
        # A profiler that is written in C, such as cProfile, cannot be put back from Python.
        sys.setprofile(own_before[1] if callable(own_before[1]) else None)
        if threading:
            threading.settrace(new_before[0])
            threading.setprofile(new_before[1])

    sys.setprofile(profile)
    sys.settrace(trace)
    return restore


def start_monitoring(tree: CallTree) -> Callable[[], None]:
    """Starts counting in every thread. Returns the function that stops it."""
    monitoring: Any = vars(sys)["monitoring"]
    running = tree.running
    get_frame = sys._getframe

    def on_start(code: object, offset: int) -> None:
        tree.enter(get_frame(1)).calls += 1

    def on_resume(*event: object) -> None:
        tree.enter(get_frame(1))

    def on_leave(code: object, offset: int, value: object) -> None:
        running.pop(get_frame(1), None)

    def on_instruction(code: object, offset: int) -> None:
        node = running.get(get_frame(1))
        if node is not None:
            node.instructions[offset] += 1

    def on_call(code: object, offset: int, callee: object, argument: object) -> None:
        node = running.get(get_frame(1))
        if node is not None and node.mode == COUNTED:
            name = native_name(callee)
            if name is not None:
                node.native_calls[offset, name] += 1

    events = monitoring.events
    callbacks = {
        events.PY_START: on_start,
        events.PY_RESUME: on_resume,
        events.PY_THROW: on_resume,
        events.PY_RETURN: on_leave,
        events.PY_YIELD: on_leave,
        events.PY_UNWIND: on_leave,
        events.INSTRUCTION: on_instruction,
        events.CALL: on_call,
    }
    tool = next((tool for tool in TOOL_IDS if monitoring.get_tool(tool) is None), None)
    if tool is None:
        raise RuntimeError("perfx cannot count work: every tool id of sys.monitoring is in use")
    restore_tracers = replace_tracers(None, None)
    monitoring.use_tool_id(tool, "perfx")
    for event, callback in callbacks.items():
        monitoring.register_callback(tool, event, callback)

    def stop() -> None:
        monitoring.set_events(tool, 0)
        for event in callbacks:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)
        restore_tracers()

    monitoring.set_events(tool, sum(callbacks))
    return stop


def has_just_begun(frame: FrameType) -> bool:
    """Tells a call from the resumption of a generator, for which a tracer gets the same event."""
    offset = frame.f_lasti
    if sys.version_info >= (3, 11):
        return frame.f_code.co_code[offset : offset + 2] == bytes([RESUME, 0])
    return offset < 0


def start_tracing(tree: CallTree) -> Callable[[], None]:
    """Starts counting in this thread, in new threads, and in the jobs of a `ThreadPoolExecutor`.

    Returns the function that stops it.
    """
    running = tree.running
    is_stopped = False

    def on_frame_event(frame: FrameType, event: str, argument: object) -> Any:
        if event == "opcode":
            node = running.get(frame)
            if node is not None:
                node.instructions[frame.f_lasti] += 1
        elif event == "return":
            running.pop(frame, None)
        return on_frame_event

    def on_enter(frame: FrameType, event: str, argument: object) -> Any:
        if is_stopped:
            # Only a thread itself can remove its tracers.
            sys.settrace(None)
            sys.setprofile(None)
            return None
        tree.enter(frame).calls += has_just_begun(frame)
        frame.f_trace_lines = False
        frame.f_trace_opcodes = True
        return on_frame_event

    def on_profile_event(frame: FrameType, event: str, callee: object) -> None:
        if event == "c_call":
            node = running.get(frame)
            if node is not None and node.mode == COUNTED:
                node.native_calls[frame.f_lasti, native_name(callee) or "?"] += 1

    def run_traced(job: object) -> object:
        sys.setprofile(on_profile_event)
        sys.settrace(on_enter)
        return run_job(job)

    pools: Any = sys.modules.get("concurrent.futures.thread")
    if pools:
        run_job = pools._WorkItem.run
        pools._WorkItem.run = run_traced

    def stop() -> None:
        nonlocal is_stopped
        restore_tracers()
        is_stopped = True
        if pools:
            pools._WorkItem.run = run_job

    restore_tracers = replace_tracers(on_enter, on_profile_event)
    return stop
