"""Gating tests as they are: the marker, ortperf.call, the benchmark fixture and ortperf.command."""

import socket

import models
import pytest

WORK = """
    import time
    SECONDS = 0.001
    def work(count=3):
        time.sleep(SECONDS)
        return list(range(count))
"""
EVERY_KIND = """
    import os, unittest, anyio, onnx, onnxruntime, numpy, pytest_asyncio
    from app import work

    @pytest.fixture(scope="session")
    def exported(tmp_path_factory):
        path = tmp_path_factory.mktemp("export") / "exported.onnx"
        onnx.save(onnx.load("model.onnx"), path)
        return onnxruntime.InferenceSession(path)

    @pytest.mark.ortperf(threads=1)
    @pytest.mark.parametrize("count", [__file__])
    def test_fixtures(exported, tmp_path, monkeypatch, count, pytestconfig):
        monkeypatch.chdir(tmp_path)
        assert pytestconfig.getoption("flavour") == "plain"
        assert work() and exported.run(None, {"v0": numpy.ones((32, 256), "f")})

    class TestClass:
        @pytest.mark.ortperf
        def test_method(self): assert work()

    class Case(unittest.TestCase):
        def setUp(self): self.count = 2
        @pytest.mark.ortperf
        def test_unittest(self): self.assertEqual(work(self.count), [0, 1])

    class AsyncCase(unittest.IsolatedAsyncioTestCase):
        async def asyncSetUp(self): self.count = 2
        @pytest.mark.ortperf
        async def test_async_unittest(self): self.assertEqual(work(self.count), [0, 1])

    @pytest_asyncio.fixture
    async def count():
        yield 2

    @pytest.mark.ortperf
    @pytest.mark.asyncio
    async def test_asyncio(count): assert work(count)

    @pytest.mark.ortperf
    @pytest.mark.anyio
    @pytest.mark.parametrize("anyio_backend", ["asyncio"])
    async def test_anyio(anyio_backend):
        await anyio.sleep(0)
        assert work()
"""
MARKED = "from app import work\n@pytest.mark.ortperf\ndef test_work(): assert work()"


@pytest.fixture
def app(project):
    project.write("app.py", WORK)
    return project


def slow_down(project):
    project.replace("app.py", "0.001", "0.02")


def verdicts(run):
    return {result["name"]: result["verdict"] for result in run.results}


