"""The package's layering, its examples and its manual."""

import ast
import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import models
import pytest

import pytest_ortperf
from pytest_ortperf import cli, settings

ROOT = Path(__file__).parent.parent
PACKAGE = Path(pytest_ortperf.__file__).parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = (
    "errors units files json_file metrics results samples settings worker ways workload graphs host baseline request "
    "judge report backends measure subjects engine growth tuning plugin cli __main__ __init__"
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
            assert top != "_pytest" and (top != "pytest" or layer == "plugin"), path
            assert top != "onnxruntime" or layer == "worker", path
            if top == "pytest_ortperf":
                assert order.index(rest[0]) <= order.index(layer), path
                assert layer != "worker" or rest[0] == "worker", path
                assert path != PACKAGE / "baseline/schema.py", "the stored format depends on nothing"
                assert layer != "engine" or rest[0] not in ("workload", "worker"), path
                assert layer != "engine" or rest[0] != "subjects" or rest[1] in ("protocol", "Opener"), path
                assert layer != "judge" or rest[0] not in ("files", "host", "baseline", "request"), path


@pytest.mark.slow
def test_the_examples_pass_on_another_machine_and_show_a_failure(project):
    shutil.copytree(ROOT / "examples", project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*"))
    project.move_to_another_machine()
    project.gate().assert_outcomes(passed=5)
    project.gate("--extra-layers=24", "-k", "classifier").assert_outcomes(failed=1, deselected=4)
    assert "creating sessions, a call" in project.gate("--session-per-call", "-k", "service").text


def test_the_manual_lists_every_setting_and_flag():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in settings.DECLARED if f"`{name}`" not in page] == []
    flags = re.findall(r'"(--ortperf-[a-z-]+)"', (PACKAGE / "plugin/options.py").read_text())
    assert [flag for flag in flags if flag not in page] == []


def test_the_manual_s_links_and_commands_are_valid():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
        for command in re.findall(r"^ortperf (\w.*?)(?: +#.*)?$", page.read_text(), re.MULTILINE):
            assert cli._parser().parse_args(shlex.split(command)).run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
@pytest.mark.slow
def test_the_manual_s_examples_run(project, page):
    (project.path / "models").mkdir()
    inputs = [
        models.value(name, ["batch_size", "sequence_length"], "int64") for name in ("input_ids", "attention_mask")
    ]
    encoder = models.model(
        [models.node("Gather", ["table", "input_ids"], ["hidden"])],
        inputs,
        ["hidden"],
        [models.weight("table", 9000, 8)],
    )
    for name in ("encoder", "encoder_int8"):
        project.save(encoder, f"models/{name}.onnx")
    source = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    # Limits on time are the reader's to choose; here they could only flake.
    project.tests(re.sub(r"(_ms|max_exponent)=[\d.]+", r"\1=1e6", source))
    project.gate().assert_outcomes(passed=source.count("def test_"))


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_walkthrough_s_commands_do_what_it_shows(project, monkeypatch):
    page = (ROOT / "docs/walkthrough.md").read_text()
    for name, source in re.findall(r"```py\n# (\S+)\n(.*?)```", page, re.DOTALL):
        project.write(name, source)
    for role, (field, value) in itertools.product(
        ("AUTHOR", "COMMITTER"), [("NAME", "t"), ("EMAIL", "t@example.invalid")]
    ):
        monkeypatch.setenv(f"GIT_{role}_{field}", value)
    programs = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"], "git": ["git"]}
    programs["ortperf"] = [sys.executable, "-m", "pytest_ortperf"]
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", page, re.MULTILINE)
    assert len(steps) > 10
    for command, shown in steps:
        program, *arguments = shlex.split(command)
        done = subprocess.run([*programs[program], *arguments], capture_output=True, text=True)
        assert done.returncode == ("1 failed" in shown), done.stdout + done.stderr
        for phrase in ("added test_encoder.py", "slower than its baseline", "accepted: infer +", "over 1 step"):
            assert (phrase in done.stdout) == (phrase in shown)
