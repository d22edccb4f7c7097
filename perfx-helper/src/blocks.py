"""Finds the edges of ranges of lines. The helper runs this in the target, for --block only."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator
    from types import CodeType

# What happens to a block at an edge. blocks.rs has the same numbers.
HOLDS, OPEN, CLOSE, CLOSE_RAISING = range(4)
TIMED, NO_CODE, PART_OF_A_STATEMENT, SOURCE_DIFFERS = range(4)

# These never start a line event, so an edge into one shows at the instruction after it.
SILENT = {"END_ASYNC_FOR", "END_FOR", "END_SEND", "NOT_TAKEN", "POP_ITER", "RESUME"}
# An exception leads to these in the ordinary course of a loop or an await.
ORDINARY_HANDLERS = {"CLEANUP_THROW", "END_ASYNC_FOR"}
NO_FALL_THROUGH = (
    "JUMP_BACKWARD",
    "JUMP_FORWARD",
    "RAISE_VARARGS",
    "RERAISE",
    "RETURN_C",
    "RETURN_V",
)


def chosen(blocks: bytes, mask: int) -> list[tuple[int, range]]:
    words = memoryview(blocks).cast("I")
    return [
        (index, range(words[3 * index], words[3 * index + 1] + 1))
        for index in range(len(words) // 3)
        if mask >> index & 1
    ]


def edges(code: CodeType, blocks: bytes, mask: int) -> bytes:
    """For 3.12 and later: two bits for each block at each instruction.

    Line events stay on only where control can cross into or out of a block, so that the lines
    inside run at full speed.
    """
    import dis

    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    by_offset = {one.offset: one for one in instructions}
    successors: dict[int, list[tuple[int, bool]]] = {offset: [] for offset in by_offset}
    for one, following in zip(instructions, instructions[1:]):
        if not one.opname.startswith(NO_FALL_THROUGH):
            successors[one.offset].append((following.offset, False))
    for one in instructions:
        if one.opcode in dis.hasjrel:
            successors[one.offset].append((one.argval, False))
    for entry in getattr(bytecode, "exception_entries", ()):
        for offset in by_offset.keys() & range(entry.start, entry.end, 2):
            successors[offset].append((entry.target, True))

    def line(offset: int) -> int | None:
        one = by_offset[offset]
        return None if one.opname in SILENT or not one.positions else one.positions.lineno

    def next_lines(start: list[tuple[int, bool]]) -> Iterator[tuple[int, bool]]:
        """The instructions with a line that can come next, and whether an exception led there."""
        pending, seen = list(start), set(start)
        while pending:
            offset, raised = pending.pop()
            raised = raised and by_offset[offset].opname not in ORDINARY_HANDLERS
            if line(offset) is not None:
                yield offset, raised
                continue
            steps = {(target, raised or raises) for target, raises in successors[offset]}
            pending.extend(steps - seen)
            seen |= steps

    table = memoryview(bytearray(2 * len(code.co_code))).cast("I")
    # What comes before the first RESUME has no events, whatever its line.
    body = next(one.offset for one in instructions if one.opname == "RESUME")
    sources = [(line(at), successors[at]) for at in by_offset if at > body and line(at) is not None]
    for index, lines in chosen(blocks, mask):
        found: dict[int, int] = {}
        for source, steps in [(None, successors[body]), *sources]:
            for offset, raised in next_lines(steps):
                if (source in lines) != (line(offset) in lines):
                    edge = OPEN if source not in lines else CLOSE_RAISING if raised else CLOSE
                    found[offset] = min(edge, found.get(offset, edge))
        for offset, edge in found.items():
            table[offset // 2] |= edge << 2 * index
    return table.tobytes()


def rewrite(code: CodeType, blocks: bytes, mask: int) -> tuple[object, object, object]:
    """For earlier versions: compiles a module again, with a marker at each edge of its blocks.

    A marker is a call of an empty lambda, which the frame evaluator sees, and which does no
    harm without it. Returns the new code or None, a verdict for each block, and the code
    objects that are markers or that hold some.
    """
    import ast
    import warnings

    with warnings.catch_warnings():
        # The first compilation has shown them.
        warnings.simplefilter("ignore")
        try:
            with open(code.co_filename, "rb") as file:
                tree = ast.parse(file.read(), code.co_filename)
            is_same = compile(tree, code.co_filename, "exec", dont_inherit=True) == code
        except (FileNotFoundError, NotADirectoryError, PermissionError, SyntaxError):
            is_same = False
        if not is_same:
            return None, tuple((index, SOURCE_DIFFERS) for index, _ in chosen(blocks, mask)), ()
        # The innermost first, so that an outer block finds whole statements.
        verdicts = tuple(
            (index, mark(tree, index, lines)) for index, lines in chosen(blocks, mask)[::-1]
        )
        new = compile(tree, code.co_filename, "exec", dont_inherit=True)
    return new, verdicts, tuple(markers(new))


def mark(parent: ast.AST, index: int, lines: range) -> int:
    """Wraps the statements in `lines`, which must be whole, and neighbours."""
    import ast

    def first_line(statement: ast.stmt) -> int:
        decorators: list[ast.expr] = getattr(statement, "decorator_list", [])
        return decorators[0].lineno if decorators else statement.lineno

    def is_preamble(statement: ast.stmt) -> bool:
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return is_text or isinstance(statement, ast.ImportFrom) and statement.module == "__future__"

    clauses = [parent, *getattr(parent, "handlers", ()), *getattr(parent, "cases", ())]
    suites = [
        getattr(clause, name, []) for clause in clauses for name in ("body", "orelse", "finalbody")
    ]
    touched = [
        (suite, statement)
        for suite in suites
        for statement in suite
        if first_line(statement) < lines.stop and statement.end_lineno >= lines.start
        if not is_preamble(statement)
    ]
    if not touched:
        return NO_CODE
    (suite, first), (last_suite, last) = touched[0], touched[-1]
    if first is last and hasattr(first, "body"):
        # A range that holds only a definition means the body, as on later versions.
        is_function = isinstance(first, (ast.FunctionDef, ast.AsyncFunctionDef))
        if first_line(first) < lines.start or is_function:
            return mark(first, index, lines)
    if suite is not last_suite or first_line(first) < lines.start or last.end_lineno >= lines.stop:
        return PART_OF_A_STATEMENT

    def marker(edge: int) -> str:
        return f"(lambda: 'perfx block {index} {edge}')()"

    wrapper = ast.parse(
        f"{marker(OPEN)}\ntry: pass\nexcept GeneratorExit: raise\n"
        f"except: {marker(CLOSE_RAISING)}; raise\nfinally: {marker(CLOSE)}"
    )
    for node in ast.walk(wrapper):
        if hasattr(node, "lineno"):
            vars(node).update(
                lineno=first.lineno, end_lineno=first.lineno, col_offset=0, end_col_offset=0
            )
    start, stop = suite.index(first), suite.index(last) + 1
    vars(wrapper.body[1]).update(body=suite[start:stop], end_lineno=last.end_lineno)
    suite[start:stop] = wrapper.body
    return TIMED


def markers(code: CodeType) -> Iterator[tuple[CodeType, int, int]]:
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            text = inner.co_consts[-1] if inner.co_name == "<lambda>" else None
            if isinstance(text, str) and text.startswith("perfx block "):
                index, edge = map(int, text.split()[2:])
                yield inner, index, edge
                # The evaluator must report when a generator leaves a block for a while.
                if edge == OPEN and code.co_flags & 0x2A0:
                    yield code, index, HOLDS
            else:
                yield from markers(inner)