def test_the_marker_gates_a_test_against_its_own_commit(app, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    fixture = """
        import os, pytest
        @pytest.fixture(autouse=True)
        def logged():
            print("set up", file=open(os.environ["LOG"], "a"))
            yield
            print("torn down", file=open(os.environ["LOG"], "a"))
    """
    app.write("conftest.py", fixture)
    app.tests(MARKED + "\ndef test_ordinary(): pass")
    app.run().assert_outcomes(passed=2)
    app.update("-m", "ortperf").assert_outcomes(passed=1, deselected=1)
    assert list(app.entries()[0]["files"]) == ["app.py", "conftest.py", "pytest.ini", "test_it.py"]
    app.commit()
    for name in ("app.py", "test_it.py"):  # The old test must go with the old code.
        app.replace(name, " work(", " renamed(")
    app.replace("test_it.py", "import work", "import renamed")
    slow_down(app)
    run = app.gate("--junitxml=junit.xml", "-m", "ortperf")
    assert (run.result["verdict"], run.result["reference"]) == ("regressed", "commit")
    assert (app.path / "junit.xml").read_text().count("<failure") == 1
    assert "test_work" in (app.path / ".pytest_cache/v/cache/lastfailed").read_text()
    log = (tmp_path / "log").read_text()
    assert log.count("set up") == log.count("torn down")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fixtures", "method", "unittest", "async_unittest", "asyncio", "anyio"])
def test_every_kind_of_test_is_gated(app, kind):
    app.save(models.dense(1))
    app.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--flavour')")
    app.tests(EVERY_KIND)
    app.commit()
    app.replace("app.py", "0.001", "0.05")
    plugins = ["-ppytest_asyncio.plugin", "-panyio.pytest_plugin"]
    run = app.gate("--ortperf-base=main", *plugins, "--flavour=plain", "-k", f"test_{kind}")
    assert [(result["verdict"], result["unchecked"]) for result in run.results] == [("regressed", [])], run.text


@pytest.mark.slow
def test_an_old_commit_that_lacks_the_test_gets_today_s(app):
    app.tests("def test_other(): pass")
    app.commit()
    app.tests(MARKED)
    slow_down(app)
    assert verdicts(app.gate("--ortperf-base=main")) == {"test_work": "regressed"}


def test_a_marker_on_a_module_or_class_gates_the_tests_under_it_but_for_those_left_out(app):
    app.tests("""
        pytestmark = pytest.mark.ortperf
        def test_plain(): pass
        @pytest.mark.no_ortperf
        def test_left_out(): pass
        @pytest.mark.no_ortperf
        class TestLeftOut:
            def test_inherits(self): pass
            @pytest.mark.ortperf
            def test_own(self): pass
    """)
    run = app.update("--strict-markers")
    run.assert_outcomes(passed=4)
    assert sorted(verdicts(run)) == ["test_own", "test_plain"]


def test_a_body_that_cannot_be_repeated_is_an_error_that_says_so(app):
    app.tests("seen = []\n@pytest.mark.ortperf\ndef test_once():\n    seen.append(1)\n    assert len(seen) == 1")
    error = app.gate().result["error"]
    assert "test_it.py:6 in test_once" in error and "ortperf.call" in error


def test_a_call_gives_its_value_and_an_answer_of_another_length_is_no_gain(app):
    app.tests("""
        import app
        def test_part(ortperf):
            result = ortperf.call(app.work, p95_ms=10_000)
            assert result.value[:2] == [0, 1] and result.p50_ms >= 1
    """)
    slow_down(app)
    app.commit()
    app.write("app.py", WORK.replace("count=3", "count=2"))
    run = app.gate("--ortperf-base=main")
    assert (run.ret, verdicts(run)) == (0, {"work": "pass"}) and "answers differ" in run.text
    assert run.result["checks"][1]["ratio"] < 0.5


@pytest.mark.slow
def test_a_later_call_gets_the_earlier_one_s_result_even_if_a_plugin_runs_the_body_twice(app):
    twice = """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(item):
            item.runtest()
            return (yield)
    """
    app.write("conftest.py", twice)
    app.tests("""
        import app
        def test_parts(ortperf):
            first = ortperf.call(lambda: app.work(2), name="first", baseline=False)
            assert first.p50_ms >= 1
            assert ortperf.call(lambda: app.work(len(first.value)), baseline=False).value == [0, 1]
    """)
    run = app.gate()
    assert (run.ret, verdicts(run)) == (0, {"first": "pass", "call": "pass"})


def test_benchmarks_are_gated_by_one_flag_and_the_setup_is_not_timed(app):
    app.tests("""
        import time, app
        def test_speed(benchmark):
            def setup():
                time.sleep(0.1)
                return (2,), {}
            assert benchmark.pedantic(app.work, setup=setup, rounds=2) == [0, 1]
            assert benchmark.stats.stats.rounds == 2
        def test_unused(benchmark): pass
    """)
    assert app.gate("-ppytest_benchmark.plugin").results == []
    run = app.update("-ppytest_benchmark.plugin", "--ortperf-benchmarks", "-m", "ortperf")
    run.assert_outcomes(passed=2)
    assert verdicts(run) == {"test_speed": "new"} and 1 <= run.result["metrics"]["min_ms"] < 100


COMMAND = """
    import sys
    def test_cli(ortperf, tmp_path):
        quick = {"max_time": 3, "tolerance": "9000%"}
        result = ortperf.command([sys.executable, "cli.py"], stdin="3", env={"UNIT": "rows"}, **quick)
        assert result.value == "3 rows\\n"
"""


def test_a_command_runs_in_its_side_s_tree_and_its_peak_is_seen(app):
    app.write("cli.py", "import os, sys\nheld = b'x' * 2**20\nprint(sys.stdin.read(), os.environ['UNIT'])")
    app.tests(COMMAND)
    app.commit()
    app.replace("cli.py", "2**20", "2**27")
    run = app.gate("--ortperf-base=main")
    (ram,) = [check for check in run.result["checks"] if check["metric"] == "ram"]
    assert ram["verdict"] == "regressed" and run.result["metrics"]["ram_mb"] > 128 > 4 * ram["against"]
    assert run.result["metrics"]["total_ram_mb"] == run.result["metrics"]["ram_mb"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("[sys.executable, '-c', 'exit(\"no input\")']", "exited with code 1, and must exit with 0\n  no input"),
        ("[sys.executable, '-c', 'import time; time.sleep(99)'], timeout=0.5", "did not end within 0.5 s"),
        ("['no-such-program']", "cannot run no-such-program"),
        ("'node cli.js'", "a command is a list of words"),
    ],
)
def test_a_command_that_cannot_work_is_an_error_that_names_the_cause(app, given, cause):
    app.tests(f"import sys\ndef test_cli(ortperf): ortperf.command({given})")
    assert cause in app.gate().result["error"]


