"""Comparing with an old commit, in real repositories."""

import shutil
import sys

import models
import pytest
from project import git

APP = """
    from pathlib import Path
    import numpy as np
    import onnxruntime as ort
    from .steps import prepare

    def session():
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        return ort.InferenceSession(Path(__file__).resolve().with_name("model.onnx"), options)

    class App:
        def __init__(self):
            self.session = session()
        def answer(self):
            prepare()
            return self.session.run(None, {"v0": np.ones((32, 256), "f")})
"""
STEPS = "def prepare():\n    return sum(range(1000))\n"
TEST = """
    def service():
        from myapp import App
        return App().answer
    @pytest.mark.ortperf(threads=4)
    def test_service(ortperf): ortperf.pipeline(service)
"""
EDITABLE = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {init!r}) if name == "myapp" else None
sys.meta_path.append(Finder)
"""


def make_app(project, home="."):
    project.write(f"{home}/myapp/__init__.py", APP)
    project.write(f"{home}/myapp/steps.py", STEPS)
    project.save(models.dense(1), f"{home}/myapp/model.onnx")
    project.tests(TEST)


def slow_down(project, home="."):
    project.replace(f"{home}/myapp/steps.py", "1000", "300_000")


def outcome(run):
    return run.result["verdict"], run.result["reference"]


@pytest.fixture
def app(project):
    make_app(project)
    project.update().assert_outcomes(passed=1)
    project.recorded = project.commit()
    return project


def test_an_edit_is_paired_with_the_commit_that_was_recorded(app):
    (entry,) = app.entries()
    assert list(entry["files"]) == [
        "myapp/__init__.py",
        "myapp/model.onnx",
        "myapp/steps.py",
        "pytest.ini",
        "test_it.py",
    ]
    assert "numpy" in entry["distributions"] and "pytest" not in entry["distributions"]
    assert entry["sessions"]["model.onnx"]["intra_op_num_threads"] == "1"
    app.move_to_another_machine()
    run = app.gate("--ortperf-fail-unchecked", "-v")
    assert outcome(run) == ("pass", "unchanged") and "leaves a pipeline alone" in run.result["notes"][0]
    app.tests(TEST.replace("App().answer", "App().answer  # the call") + "    def test_more(): assert True")
    app.replace("myapp/steps.py", "return", "# harmless\n    return")
    app.commit()
    assert outcome(app.gate("-p", "xdist.plugin", "-n1")) == ("pass", "commit")

    slow_down(app)
    state = app.git("status", "--porcelain"), (app.path / ".git/index").read_bytes()
    app.gate().stdout.fnmatch_lines(
        [
            f"service is * slower than at {app.recorded} (*",
            "  cause: prepare in myapp/steps.py changed at line 3: *",
            "  changed: myapp/steps.py, test_it.py",
            "  where*before*after*change",
            "  myapp/steps.py prepare*+* ms*line 3: *",
            "If this is intended: pytest --ortperf-update test_it.py::test_service",
        ]
    )
    assert state[1] == (app.path / ".git/index").read_bytes() and state[0] == app.git("status", "--porcelain")


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (
            "self.session.run",
            "[session() for _ in 'abc'][0].run",
            ["  cause: each call creates a session, at myapp/__init__.py:10", "  creating sessions * 0 ms*"],
        ),
        (
            "class App:",
            "CACHE = list(map(lambda _: np.ones(2**16), range(256)))\nclass App:",
            [
                "  cause: *line 12: CACHE = *",
                "  memory*",
                "  myapp/__init__.py: CACHE = * 0 MB*+1[0-3][0-9]* MB*",
            ],
        ),
        ("import numpy as np", "import numpy as np, slow", ["  start-up*", "  importing slow*"]),
        ("model.onnx", "deep.onnx", ["  cause: a call now runs deep.onnx", "  deep.onnx * 0 ms*"]),
    ],
    ids=["sessions", "cache", "import", "model"],
)
@pytest.mark.slow
def test_a_failure_names_its_cause(app, old, new, lines):
    app.write("slow.py", "import time\ntime.sleep(2)")
    app.save(models.dense(30), "myapp/deep.onnx")
    app.replace("myapp/__init__.py", old, new)
    run = app.gate("--ortperf-startup-tolerance=200%") if "slow" in new else app.gate()
    assert outcome(run) == ("regressed", "commit")
    run.stdout.fnmatch_lines(lines)


@pytest.mark.parametrize("install", ["pythonpath", "editable", "ordinary"])
@pytest.mark.slow
def test_the_old_side_runs_old_code_however_the_project_is_installed(project, tmp_path, monkeypatch, install):
    site = tmp_path / "site-packages"
    site.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site))
    make_app(project, "src")
    if install == "editable":
        (site / "sitecustomize.py").write_text(EDITABLE.format(init=str(project.path / "src/myapp/__init__.py")))
    if install == "pythonpath":
        project.replace("pytest.ini", "[pytest]", "[pytest]\npythonpath = src")
    project.commit()
    slow_down(project, "src")
    if install == "ordinary":
        shutil.copytree(project.path / "src/myapp", site / "myapp")
    run = project.gate("--ortperf-base=main")
    assert outcome(run) == ("regressed", "commit") and run.result["unchecked"] == []
    assert run.result["explanation"][0].startswith("cause: prepare in src/myapp/steps.py changed")
    assert "src/myapp/steps.py prepare" in run.result["explanation"][3] and not project.baseline.exists()


@pytest.mark.slow
def test_a_factory_that_the_old_code_cannot_run_is_held_against_its_old_self(app):
    app.replace("myapp/__init__.py", "class App", "class Service")
    app.replace("test_it.py", "App", "Service")
    run = app.gate()
    assert outcome(run) == ("pass", "commit") and "the two sides ran different tests" in run.text
    slow_down(app)
    assert outcome(app.gate()) == ("regressed", "commit")
    app.update()
    run = app.gate("--ortperf-base=main", "--ortperf-fail-unchecked")
    assert run.ret == 0 and "accepted in the baseline" in run.result["notes"][0]


@pytest.mark.slow
def test_a_shallow_clone_says_what_it_could_not_do(app, tmp_path, monkeypatch):
    app.replace("myapp/steps.py", "1000", "1001")
    app.commit()
    git(tmp_path, "clone", "--depth=1", app.path.as_uri(), "clone")
    monkeypatch.chdir(tmp_path / "clone")
    run = app.gate()
    assert outcome(run) == ("inconclusive", "stored") and "this shallow clone" in run.result["unchecked"][0]
    run = app.gate("--ortperf-base=origin/old", "--ortperf-baseline=none.json")
    assert "this clone is shallow" in run.result["unchecked"][0]
    git(tmp_path / "clone", "fetch", "--unshallow")
    assert outcome(app.gate()) == ("pass", "commit")


@pytest.mark.slow
def test_a_changed_dependency_is_unchecked_and_a_retrained_ignored_model_is_not(project):
    make_app(project)
    project.replace("myapp/__init__.py", 'with_name("model.onnx")', 'parents[1] / "ignored/model.onnx"')
    (project.path / "ignored").mkdir()
    project.save(models.dense(1), "ignored/model.onnx")
    project.commit()
    project.update()
    project.edit(lambda entry: entry["distributions"].update(numpy="0.1"))
    project.save(models.dense(1, seed=1), "ignored/model.onnx")
    project.replace("myapp/steps.py", "1000", "1001")
    run = project.gate()
    assert outcome(run) == ("inconclusive", "commit")
    (numpy,) = run.result["unchecked"]
    assert "numpy 0.1 to" in numpy and "ignored/model.onnx has changed, and was compared with its twin" in run.text
    assert (
        "the reference ran with" in project.gate(f"--ortperf-reference-python={sys.executable}").result["unchecked"][0]
    )
    project.update()
    assert outcome(project.gate()) == ("pass", "unchanged")


def test_an_old_side_that_reads_today_s_file_is_no_comparison(project):
    make_app(project)
    project.write("count.txt", "1000")
    project.replace("myapp/steps.py", "1000", f"int(open({str(project.path / 'count.txt')!r}).read())")
    project.commit()
    project.write("count.txt", "300000")
    run = project.gate("--ortperf-base=main")
    assert run.result["verdict"] == "inconclusive" and "loaded today's count.txt" in run.result["unchecked"][0]


def test_a_setting_of_models_is_refused_in_the_call(project):
    make_app(project)
    project.replace("test_it.py", "pipeline(service)", "pipeline(service, dims={'n': 2})")
    assert "dims= means nothing for a pipeline" in project.gate().result["error"]


def test_a_model_is_compared_with_the_merge_base_and_an_accepted_change_passes(world):
    base = {"base": "main"}
    git(world.folder, "init", "-b", "main")
    git(world.folder, "commit", "--allow-empty", "-m", "empty")
    world.save(20)
    assert world.gate(request=base).verdict == "new"
    git(world.folder, "add", "model.onnx")
    git(world.folder, "commit", "-m", "model")
    git(world.folder, "checkout", "-b", "work")
    assert world.gate(request=base).reference == "unchanged"
    assert "is not a branch" in world.gate(request={"base": "mian"}).error
    world.save(22)
    result = world.gate(request=base)
    assert (result.verdict, result.reference, result.checks[0].ratio) == ("regressed", "commit", 1.1)
    world.update()
    result = world.gate(request=base)
    assert (result.verdict, result.checks[0].ratio) == ("pass", 1.1) and "accepted" in result.notes[0]


CACHING = """
    from pathlib import Path
    import json, numpy as np, onnxruntime as ort
    HERE = Path(__file__).parent
    def make():
        model, cache, table = HERE / "model.onnx", HERE / "ignored/model.opt.onnx", HERE / "ignored/table.json"
        options = ort.SessionOptions()
        options.intra_op_num_threads = json.loads((HERE / "ignored/settings.json").read_text())
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        if not cache.exists():
            options.optimized_model_filepath = str(cache)
        session = ort.InferenceSession(cache if cache.exists() else model, options)
        with open(HERE / "ignored/large.log", "a") as log:
            log.write(Path(__file__).read_text()[-4:])
        return lambda: session.run(None, {"v0": np.ones((32, 256), "f")})
    # old
