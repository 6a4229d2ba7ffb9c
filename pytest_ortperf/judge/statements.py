"""Which statements differ between two versions of a project's Python files, and which lines each can make dearer.

Comments, layout and a move to another function change no statement. A move to the top of a module does.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from ..worker.messages import Site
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
            sets, reads = _names_in(parts)
            yield Statement(
                file=file,
                function=own_function,
                lines=lines,
                code=code,
                sets=sets,
                reads=reads,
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
        self.changed: list[Statement] = []
        self._only_there: list[Statement] = []
        for file, source in sources.items():
            other_source = other.get(file) or SourceFile(file, "")
            if source is not other_source:
                self.changed += _only_in(source, other_source)
                self._only_there += _only_in(other_source, source)
        self._statements = [each for source in sources.values() for each in source.statements]
        self.direct: dict[Site, Statement] = {}
        # A change also bears on the lines that read a name which it sets, and on those that it could skip.
        self._indirect = dict(self._lines_that_depend_on_a_change())
        # No sample can stop a thread in `[0] * n`, so the cost of such a change shows only at the next call.
        self._late: dict[Site, Statement] = {}
        for change in sorted(self.changed, key=lambda statement: -len(statement.lines)):
            for line in change.lines:
                self.direct[Site("line", change.file, line)] = change
        for change in self.changed:
            if change.has_an_operator and not change.calls:
                for stop in self._stops_after(change):
                    self._late[Site("line", stop.file, stop.lines.start)] = change

    def statement_on(self, path: Sequence[Site]) -> Statement | None:
        """The innermost changed statement on a sample's path, or else the innermost one that bears on a line of it."""
        for statements, sites in ((self.direct, path), (self._indirect, path), (self._late, path[-1:])):
            for site in reversed(sites):
                if site in statements:
                    return statements[site]
        return None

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

    def _lines_that_depend_on_a_change(self) -> Iterator[tuple[Site, Statement]]:
        for change in [*self._only_there, *self.changed]:
            readers = [each for each in self._statements if _reads_from(each, change)] if change.sets else []
            for statement in [change, *readers]:
                lines = range(0) if statement is change else statement.lines
                if statement.is_a_shortcut:
                    lines = self._sources[statement.file].functions.get(statement.function, lines)
                for line in lines:
                    yield Site("line", statement.file, line), change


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
    """A definition starts at its decorators, and a case of a match has no lines of its own."""
    located: list[Any] = [each for each in ast.walk(node) if hasattr(each, "lineno")]
    return range(min(each.lineno for each in located), max(each.end_lineno for each in located) + 1)


def _names_in(parts: Sequence[ast.AST]) -> tuple[frozenset[str], frozenset[str]]:
    """The names that are set, and those that are read. Storing into an item counts as setting its container."""
    containers = {each.value for each in parts if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store)}
    sets = set()
    reads = set()
    for node in parts:
        if isinstance(node, ast.alias):
            sets.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name | ast.Attribute):
            name = node.id if isinstance(node, ast.Name) else f".{node.attr}"
            if isinstance(node.ctx, ast.Store) or node in containers:
                sets.add(name)
            else:
                reads.add(name)
    return frozenset(sets), frozenset(reads)