def test_what_python_reads_as_it_starts_is_no_dependency_of_a_child(app):
    app.tests("import sys\ndef test_cli(ortperf): ortperf.command([sys.executable, '-c', 'import tabulate'])")
    app.update()
    assert set(app.entries()[0]["distributions"]) - {"numpy", "wcwidth"} == {"tabulate"}


@pytest.mark.slow
def test_a_command_is_held_against_another(app):
    app.tests("""
        import sys
        def test_cli(ortperf):
            nap = [sys.executable, "-S", "-c", "import sys, time; time.sleep(float(sys.argv[1]))"]
            ortperf.command([*nap, "0.3"], against=[*nap, "0"])
    """)
    assert verdicts(app.gate()) == {"command": "regressed"}


@pytest.mark.slow
@pytest.mark.parametrize("on_a_clash", ["raise", "pass"])
def test_two_sides_that_want_one_port_are_an_error(app, on_a_clash):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    app.tests(f"""
        import socket
        @pytest.fixture
        def server():
            try:
                return socket.create_server(("127.0.0.1", {port}), backlog=1000)
            except OSError:
                {on_a_clash}
        @pytest.mark.ortperf(max_time=0.01)
        def test_client(server): socket.create_connection(("127.0.0.1", {port})).close()
    """)
    assert "take a free port" in app.update().result["error"]


@pytest.mark.slow
def test_the_sides_leave_coverage_and_other_reports_alone_under_xdist(app):
    app.ini()
    app.replace("pytest.ini", "[pytest]", "[pytest]\naddopts = --cov=app --cov-report=xml --junitxml=junit.xml -n2")
    app.replace("pytest.ini", "[pytest]", "[pytest]\nlog_file = run.log\ntimeout = 200")
    app.write(".gitignore", ".coverage*\n*.xml\nrun.log")
    app.write("app.py", WORK + "    def only_old(): return 1\n    only_old()\n")
    app.tests(MARKED + "\ndef test_logs(): __import__('logging').error('kept')")
    app.commit()
    app.replace("app.py", "\nonly_old()", "")
    run = app.gate("--ortperf-base=main", "-ppytest_cov.plugin", "-pxdist.plugin", "-ppytest_timeout")
    assert (run.ret, run.result["reference"]) == (0, "commit"), run.text
    assert [path.name for path in app.path.glob(".coverage*")] == [".coverage"]
    assert 'tests="2"' in (app.path / "junit.xml").read_text()


def test_a_limit_on_compiling_cannot_pass_for_want_of_a_session_at_start_up(project):
    project.save(models.dense(2))
    project.tests(
        """
        import onnxruntime
        pytestmark = pytest.mark.ortperf(compile_ms=60_000)
        def load():
            return onnxruntime.InferenceSession("model.onnx")
        @pytest.fixture
        def session():
            return load()
        def test_in_a_fixture(session):
            assert session.get_inputs()
        def test_in_the_body():
            assert load().get_inputs()
        """
    )
    run = project.gate()
    assert [result["verdict"] for result in run.results] == ["new", "error"]
    assert "Limit first_run_ms instead" in run.text


def test_an_import_of_the_runtime_that_a_plugin_has_made_takes_nothing_off_the_time_to_load(project):
    project.tests(
        """
        import time
        @pytest.fixture
        def loaded():
            time.sleep(0.2)
        @pytest.mark.ortperf
        def test_it(loaded):
            sum(range(1000))
        """
    )
    assert project.gate("-p", "onnxruntime").result["metrics"]["load_ms"] >= 200
