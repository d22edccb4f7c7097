"""Turns a call tree into the counts by function, line and stack. ../reason/counts.rs reads them."""

from __future__ import annotations

import sys

from perfx_worker.work_tree import COUNTED, UNSTEADY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.work_tree import CallTree, Function, Node

MAX_NAME_LENGTH = 300
# perfx accepts a reply of 16 MB.
MAX_REPLY_LENGTH = 12_000_000


class Places:
    def __init__(self) -> None:
        self.functions: list[dict[str, Any]] = []
        # A row has its parent's index, the parent's line, the function's index, the number of
        # calls, and the instructions of each line.
        self.rows: list[tuple[int | None, int, int, int, list[tuple[int, int]]]] = []
        self._indices: dict[Function | str, int] = {}
        self._lines: dict[Function, list[int]] = {}
        self._row_of: dict[Node, int] = {}

    def add(self, node: Node) -> None:
        if node.function is None or node.parent is None:
            return
        # A call into an unsteady module is the program's own doing, unlike what happens inside.
        if node.mode != COUNTED and (node.mode, node.parent.mode) != (UNSTEADY, COUNTED):
            return
        by_line: dict[int, int] = {}
        if node.mode == COUNTED:
            for offset, instructions in list(node.instructions.items()):
                line = self._line(node.function, offset)
                by_line[line] = by_line.get(line, 0) + instructions
        row = self._row_of[node] = len(self.rows)
        function = self._index(node.function)
        self.rows.append((*self._caller(node), function, node.calls, sorted(by_line.items())))
        for (offset, name), calls in list(node.native_calls.items()):
            self.rows.append((row, self._line(node.function, offset), self._index(name), calls, []))

    def _caller(self, node: Node) -> tuple[int | None, int]:
        """Returns the row of the nearest caller that has one, and the line that it is at."""
        while node.parent and node.parent.function:
            if node.parent in self._row_of:
                return self._row_of[node.parent], self._line(node.parent.function, node.offset)
            node = node.parent
        return None, 0

    def _index(self, function: Function | str) -> int:
        if function not in self._indices:
            self._indices[function] = len(self.functions)
            self.functions.append(describe(function))
        return self._indices[function]

    def _line(self, function: Function, offset: int) -> int:
        if function not in self._lines:
            self._lines[function] = line_of_each_instruction(function)
        return self._lines[function][max(offset, 0) // 2]


def describe(function: Function | str) -> dict[str, Any]:
    """A native function is given by its name, and has no file."""
    if isinstance(function, str):
        return {"name": function[:MAX_NAME_LENGTH], "module": "", "file": "", "line": 0}
    code = function.code
    name = getattr(code, "co_qualname", code.co_name).replace(".<locals>", "")
    return {
        "name": name[:MAX_NAME_LENGTH],
        "module": function.module[:MAX_NAME_LENGTH],
        "file": code.co_filename,
        "line": max(code.co_firstlineno, 0),
    }


def line_of_each_instruction(function: Function) -> list[int]:
    """An instruction that the compiler has given no line gets that of the one before it."""
    code = function.code
    if sys.version_info >= (3, 10):
        starts = {start: line for start, _, line in code.co_lines()}
    else:
        import dis

        starts = dict(dis.findlinestarts(code))
    lines = []
    line = code.co_firstlineno
    for offset in range(0, len(code.co_code), 2):
        line = starts.get(offset) or line
        lines.append(max(line, 0))
    return lines


def places_of(tree: CallTree) -> dict[str, Any] | None:
    """Returns `None` if there are too many places for one reply."""
    places = Places()
    for node in list(tree.nodes.values()):
        places.add(node)
    reply = {"functions": places.functions, "rows": places.rows}
    return reply if len(ascii(reply)) <= MAX_REPLY_LENGTH else None
