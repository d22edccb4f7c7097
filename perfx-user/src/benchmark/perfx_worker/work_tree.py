"""The call tree in which a call's instructions are counted, and the rules for what counts."""

from __future__ import annotations

import os
from _thread import get_ident
from collections import defaultdict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

STANDARD_FOLDER = os.path.dirname(os.__file__) + "/"
# What these modules execute depends on timing or on the file system, and not only on the program.
UNSTEADY_MODULES = (
    "asyncio/",
    "concurrent/",
    "multiprocessing/",
    "queue.py",
    "selectors.py",
    "subprocess.py",
    "threading.py",
)
UNSTEADY_FILES = (
    "<frozen importlib.",
    "<frozen zipimport>",
    *(STANDARD_FOLDER + module for module in UNSTEADY_MODULES),
)
# Threads, pools and event loops call their jobs from methods with these names.
JOB_RUNNERS = ("run", "_run", "worker", "mapstar", "starmapstar")

# Past either limit, a new stack keeps only its innermost frame and the user's line above that.
MAX_NODES = 20_000
MAX_DEPTH = 100

# The frame's instructions count.
COUNTED = "counted"
# The frame is the worker's own. It does not count, but what it calls does.
HARNESS = "harness"
# The frame is in an unsteady module, or is standard code that such a module uses.
UNSTEADY = "unsteady"
# Neither the frame nor anything that it calls counts.
IGNORED = "ignored"


class Function:
    """What the tree needs to know about a code object."""

    def __init__(self, code: CodeType, module: object) -> None:
        file = code.co_filename
        self.code = code
        self.module = module if isinstance(module, str) else ""
        self.is_harness = file == "<perfx>"
        self.is_unsteady = file.startswith(UNSTEADY_FILES)
        is_package = "/site-packages/" in file or "/dist-packages/" in file
        self.is_standard = file.startswith((STANDARD_FOLDER, "<frozen ")) and not is_package
        self.is_own = not (is_package or self.is_standard or file.startswith("<"))


class Node:
    """A function, as called through one stack. The root of a thread has no function."""

    __slots__ = (
        "calls",
        "children",
        "depth",
        "function",
        "instructions",
        "mode",
        "native_calls",
        "offset",
        "parent",
    )

    def __init__(
        self, parent: Node | None, offset: int, function: Function | None, mode: str
    ) -> None:
        self.parent = parent
        # The offset of the parent's instruction that made the call.
        self.offset = offset
        self.function = function
        self.mode = mode
        self.depth: int = parent.depth + 1 if parent else 0
        self.calls = 0
        self.instructions: dict[int, int] = defaultdict(int)
        self.native_calls: dict[tuple[int, str], int] = defaultdict(int)
        self.children: dict[tuple[int, Function], Node] = {}


def mode_of(function: Function, caller: Node) -> str:
    if caller.mode == IGNORED:
        return IGNORED
    if function.is_harness:
        return HARNESS
    if function.is_unsteady:
        return UNSTEADY
    if caller.mode == UNSTEADY and function.is_standard:
        is_job = caller.function is not None and caller.function.code.co_name in JOB_RUNNERS
        return COUNTED if is_job else UNSTEADY
    return COUNTED


class CallTree:
    """Each thread has nodes of its own, so that no two threads add to one counter."""

    def __init__(self, ignored_threads: set[int]) -> None:
        # The node of each frame that is running, and that began or resumed during the count.
        self.running: dict[FrameType | None, Node] = {}
        # A parent comes before its children.
        self.nodes: dict[tuple[Node, int, Function, str], Node] = {}
        self._roots = {thread: Node(None, 0, None, IGNORED) for thread in ignored_threads}
        # Each entry keeps its code alive, so that no other code gets the same id.
        self._by_id: dict[int, tuple[Function, CodeType]] = {}
        self._by_value: dict[tuple[str, CodeType], Function] = {}

    def enter(self, frame: FrameType) -> Node:
        """Notes that a frame has begun or resumed."""
        known = self._by_id.get(id(frame.f_code))
        function = known[0] if known else self._add_function(frame)
        caller = frame.f_back
        parent = self.running.get(caller)
        if caller is None or parent is None:
            parent = self._root()
            offset = 0
        else:
            offset = caller.f_lasti
        node = parent.children.get((offset, function))
        if node is None:
            node = parent.children[offset, function] = self._find_node(parent, offset, function)
        self.running[frame] = node
        return node

    def _add_function(self, frame: FrameType) -> Function:
        """Code that is compiled again and again gets one function, since its copies are equal."""
        code = frame.f_code
        new = Function(code, frame.f_globals.get("__name__"))
        function = self._by_value.setdefault((code.co_filename, code), new)
        self._by_id[id(code)] = (function, code)
        return function

    def _root(self) -> Node:
        thread = get_ident()
        if thread not in self._roots:
            self._roots[thread] = Node(None, 0, None, HARNESS)
        return self._roots[thread]

    def _find_node(self, parent: Node, offset: int, function: Function) -> Node:
        mode = mode_of(function, parent)
        if parent.parent and parent.parent.function is parent.function is function:
            # All the levels of a recursion below the first share their nodes.
            parent = parent.parent
        elif len(self.nodes) >= MAX_NODES or parent.depth >= MAX_DEPTH:
            while parent.parent and (
                function.is_own or not (parent.function and parent.function.is_own)
            ):
                offset = parent.offset
                parent = parent.parent
        key = (parent, offset, function, mode)
        if key not in self.nodes:
            self.nodes[key] = Node(*key)
        return self.nodes[key]

    def totals(self) -> dict[str, Any]:
        nodes = list(self.nodes.values())
        counted = [node for node in nodes if node.mode == COUNTED]
        unsteady = [node for node in nodes if node.mode == UNSTEADY]
        return {
            "instructions": sum(sum(node.instructions.values()) for node in counted),
            "python_calls": sum(node.calls for node in counted),
            "native_calls": sum(sum(node.native_calls.values()) for node in counted),
            "unsteady_instructions": sum(sum(node.instructions.values()) for node in unsteady),
        }