"""
MAKE = "def service():\n    import app\n    return app.make()\ndef test_service(ortperf): ortperf.pipeline(service)"


@pytest.mark.slow
def test_the_old_side_neither_reads_today_s_cache_nor_writes_into_the_work_tree(project):
    project.write("app.py", CACHING)
    project.write("ignored/settings.json", "1")
    project.save(models.dense(1))
    project.tests(MAKE)
    project.commit()
    project.update()
    assert "settings.json" not in project.baseline.read_text()
    project.commit()
    project.replace("app.py", "# old", "# new")
    project.save(models.dense(12))
    project.save(models.dense(12), "ignored/model.opt.onnx")  # as an earlier run of today's code left it
    with (project.path / "ignored/large.log").open("wb") as log:
        log.truncate(2**26)
    cache = (project.path / "ignored/model.opt.onnx").read_bytes()
    run = project.gate()
    assert outcome(run) == ("regressed", "commit") and run.result["unchecked"] == []
    assert (project.path / "ignored/model.opt.onnx").read_bytes() == cache
    assert b"old" not in (project.path / "ignored/large.log").read_bytes()


@pytest.mark.slow
def test_all_tests_share_one_copy_and_a_product_file_may_be_called_test(project, tmp_path, monkeypatch):
    project.write("app.py", "import test_time\ndef make(): return test_time.augment")
    project.write("test_time.py", "def augment(): return sum(range(10_000))")
    project.tests(
        MAKE.replace("def test_service(ortperf", "@pytest.mark.parametrize('n', 'ab')\ndef test_s(n, ortperf")
    )
    project.commit()
    project.replace("test_time.py", "10_000", "300_000")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    project.gate("--ortperf-base=main").assert_outcomes(failed=2)
    assert (tmp_path / "trace").read_text().count("git checkout-index") == 1


@pytest.mark.slow
def test_a_package_that_moved_and_a_submodule_are_led_to_their_old_selves(project, tmp_path):
    make_app(project)
    git(tmp_path, "init", "-b", "main")
    (project.path / "myapp/model.onnx").rename(tmp_path / "model.onnx")
    git(tmp_path, "add", "-A")
    git(tmp_path, "commit", "-m", "a model")
    project.replace("myapp/__init__.py", 'Path(__file__).resolve().with_name("model.onnx")', '"zoo/model.onnx"')
    project.tests(TEST + "    def test_model(ortperf): ortperf('zoo/model.onnx')")
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path.as_uri(), "zoo")
    project.commit()
    project.save(models.dense(12), "zoo/model.onnx")
    (project.path / "src").mkdir()
    project.git("mv", "myapp", "src")
    run = project.gate("--ortperf-base=main", "-opythonpath=src")
    assert [(result["verdict"], result["unchecked"]) for result in run.results] == [("regressed", [])] * 2


@pytest.mark.slow
def test_threads_in_the_call_are_set_in_every_session_and_an_edited_factory_is_compared(app):
    app.replace("test_it.py", "pipeline(service)", "pipeline(service, threads=2)")
    app.replace("test_it.py", "App().answer", "lambda app=App(): app.answer()")
    run = app.gate("--ortperf-tolerance=90000%")  # A second thread is dear for so small a model.
    assert (run.result["unchecked"], run.result["reference"]) == ([], "commit")
    assert "its test has changed too" in run.text
    app.update("--ortperf-max-time=1")
    assert app.entries()[0]["sessions"]["model.onnx"]["intra_op_num_threads"] == "2"
