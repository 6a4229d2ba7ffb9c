"""The causes of a change in a user's code: from fixed samples and sources, and end to end."""

import sys

import models
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_ortperf.judge import differences as d
from pytest_ortperf.judge.attribution import Resource, pointed_to_first, resource_of, was_first_run
from pytest_ortperf.judge.code_causes import CodeFacts, code_causes
from pytest_ortperf.judge.code_growth import CodeProfile, CostByRound, Row, by_row, moved_rows
from pytest_ortperf.judge.model_growth import ModelChange
from pytest_ortperf.judge.statements import ChangedLines, SourceFile
from pytest_ortperf.report.causes import describe
from pytest_ortperf.report.code_costs import what_changed
from pytest_ortperf.results import Check
from pytest_ortperf.subjects.code.children import name_of
from pytest_ortperf.worker.code.meters import release
from pytest_ortperf.worker.messages import Sample, Site

quick = settings(derandomize=True, max_examples=60, deadline=None)
APP = """\
SIZE = 10
def prepare(x):
    y = clean(x)
    return pad(y, SIZE)
def answer(x):
    if x in CACHE:
        return CACHE[x]
    z = prepare(x)
    return model.run(z)
"""


def sample(ms, *steps, count=0):
    """A step is a piece of a line of app.py, or a kind of site with its name."""
    return ms, steps, count


def profiles(old_text, before, new_text, after):
    def profile(text, samples, other_text):
        def site(step):
            if isinstance(step, tuple):
                return Site(*step)
            return Site("line", "app.py", next(at for at, line in enumerate(text.splitlines(), 1) if step in line))

        samples = [Sample(list(map(site, steps)), [ms] * 4, count) for ms, steps, count in samples]
        return CodeProfile(
            samples, {"app.py": SourceFile("app.py", text)}, {"app.py": SourceFile("app.py", other_text)}
        )

    return profile(old_text, before, new_text), profile(new_text, after, old_text)


def causes(new_text, before, after, resource=Resource.CALL, measured=None, **facts):
    measured = measured or sum(ms for ms, *_ in after) - sum(ms for ms, *_ in before)
    found = code_causes(*profiles(APP, before, new_text, after), resource, measured, CodeFacts(**facts))
    return list(map(describe, found))


CLEANING, PADDING = ("z = prepare", "y = clean"), ("z = prepare", "return pad")
RUNNING = ("model.run", ("run", "m.onnx"))


def test_the_changed_line_that_grew_is_named_and_not_a_changed_one_that_did_not():
    today = APP.replace("clean(x)", "clean(x, None)").replace("pad(y, SIZE)", "pad(sorted(y), SIZE)")
    before = [sample(9, *CLEANING), sample(1, *PADDING)]
    assert causes(today, before, [sample(9.1, *CLEANING), sample(3, *PADDING)]) == [
        "prepare in app.py changed at line 4: return pad(sorted(y), SIZE)"
    ]


def test_a_harmless_change_is_not_blamed_for_an_untouched_line_or_for_what_no_profile_saw():
    today = APP.replace("model.run(z)", "model.run(z)[:]")
    before = [sample(9, "model.run"), sample(1, *CLEANING)]
    assert causes(today, before, [sample(9, "model.run"), sample(4, *CLEANING)]) == []
    assert causes(today, before, [sample(9.6, "model.run"), sample(1, *CLEANING)], measured=5) == []


def test_a_new_wrapper_is_blamed_for_its_own_work_and_not_for_the_call_that_it_wraps():
    today = APP + "def logged(x, call=answer):\n    found = call(x)\n    log(found)\nanswer = logged\n"
    after = [sample(9, "found = call", *CLEANING), sample(2, "log(found)")]
    assert causes(today, [sample(9, *CLEANING)], after) == ["logged in app.py changed at line 12: log(found)"]


def test_a_constant_answers_for_the_lines_that_read_it():
    found = causes(APP.replace("SIZE = 10", "SIZE = 99"), [sample(1, *PADDING)], [sample(8, *PADDING)])
    assert found == ["app.py changed at line 1: SIZE = 99"]


def test_a_shortcut_that_was_removed_answers_for_the_rest_of_its_function():
    today = APP.replace("    if x in CACHE:\n        return CACHE[x]\n", "")
    found = causes(today, [sample(0.1, "return CACHE")], [sample(5, *CLEANING)])
    assert found == ["answer in app.py lost its line 6: if x in CACHE:"]


def test_a_statement_without_a_call_answers_for_the_next_line_that_has_one_and_for_no_more():
    today = APP.replace("    y = clean", "    table = [0] * 10**7\n    y = clean")
    before = [sample(1, *CLEANING), sample(1, *PADDING)]
    assert causes(today, before, [sample(9, *CLEANING), sample(1, *PADDING)]) == [
        "prepare in app.py changed at line 3: table = [0] * 10**7"
    ]
    assert causes(today, before, [sample(1, *CLEANING), sample(9, *PADDING)]) == []
    assert causes(today, before, [*before, sample(9, *CLEANING, ("import", "scipy"))]) == []


