"""The package's layering, and its examples."""

import ast
import json
import shutil
import sys
from pathlib import Path

import pytest

import pytest_ortperf

ROOT = Path(__file__).parent.parent
PACKAGE = Path(pytest_ortperf.__file__).parent
LAYERS = (
    "errors redaction units files json_file metrics notes results samples settings worker scenarios workload graphs "
    "host baseline twins request judge backends measure sides subjects engine growth tuning report entry service "
    "plugin cli __main__ __init__"
)


def imports(path):
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name.split(".") for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            home = list(package[: len(package) - statement.level + 1]) if statement.level else []
            yield from ([*home, *filter(None, (statement.module or "").split(".")), a.name] for a in statement.names)


def test_imports_point_one_way():
    order = LAYERS.split()
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports(path):
            assert top != "_pytest" and (top != "pytest" or layer == "plugin" or path.parent.name == "code"), path
            assert top != "onnxruntime" or layer == "worker", path
            if top == "pytest_ortperf":
                assert order.index(rest[0]) <= order.index(layer), path
                assert layer != "worker" or rest[0] == "worker", path
                assert path != PACKAGE / "baseline/schema.py", "the stored format depends on nothing"
                assert layer != "engine" or rest[0] not in ("workload", "worker"), path
                assert layer != "engine" or rest[0] != "subjects" or rest[1] in ("protocol", "Given"), path
                assert layer != "judge" or rest[0] not in ("files", "host", "baseline", "request"), path
                assert layer != "report" or rest[0] not in order[order.index("judge") + 1 : order.index("report")], path


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_example_is_compared_and_green_and_can_show_a_failure(project):
    def demo(*arguments):
        report = project.path / "results.json"
        command = [sys.executable, ROOT / "examples/demo.py", f"--ortperf-report={report}", *arguments]
        return project.pytester.run(*command), json.loads(report.read_text())["results"]

    run, results = demo("--ortperf-tolerance=80%", "--ortperf-startup-tolerance=900%", "-k", "not node")
    assert run.ret == 0 and "skipped" not in run.parseoutcomes()
    assert [(each["verdict"], each["reference"], each["unchecked"]) for each in results] == [("pass", "commit", [])] * 6
    run, _ = demo("--extra-layers=24", "-k", "classifier")
    assert run.ret == 1 and "cause: the graph has other nodes: Conv 9 to 33" in run.stdout.str()


@pytest.mark.slow
def test_the_change_that_the_example_suggests_fails_with_its_cause(project):
    shutil.copytree(
        ROOT / "examples", project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*", "node_*")
    )
    project.commit()
    project.replace("service.py", "self._session.run", "self._open().run")
    run = project.gate("--ortperf-auto", "--ortperf-base=HEAD", "test_service.py::test_classify")
    assert "each call creates a session" in run.text
