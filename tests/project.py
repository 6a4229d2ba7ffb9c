"""Two ways to drive the product: a user's project under pytester, and the engine by itself."""

import importlib.metadata
import json
import shutil
import subprocess
import textwrap
from pathlib import Path

import msgspec
import onnx
import pytest

from pytest_ortperf import settings
from pytest_ortperf.entry import assess
from pytest_ortperf.request import Request
from pytest_ortperf.service.tasks import outputs_of
from pytest_ortperf.subjects import GivenModel

# Only gross regressions are planted, so tolerances can be too wide for any noise to cross.
QUICK = {
    "min_time": 0,
    "min_runs": 5,
    "max_time": 10,
    "tolerance": "80%",
    "startup_tolerance": "900%",
    "stored_tolerance": "9000%",
}
LENIENT = "--ortperf-no-fail-unchecked"
ONE_TEST = "def test_model(ortperf): ortperf('model.onnx')"


class Project:
    def __init__(self, pytester, monkeypatch):
        self.pytester, self.path = pytester, pytester.path
        self.baseline = self.path / "ortperf-baseline.json"
        self.twins = self.path / "ortperf-baseline.twins"
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        monkeypatch.setenv("PYTEST_PLUGINS", "pytest_ortperf.plugin")
        monkeypatch.setenv("COLUMNS", "200")
        monkeypatch.setenv("PYTHONIOENCODING", "utf-8")  # as pytester reads it, whatever the code page
        for name in ("WORKER", "WORKER_COUNT", "TESTRUNUID"):  # other plugins would take the project for a worker
            monkeypatch.delenv(f"PYTEST_XDIST_{name}", raising=False)
        self.ini()

    def ini(self, **more):
        lines = [f"ortperf_{key} = {value}" for key, value in (QUICK | more).items()]
        self.pytester.makefile(".ini", pytest="\n".join(["[pytest]", *lines]))

    def tests(self, source=ONE_TEST, name="test_it"):
        self.pytester.makepyfile(**{name: "import pytest\n" + textwrap.dedent(source)})

    def save(self, model, name="model.onnx", **keywords):
        onnx.save(model, self.path / name, **keywords)

    def run(self, *arguments):
        return self.pytester.runpytest_subprocess(*arguments, timeout=240)

    def gate(self, *arguments):
        """The run, with its JSON results as `results` and the first of them as `result`."""
        report = self.path / "results.json"
        report.unlink(missing_ok=True)
        run = self.run("--ortperf", f"--ortperf-report={report}", *arguments)
        run.results = json.loads(report.read_text())["results"] if report.exists() else []
        run.result = run.results[0] if run.results else None
        run.text = run.stdout.str() + run.stderr.str()
        return run

    def update(self, *arguments):
        return self.gate("--ortperf-update", *arguments)

    def record(self, model, source=ONE_TEST):
        self.save(model)
        self.tests(source)
        run = self.update()
        assert run.ret == 0
        return run

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text))

    def replace(self, name, old, new):
        assert old in (self.path / name).read_text()
        self.write(name, (self.path / name).read_text().replace(old, new))

    def git(self, *arguments):
        return git(self.path, *arguments)

    def commit(self):
        if not (self.path / ".git").exists():
            self.git("init", "-b", "main")
            self.write(".git/info/exclude", "results.json\nrunpytest-*\nstd*\n__pycache__\n.pytest_cache\nignored/\n")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "step")
        return self.git("rev-parse", "--short=7", "HEAD")

    def entries(self):
        return json.loads(self.baseline.read_text())["entries"]

    def edit(self, change):
        entries = self.entries()
        for entry in entries:
            change(entry)
        self.baseline.write_text(json.dumps(json.loads(self.baseline.read_text()) | {"entries": entries}))

    def move_to_another_machine(self):
        def move(entry):
            if "machines" in entry:
                entry["machines"] = {"Plan 9, mips": next(iter(entry["machines"].values()))}

        self.edit(move)


def git(folder, *arguments, check=True):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, check=check, capture_output=True, text=True)
    return done.stdout.strip()


def request(**given):
    return Request("test", "model", settings.resolve(settings.parse(QUICK | given, "test")), (Path.cwd(),))


def measure(model, against=None, **given):
    result = assess(request(**given), GivenModel(model, against)).result
    return msgspec.structs.replace(result, _fetch_outputs=lambda: outputs_of(request(**given), GivenModel(model)))


def runtime_is_older_than(*version):
    return tuple(map(int, importlib.metadata.version("onnxruntime").split(".")[:2])) < version


def verdicts(result):
    checks = (
        result["checks"]
        if isinstance(result, dict)
        else [{"metric": c.metric, "verdict": c.verdict} for c in result.checks]
    )
    return {check["metric"]: check["verdict"] for check in checks}