def test_a_last_statement_without_a_call_answers_for_the_line_that_calls_its_function():
    today = APP.replace("return pad(y, SIZE)", "return y * SIZE")
    assert causes(today, [], [sample(9, "z = prepare")]) == ["prepare in app.py changed at line 4: return y * SIZE"]


def test_a_first_run_is_explained_by_start_up_also_where_it_was_judged_as_the_call():
    assert resource_of("first_run") is Resource.STARTUP
    measured = Check("infer", "regressed", "", value=200, against=100)
    assert was_first_run(measured, profiled_call_ms=0.01) and not was_first_run(measured, profiled_call_ms=150)


def test_work_that_only_moved_to_a_new_function_is_no_cause():
    today = APP.replace("y = clean(x)", "y = tidy(x)").replace("run(z)", "run(z * 9)")
    today += "def tidy(text):\n    return clean(text)\n"
    before = [sample(10, *CLEANING), sample(1, "model.run")]
    after = [sample(10.2, "z = prepare", "y = tidy", "clean(text)"), sample(3, "model.run")]
    assert causes(today, before, after) == ["answer in app.py changed at line 9: return model.run(z * 9)"]


def test_a_model_s_option_is_named_only_if_that_model_grew_and_then_before_the_line_that_runs_it():
    facts = {"models": {"m.onnx": ModelChange([d.OtherSetup(["enable_profiling default to True"])])}}
    today = APP.replace("run(z)", "run(z)[:]")
    before = [sample(2, *RUNNING, count=1), sample(1, *CLEANING)]
    assert causes(today, before, [sample(4, *RUNNING, count=1), sample(1, *CLEANING)], **facts) == [
        "m.onnx: the setup changed: enable_profiling default to True"
    ]
    assert causes(today, before, [sample(2, *RUNNING, count=1), sample(3, *CLEANING)], **facts) == []
    slower = [sample(4, *RUNNING, count=1), sample(1, *CLEANING)]
    assert causes(APP, before, slower, processes={"worker": (1, 3)}, **facts) == []
    assert causes(today, before, [sample(4, *RUNNING, count=2), sample(1, *CLEANING)], **facts) == [
        "the runs of m.onnx in a call went from 1 to 2"
    ]


@pytest.mark.parametrize("resource", [Resource.MEMORY, Resource.STARTUP])
def test_the_shapes_that_are_fed_are_named_when_only_memory_or_start_up_grew(resource):
    models = {"m.onnx": ModelChange([d.OtherFeed("ids", ["8x300"], ["64x300"])])}
    found = causes(APP, [sample(5, *RUNNING, count=8)], [sample(40, *RUNNING, count=1)], resource, models=models)
    assert found == ["m.onnx is fed ids of 64x300, and was fed 8x300"]


@pytest.mark.parametrize(
    ("count", "cause"),
    [(4, "it runs 4 processes of server at once, and ran 1"), (1, "the process server holds more memory")],
)
def test_the_process_that_grew_is_named(count, cause):
    before, after = ([sample(mb, ("process", "server")), sample(9, ("process", "other"))] for mb in (50, 200))
    assert causes(APP, before, after, Resource.MEMORY, processes={"server": (1, count), "other": (1, 2)}) == [cause]


def test_a_dependency_is_named_only_if_no_file_changed_as_well():
    sides = [sample(1, *CLEANING)], [sample(3, *CLEANING)]
    assert causes(APP, *sides, setup=["six 1 to 2"]) == ["the setup changed: six 1 to 2"]
    assert causes(APP, *sides, setup=["six 1 to 2"], files=["config.yaml"]) == []


@pytest.mark.parametrize(("seen_ms", "rows"), [(5, {"function": 10}), (1, {"function": 1, "unseen": 9})])
def test_an_untouched_function_gets_no_part_of_a_slowdown(seen_ms, rows):
    before, after = [sample(10, "model.run")], [sample(10.3, "model.run"), sample(seen_ms, *CLEANING)]
    measured = Check("infer", "regressed", "", value=20, against=10)
    moved = moved_rows(by_row(*profiles(APP, before, APP, after)), measured, Resource.CALL)
    assert Row("function", "app.py", "answer") not in [change.row for change in moved]
    assert {change.row.kind: change.added_ms for change in moved} == pytest.approx(rows)


def test_a_cost_that_varies_or_was_met_once_has_not_moved_but_a_rare_one_has():
    assert not CostByRound([10, 14, 9, 11], [15, 10, 13, 11]).has_moved
    assert not CostByRound([1] * 8, [1, 1, 400, 1, 1, 1, 1, 1]).has_moved
    assert CostByRound([], [0, 0, 40, 0, 0, 0, 40, 0]).has_moved


def test_the_files_that_the_rows_point_to_lead_a_long_list():
    files = [f"pkg/module{index:02}.py" for index in range(16)]
    (line,) = what_changed(pointed_to_first(files, ["pkg/module15.py", "module09.py", "elsewhere.py"]), [])
    assert line.startswith("changed: pkg/module15.py, pkg/module09.py, pkg/module00.py") and line.endswith("11 more")


