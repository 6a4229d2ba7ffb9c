"""A whole suite, with no marker, in one pair of sides."""

import platform

import models
import pytest

APP = """
    import numpy, onnxruntime
    TIMES = {"small": 1, "large": 1}
    def load(): return onnxruntime.InferenceSession("model.onnx")
    def predict(session, kind):
        for _ in range(TIMES[kind]):
            session.run(None, {"v0": numpy.ones((32, 256), "f")})
"""
TESTS = """
    import os, app
    @pytest.fixture(scope="session")
    def session():
        with open(os.environ["LOG"], "a") as log:
            print(os.getpid(), file=log)
        return app.load()
    @pytest.mark.parametrize("kind", ["small", "large"])
    def test_predict(session, kind): app.predict(session, kind)
    def test_no_model(): assert app.TIMES
    @pytest.mark.no_ortperf
    def test_left_out(session): app.predict(session, "large")
    def test_last(session): app.predict(session, "small")
"""
AUTO = ("--ortperf-auto", "--ortperf-base=main")


@pytest.fixture
def suite(project, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    project.save(models.dense(8))
    project.write("app.py", APP)
    project.tests(TESTS)
    project.commit()
    return project


def by_test(run):
    return {result["id"].partition("::")[2]: result["verdict"] for result in run.results}


def test_each_test_in_which_a_model_runs_is_gated_and_its_session_fixture_is_kept(suite, tmp_path):
    suite.write("notes.txt", "a change")
    run = suite.gate(*AUTO)
    assert run.ret == 0, run.text
    assert set(by_test(run)) == {"test_predict[small]", "test_predict[large]", "test_last"}
    processes = (tmp_path / "log").read_text().split()
    assert len(processes) == len(set(processes))


@pytest.mark.parametrize("more", [(), pytest.param(("-p", "xdist.plugin", "-n", "2"), marks=pytest.mark.slow)])
def test_only_the_test_that_got_slower_fails(suite, more):
    suite.replace("app.py", '"large": 1', '"large": 100')
    found = by_test(suite.gate(*AUTO, *more))
    assert [name for name in found if found[name] == "regressed"] == ["test_predict[large]"]
    assert len(found) == 3


@pytest.mark.slow
def test_it_works_with_a_baseline(suite):
    assert suite.update("--ortperf-auto").ret == 0
    assert len(suite.entries()) == 3
    suite.commit()
    assert {result["reference"] for result in suite.gate("--ortperf-auto").results} == {"unchanged"}
    suite.replace("app.py", '"large": 1', '"large": 100')
    assert by_test(suite.gate("--ortperf-auto"))["test_predict[large]"] == "regressed"


@pytest.mark.slow
def test_a_test_that_asks_for_more_is_no_failure(suite):
    suite.replace("test_it.py", 'app.predict(session, "small")', '[app.predict(session, "small") for _ in range(30)]')
    assert suite.gate(*AUTO, "-k", "last").result["verdict"] == "pass"


@pytest.mark.slow
def test_a_test_that_cannot_be_repeated_is_listed_and_does_not_fail(suite):
    suite.tests("import app\nLEFT = [1]\ndef test_once(): app.predict(app.load(), 'small'); LEFT.pop()")
    run = suite.gate(*AUTO)
    assert run.ret == 0 and run.results == []
    assert "test_once" in run.text and "pop from empty list" in run.text


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "cause"), [("os._exit(7)", "code 7"), ("time.sleep(600)", "no answer")])
def test_a_side_that_ends_or_hangs_in_one_test_fails_that_test_alone(project, ending, cause):
    project.tests(f"""
        import os, time
        pytestmark = pytest.mark.ortperf
        def test_before(): sum(range(50_000))
        @pytest.mark.ortperf(timeout=10)
        def test_bad(): os.getcwd() == {str(project.path)!r} or {ending}
        def test_after(): sum(range(50_000))
        """)
    project.commit()
    project.write("notes.txt", "a change")
    before, bad, after = project.gate("--ortperf-base=main").results
    assert cause in bad["error"]
    assert before["reference"] == after["reference"] == "commit"


@pytest.mark.slow
def test_each_test_names_only_the_ignored_models_that_it_runs(project):
    (project.path / "ignored").mkdir()
    for name in "ab":
        project.save(models.dense(2), f"ignored/{name}.onnx")
    project.tests("""
        import functools, numpy, onnxruntime
        load = functools.cache(onnxruntime.InferenceSession)
        @pytest.mark.parametrize("name", ["a", "b", "a"])
        def test_it(name): load(f"ignored/{name}.onnx").run(None, {"v0": numpy.ones((32, 256), "f")})
        """)
    project.commit()
    project.write("notes.txt", "a change")
    run = project.gate(*AUTO)
    named = [[note for note in result["notes"] if "both sides read" in note] for result in run.results]
    assert named == [[f"both sides read today's ignored/{name}.onnx, which git does not keep"] for name in "aab"]


def test_a_run_that_measured_nothing_says_so(project):
    project.tests("def test_it(): pass")
    assert "nothing was measured" in project.gate("--ortperf-auto").text


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is set")
def test_a_side_s_heap_does_not_grow_with_each_aligned_block(project):
    """A session without an arena makes such a block for each tensor."""
    project.tests("""
        import ctypes, psutil
        libc = ctypes.CDLL(None)
        libc.aligned_alloc.restype = ctypes.c_void_p
        @pytest.mark.ortperf
        def test_tensors():
            for _ in range(200):
                tensor = ctypes.c_void_p(libc.aligned_alloc(64, 2**21))
                ctypes.memset(tensor, 1, 2**21)
                libc.free(tensor)
            assert psutil.Process().memory_info().rss < AT_FIRST + 100 * 2**20
        AT_FIRST = psutil.Process().memory_info().rss
        """)
    project.commit()
    project.write("notes.txt", "a change")
    assert project.gate("--ortperf-base=main").result["reference"] == "commit"
