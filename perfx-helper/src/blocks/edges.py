"""Finds the instructions at which control enters or leaves a block, on 3.12 and later.

The helper runs this script inside the target, and only for `--block`.

Nothing but `sys` is imported, not even `__future__`. An import could run one of the
program's modules that has the same name, and would leave its result in `sys.modules`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

# These are the kinds of edge. `EDGE_ACTIONS` in mod.rs has the same numbers.
OPEN, CLOSE, CLOSE_RAISING = range(1, 4)

# These instructions never fire a line event, so their edges go on the next instruction that does.
SILENT = {"END_ASYNC_FOR", "END_FOR", "END_SEND", "NOT_TAKEN", "POP_ITER", "RESUME"}
# An exception reaches these handlers in the ordinary course of a loop or an await.
ORDINARY_HANDLERS = {"CLEANUP_THROW", "END_ASYNC_FOR"}
NO_FALL_THROUGH = (
    "JUMP_BACKWARD",
    "JUMP_FORWARD",
    "RAISE_VARARGS",
    "RERAISE",
    "RETURN_C",
    "RETURN_V",
)
JUMPS = ("FOR_ITER", "JUMP_", "POP_JUMP_", "SEND")


def selected_blocks(blocks: bytes, mask: int) -> list[tuple[int, range]]:
    """Returns the index and the lines of each block that has a bit in `mask`."""
    words = memoryview(blocks).cast("I")
    return [
        (index, range(words[3 * index], words[3 * index + 1] + 1))
        for index in range(len(words) // 3)
        if mask >> index & 1
    ]


def opcode_names() -> dict[int, str]:
    """Returns the name of each opcode.

    The names come from a module of the standard library. It is run in a private namespace, in
    which it cannot import anything.
    """

    def refuse(*_: object) -> None:
        raise ImportError

    name = "opcode" if sys.version_info < (3, 13) else "_opcode_metadata"
    folder = getattr(sys, "_stdlib_dir", None) or ""
    archive = "{}/python{}{}.zip".format(folder.rpartition("/")[0], *sys.version_info)
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    spec = finder.find_spec(name, [folder, archive]) if folder else None
    if spec:
        builtins = {**vars(sys.modules["builtins"]), "__import__": refuse}
        table: dict[str, Any] = {"__builtins__": builtins}
        exec(spec.loader.get_code(name), table)
    else:
        # A bundled program has no such folder, but has nearly always imported the module.
        table = vars(sys.modules[name])
    return {number: opname for opname, number in table["opmap"].items()}


def decode(code: "CodeType") -> dict[int, tuple[str, int]]:
    """Returns the name and the argument of each instruction, by its offset."""
    names = opcode_names()
    instructions = {}
    extension = 0
    data = code.co_code
    for offset in range(0, len(data), 2):
        name = names[data[offset]]
        argument = extension << 8 | data[offset + 1]
        extension = argument if name == "EXTENDED_ARG" else 0
        if name != "CACHE":
            instructions[offset] = name, argument
    return instructions


def handlers(code: "Any") -> "Iterator[tuple[range, int]]":
    """Yields the offsets that each entry of the exception table covers, and its handler."""
    numbers = []
    number = 0
    for byte in code.co_exceptiontable:
        number = number << 6 | byte & 0x3F
        if not byte & 0x40:
            numbers.append(number)
            number = 0
    for start, length, target in zip(numbers[0::4], numbers[1::4], numbers[2::4]):
        yield range(2 * start, 2 * (start + length), 2), 2 * target


def edges(code: "Any", blocks: bytes, mask: int) -> bytes:
    """Returns a 32-bit word for each instruction, with two bits for each block's kind of edge.

    Line events stay on only where control can cross into or out of a block, so that the lines
    inside run at full speed.
    """
    instructions = decode(code)
    offsets = list(instructions)
    # Each successor is an offset, and whether an exception leads there.
    successors: dict[int, list[tuple[int, bool]]] = {offset: [] for offset in offsets}
    for offset, following in zip(offsets, [*offsets[1:], len(code.co_code)]):
        name, argument = instructions[offset]
        if not name.startswith(NO_FALL_THROUGH) and following in instructions:
            successors[offset].append((following, False))
        if name.startswith(JUMPS):
            distance = -2 * argument if name.startswith("JUMP_BACKWARD") else 2 * argument
            successors[offset].append((following + distance, False))
    for covered, target in handlers(code):
        for offset in instructions.keys() & covered:
            successors[offset].append((target, True))
    line_numbers: list[int | None] = [position[0] for position in code.co_positions()]

    def line(offset: int) -> "int | None":
        return None if instructions[offset][0] in SILENT else line_numbers[offset // 2]

    def next_lines(start: list[tuple[int, bool]]) -> "Iterator[tuple[int, bool]]":
        """Yields the next instructions that have a line, and whether an exception led to each."""
        pending = list(start)
        seen = set(start)
        while pending:
            offset, raised = pending.pop()
            raised = raised and instructions[offset][0] not in ORDINARY_HANDLERS
            if line(offset) is not None:
                yield offset, raised
                continue
            steps = {(target, raised or raises) for target, raises in successors[offset]}
            pending.extend(steps - seen)
            seen |= steps

    table = memoryview(bytearray(2 * len(code.co_code))).cast("I")
    # The instructions before the first RESUME fire no events, whatever their lines.
    body = next(offset for offset in offsets if instructions[offset][0] == "RESUME")
    sources = [(line(at), successors[at]) for at in offsets if at > body and line(at) is not None]
    for index, lines in selected_blocks(blocks, mask):
        found: dict[int, int] = {}
        for source, steps in [(None, successors[body]), *sources]:
            for offset, raised in next_lines(steps):
                if (source in lines) != (line(offset) in lines):
                    edge = OPEN if source not in lines else CLOSE_RAISING if raised else CLOSE
                    found[offset] = min(edge, found.get(offset, edge))
        for offset, edge in found.items():
            table[offset // 2] |= edge << 2 * index
    return table.tobytes()