def changed_lines(before, after):
    changes = ChangedLines({"a.py": SourceFile("a.py", after)}, {"a.py": SourceFile("a.py", before)})
    return [line for line in range(1, after.count("\n") + 2) if changes.direct.get(Site("line", "a.py", line))]


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ("x = f(1)", "# why\nx  =  f(\n  1,\n)", []),
        ("def f(x):\n  return g(x)", "def f(x: int) -> int:\n  return g(x)", []),
        ("@cache\ndef f(x):\n  return g(x)", "def f(x):\n  return g(x)", [1, 2]),
        ("a()\nfor _ in b:\n  c()", "for _ in b:\n  a()\n  c()", [2]),
        ("for _ in range(2):\n  c()", "for _ in range(9):\n  c()", [1, 2]),
        ("from fast import f", "from slow import f", [1]),
        ("def f():\n  import a\n  a.g()", "import a\ndef f():\n  a.g()", [1]),
        ("x = 1", "x = (", []),
    ],
)
def test_only_code_that_runs_otherwise_has_changed(before, after, lines):
    assert changed_lines(before, after) == lines


LINES = ["x = 1", "x[0] = y.z", "if x: return", "def f(a=1): pass", "import a.b", "try: f()\nexcept E: pass", "@", "\0"]
programs = st.lists(st.sampled_from([*LINES, "match x:\n case 1: g()", "class C: y: int = 2"]), max_size=6).map(
    "\n".join
)


@quick
@given(programs, programs)
def test_any_two_texts_can_be_compared_and_none_differs_from_itself(before, after):
    assert changed_lines(after, after) == []
    assert len(changed_lines(before, after)) <= len(after.splitlines())


@quick
@given(st.lists(st.integers(1, 100), max_size=6), st.integers(1, 400))
def test_freed_memory_is_taken_from_the_holders_exactly_once(sizes, freed):
    holders = dict(enumerate(sizes))
    release(holders, freed)
    assert sum(holders.values()) == max(0, sum(sizes) - freed) and all(size > 0 for size in holders.values())


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["/usr/bin/node", "--no-warnings", "dist/classify.js", "cat.png"], "node classify.js"),
        (["python", "-m", "uvicorn", "--port", "40123"], "python -m uvicorn"),
        (["python", "-c", "from multiprocessing.spawn import spawn_main; spawn_main(7)"], "multiprocessing worker"),
        (["./server", "--port", "40123"], "server"),
        (["the", "worker"], "python (forked)"),
    ],
)
def test_a_process_has_the_same_name_at_each_start(words, name):
    assert name_of(words, ["the", "worker"]) == name


@pytest.mark.slow
def test_if_time_and_memory_both_grew_each_profile_is_read_against_its_own_side_s_files(project):
    project.write("app.py", "def service():\n    return lambda: sum(range(1000))\n")
    project.tests("import app\ndef test_service(ortperf): ortperf.pipeline(app.service)")
    project.commit()
    project.write("app.py", "def service():\n    return lambda: sum(range(300_000))\nheld = b'x' * 2**26\n")
    run = project.gate("--ortperf-base=main", "--ortperf-profile=out")
    assert (
        run.result["explanation"][0] == "cause: service in app.py changed at line 2: return lambda: sum(range(300_000))"
    )
    assert any(line.startswith("memory") for line in run.result["explanation"])


def gate_a_change_of_waiting(project, app, old, new):
    """The result, and its check of the call's time."""
    project.write("app.py", app)
    project.tests("import app\n@pytest.mark.ortperf\ndef test_it():\n    app.serve()\n    app.wait()")
    project.commit()
    project.replace("app.py", old, new)
    result = project.gate("--ortperf-base=main").result
    (check,) = (check for check in result["checks"] if check["metric"] == "infer")
    return result, check


OWN_SESSION = """
import time, numpy as np, onnxruntime as ort
def serve():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    ort.InferenceSession("model.onnx", options).run(None, {"v0": np.ones((2048, 256), "f")})
def wait():
    pass
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the scheduler's statistics")
def test_a_new_sleep_is_told_from_load_beside_a_session_that_ends_within_the_call(project):
    project.save(models.dense(10, rows=2048))
    result, check = gate_a_change_of_waiting(project, OWN_SESSION, "    pass", "    time.sleep(0.25)")
    assert check["verdict"] == "regressed" and "wall time," not in check["message"]
    assert result["explanation"][0] == "cause: wait in app.py changed at line 8: time.sleep(0.25)"


POOL = """\
import hashlib, time
from concurrent.futures import ThreadPoolExecutor
POOL = ThreadPoolExecutor(32)
DATA = bytes(2**21)
def serve():
    list(POOL.map(hashlib.sha512, [DATA] * 32))
def wait():
    time.sleep(0.3)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the states of threads")
def test_a_sleep_counts_and_gets_its_line_beside_more_threads_than_there_are_cpus(project):
    result, check = gate_a_change_of_waiting(project, POOL, "0.3", "1")
    assert check["verdict"] == "regressed" and check["against"] > 200
    assert result["explanation"][0] == "cause: wait in app.py changed at line 8: time.sleep(1)"
