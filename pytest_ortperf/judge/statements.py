"""Which statements differ between two versions of a project's Python files, and which lines each can make dearer.

Comments, layout and a move to another function change no statement. A move to the top of a module does.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from .matching import without_an_equal

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_OPERATORS = (ast.operator, ast.In, ast.NotIn)
_EXITS = (ast.Return, ast.Break, ast.Continue)


@dataclass(frozen=True)
class Statement:
    file: str
    function: str  # its qualified name, or "" at the top of the module
    lines: range  # with those of its blocks
    code: tuple[str, ...]  # its own, after that of the loops and conditions around it
    sets: frozenset[str]  # The name of an attribute starts with a dot.
    reads: frozenset[str]
    is_a_shortcut: bool  # It can skip the rest of its function or loop.
    is_a_definition: bool
    calls: bool
    has_an_operator: bool


class SourceFile:
    """One version of a file. One that cannot be parsed has no statements."""

    def __init__(self, file: str, text: str) -> None:
        self._lines = text.split("\n")
        self.functions: dict[str, range] = {}
        try:
            self.statements = list(self._walk(file, ast.parse(text).body, "", ()))
        except (SyntaxError, ValueError, RecursionError):
            self.statements = []

    def text_of(self, line: int) -> str:
        return self._lines[line - 1].strip() if 0 < line <= len(self._lines) else ""

    def function_at(self, line: int) -> str:
        around = [name for name, lines in self.functions.items() if line in lines]
        return max(around, key=len, default="")

    def _walk(self, file: str, block: Sequence[ast.AST], function: str, around: tuple[str, ...]) -> Iterator[Statement]:
        for node in block:
            head = _head_of(node)
            lines = _lines_of(node)
            inner = [each for name in _BLOCKS for each in getattr(node, name, ())]
            code = (*around, " ".join([type(node).__name__, *map(ast.dump, head)]))
            own_function = function
            if isinstance(node, _DEFINITIONS):
                own_function = f"{function}.{node.name}" if function else node.name
                self.functions[own_function] = lines
                code = (own_function, code[-1])
            parts = [each for part in head for each in ast.walk(part)]
            names = list(_names_in(parts))
            if isinstance(node, ast.Import | ast.ImportFrom):
                names += [(each.asname or each.name.partition(".")[0], True) for each in node.names]
            yield Statement(
                file=file,
                function=own_function,
                lines=lines,
                code=code,
                sets=frozenset(name for name, is_set in names if is_set),
                reads=frozenset(name for name, is_set in names if not is_set),
                is_a_shortcut=isinstance(node, ast.If | ast.Try) and any(isinstance(each, _EXITS) for each in inner),
                is_a_definition=isinstance(node, _DEFINITIONS),
                calls=any(isinstance(each, ast.Call) for each in parts),
                has_an_operator=any(isinstance(each, _OPERATORS) for each in parts),
            )
            yield from self._walk(file, inner, own_function, ("def",) if isinstance(node, _DEFINITIONS) else code)


class ChangedLines:
    """Tells, for a line of one side, which changed statement it falls under. `other` is the other side's files."""

    def __init__(self, sources: Mapping[str, SourceFile], other: Mapping[str, SourceFile]) -> None:
        self._sources = sources
        self._changed: list[Statement] = []
        self._only_there: list[Statement] = []
        for file, source in sources.items():
            other_source = other.get(file) or SourceFile(file, "")
            if source is not other_source:
                self._changed += _only_in(source, other_source)
                self._only_there += _only_in(other_source, source)
        self._statements = [each for source in sources.values() for each in source.statements]
        outermost_first = sorted(self._changed, key=lambda statement: -len(statement.lines))
        self._direct = {(each.file, line): each for each in outermost_first for line in each.lines}
        self._indirect = dict(self._lines_that_depend_on_a_change())
        unseen = [change for change in self._changed if change.has_an_operator and not change.calls]
        self._late = {(stop.file, stop.lines.start): change for change in unseen for stop in self._stops_after(change)}

    def statement_at(self, file: str, line: int) -> Statement | None:
        return self._direct.get((file, line))

    def statement_behind(self, file: str, line: int) -> Statement | None:
        """One that sets a name which that line reads, or a shortcut by which its function could skip the line."""
        return self._indirect.get((file, line))

    def statement_before(self, file: str, line: int) -> Statement | None:
        """One whose cost would be seen only at that line. No sample can stop a thread in `[0] * n`, but a call can."""
        return self._late.get((file, line))

    def is_on_this_side(self, statement: Statement) -> bool:
        return statement in self._changed

    def _stops_after(self, change: Statement) -> Iterator[Statement]:
        """The rest of its function up to the next call. If there is none, the statements that call the function."""
        for statement in self._sources[change.file].statements:
            is_beside_it = statement.function == change.function or statement.is_a_definition
            if is_beside_it and statement.lines.start > change.lines.start:
                yield statement
                if statement.calls:
                    return
        name = change.function.removesuffix(".__init__").rpartition(".")[2]
        yield from (statement for statement in self._statements if statement.reads & {name, f".{name}"})

    def _lines_that_depend_on_a_change(self) -> Iterator[tuple[tuple[str, int], Statement]]:
        for change in [*self._only_there, *self._changed]:
            readers = [each for each in self._statements if _reads_from(each, change)] if change.sets else []
            for statement in [change, *readers]:
                lines = range(0) if statement is change else statement.lines
                if statement.is_a_shortcut:
                    lines = self._sources[statement.file].functions.get(statement.function, lines)
                for line in lines:
                    yield (statement.file, line), change


def _reads_from(reader: Statement, writer: Statement) -> bool:
    """Names are matched by their spelling. A local one reaches only its own function, and those inside it."""
    if reader.is_a_definition:
        return False
    is_within = reader.file == writer.file and f"{reader.function}.".startswith(f"{writer.function}.")
    for name in writer.sets:
        if name in reader.reads and (is_within or name.startswith(".") or not writer.function):
            return True
        if f".{name}" in reader.reads and not writer.function:  # It is read as an attribute of its module.
            return True
    return False


def _only_in(source: SourceFile, other: SourceFile) -> list[Statement]:
    """A new function is no change itself."""
    found = without_an_equal(source.statements, other.statements, attrgetter("function", "code"))
    return [each for each in found if not each.is_a_definition or each.function in other.functions]


def _head_of(node: ast.AST) -> list[ast.AST]:
    """Its parts, without the statements in its blocks and without annotations, which cost nothing."""
    parts = []
    for name, value in ast.iter_fields(node):
        if name not in (*_BLOCKS, "returns", "annotation"):
            children = value if isinstance(value, list) else [value]
            parts += [child for child in children if isinstance(child, ast.AST)]
    if isinstance(node, ast.ImportFrom):
        parts.append(ast.Constant(node.module))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)]
    return parts


def _lines_of(node: ast.AST) -> range:
    located = [each for each in ast.walk(node) if hasattr(each, "lineno")]
    first = min(getattr(each, "lineno") for each in located)  # noqa: B009
    return range(first, max(getattr(each, "end_lineno") or first for each in located) + 1)  # noqa: B009


def _names_in(parts: Sequence[ast.AST]) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is set. Storing into an item counts as setting its container."""
    containers = {each.value for each in parts if isinstance(each, ast.Subscript) and _is_set(each)}
    for node in parts:
        if isinstance(node, ast.Name):
            yield node.id, _is_set(node) or node in containers
        elif isinstance(node, ast.Attribute):
            yield f".{node.attr}", _is_set(node) or node in containers


def _is_set(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Store)
