"""Which version of a test each side is to run. Each side runs its own, and a smaller input must hide nothing."""

import ast
import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

_TEST_FOLDERS = ("tests", "test")
_USED_BY_PYTEST = re.compile(r"pytestmark|pytest_\w+|(setup|teardown)(_?(module|function))?", re.IGNORECASE)
_SAME_TEST = 0.8  # A new test that is this much like one that has gone is taken for it.

Function = ast.FunctionDef | ast.AsyncFunctionDef
_VALUES = ast.Assign | ast.AnnAssign | ast.ClassDef | Function


def is_part_of_the_tests(name: str, test_files: Collection[str]) -> bool:
    """A model is what is tested, wherever it lies. So is a file outside the tests' folders, whatever it is called."""
    if name in test_files or PurePosixPath(name).name == "conftest.py":
        return True
    folders = {folder for file in test_files for folder in PurePosixPath(file).parents if folder.name in _TEST_FOLDERS}
    return not name.endswith((".onnx", ".ort", ".onnx_data", ".onnx.data")) and not folders.isdisjoint(
        PurePosixPath(name).parents
    )


def essence(source: bytes, names: Sequence[str]) -> str | None:
    """A test and what it needs of its file, without its name, neighbours and layout. None if it is not there."""
    module = _parsed(source)
    test = _test_in(module, names)
    if test is None:
        return None
    test.name = ""
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef):
            node.body = [
                each for each in node.body if not (isinstance(each, Function) and each.name.startswith("test"))
            ]
    statements = [single for each in module.body for single in _one_name_each(each)]
    chosen = _with_what_they_need(
        [each for each in statements if test in ast.walk(each) or _always_counts(each)], statements
    )
    return "\n".join(ast.dump(each) for each in statements if each in chosen)


def keywords_given(
    source: bytes, names: Sequence[str], keywords: Collection[str], other_modules: Sequence[bytes] = ()
) -> set[str] | None:
    """What a test and its markers say for those keywords, and the values behind that. None if it is not there.

    A value may stand in one of the `other_modules`, where it is known by its name.
    """
    module = _parsed(source)
    test = _test_in(module, names)
    if test is None:
        return None
    markers = [each for each in module.body if "pytestmark" in _defined(each)]
    calls = [node for each in (test, *markers) for node in ast.walk(each) if isinstance(node, ast.Call)]
    ours = [call for call in calls if ast.unparse(call.func).endswith("ortperf")]
    given: list[ast.AST] = [each for call in ours for each in call.keywords if each.arg in (None, *keywords)]
    statements = [*module.body, *test.body, *(each for other in other_modules for each in _parsed(other).body)]
    values = [each for each in statements if isinstance(each, _VALUES) and test not in ast.walk(each)]
    return set(map(ast.dump, _with_what_they_need(given, values)))


def depends_on_names(given: Collection[str]) -> bool:
    """Whether what keywords_given has found is more than plain values, which no other file can change."""
    return any("Name(" in dumped for dumped in given)


def _with_what_they_need(nodes: Sequence[ast.AST], statements: Sequence[ast.stmt]) -> list[ast.AST]:
    chosen = list(nodes)
    wanted: set[str] = set()
    for node in chosen:  # The list grows meanwhile.
        wanted |= _mentioned(node)
        chosen += [each for each in statements if each not in chosen and wanted & _defined(each)]
    return chosen


def former_self(
    source: bytes, names: Sequence[str], then: Mapping[str, bytes], today: Mapping[str, bytes]
) -> tuple[str, list[str]] | None:
    """The file and the names of the vanished test that a new one is most like. The last two have the changed files."""
    test = _test_in(_parsed(source), names)
    if test is None:
        return None
    scores = {}
    for file, old_source in then.items():
        still_there = _functions(_parsed(today.get(file, b"")))
        for its_names, function in _functions(_parsed(old_source)).items():
            if its_names not in still_there and function.name.startswith("test"):
                likeness = difflib.SequenceMatcher(None, _words(function), _words(test), autojunk=False).ratio()
                scores[file, its_names] = 1 if function.name == test.name else likeness
    best = max(scores, key=lambda found: scores[found], default=None)
    if best is None or scores[best] < _SAME_TEST:
        return None
    file, (*classes, function_name) = best
    return file, [*classes, function_name + "".join(names[-1].partition("[")[1:])]


def _parsed(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _test_in(module: ast.Module, names: Sequence[str]) -> Function | None:
    return _functions(module).get(tuple(name.partition("[")[0] for name in names))


def _functions(parent: ast.Module | ast.ClassDef) -> dict[tuple[str, ...], Function]:
    found: dict[tuple[str, ...], Function] = {}
    for node in parent.body:
        if isinstance(node, Function):
            found[(node.name,)] = node
        elif isinstance(node, ast.ClassDef):
            found |= {(node.name, *names): function for names, function in _functions(node).items()}
    return found


def _words(function: Function) -> list[str]:
    return re.findall(r"\w+|\S", "\n".join(map(ast.unparse, function.body)))


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _defined(statement: ast.stmt) -> set[str]:
    """Nothing, for a statement that may do more than give a name a value."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            # A decorator may give a fixture another name.
            parts = [node for each in statement.decorator_list for node in ast.walk(each)]
            return {statement.name, *(str(node.value) for node in parts if isinstance(node, ast.Constant))}
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases} - {"*"}
        case ast.Assign(targets) if all(isinstance(target, ast.Name) for target in targets):
            return _mentioned(ast.Tuple(targets))
        case ast.AnnAssign(target=ast.Name(name)):
            return {name}
    return set()


def _always_counts(statement: ast.stmt) -> bool:
    is_autouse = isinstance(statement, Function) and "autouse" in "".join(map(ast.dump, statement.decorator_list))
    defined = _defined(statement)
    return is_autouse or not defined or any(map(_USED_BY_PYTEST.fullmatch, defined))


def _mentioned(statement: ast.AST) -> set[str]:
    """A fixture is named as an argument, or in a string."""
    found = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name) | ast.arg(arg=name) | ast.Attribute(attr=name) | ast.Constant(value=name):
                found.add(str(name))
    return found
