"""The user's own score: in the gate, the baseline, the history, `compare` and the reports."""

import csv
import itertools
import json
import sys

import models
import numpy as np
import onnx
import pytest
import scripted
from cli.test_cli import QUICK
from project import git, measure, verdicts

from pytest_ortperf.baseline.history import read_history
from pytest_ortperf.cli import main
from pytest_ortperf.report import history, table
from pytest_ortperf.subjects.code.job import CodeJob


def first_value(outputs):
    return outputs[0]["y"][0, 0]


def scoring(world, value):
    world.outputs = lambda spec: np.array([[value, 2.0]])


def commit(world):
    for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "step"]):
        git(world.folder, *words)


@pytest.mark.parametrize(
    ("score", "given", "verdict"),
    [(0.92, {}, "regressed"), (0.94, {}, "pass"), (0.98, {}, "improved"), (0.92, {"max_score_drop": 0.05}, "pass")],
)
def test_a_retrained_model_is_held_to_the_recorded_score_on_any_machine_and_without_the_old_one(
    world, score, given, verdict
):
    scoring(world, 0.95)
    world.record(score=first_value)
    world.save(20, seed=1)
    world.name = "another"
    scoring(world, score)
    result = world.gate(score=first_value, **given)
    assert (result.verdict, result.score, result.reference) == (verdict, score, "twin")
    assert (verdicts(result)["infer"], verdicts(result)["score"]) == ("pass", verdict)


def test_an_entry_without_a_score_is_stale_and_an_update_keeps_a_score_that_still_passes(world):
    scoring(world, 0.95)
    world.record()
    assert world.gate(score=first_value).verdict == "stale"
    world.update(score=first_value)
    scoring(world, 0.9499)
    assert world.outcome(request={"update": True}, score=first_value).update is None
    scoring(world, 0.9)
    result = world.update(score=first_value)
    assert (result.verdict, world.entry.score) == ("pass", 0.9) and "0.05 less than" in result.notes[-1]


def test_without_a_baseline_the_merge_base_is_scored(world):
    world.save(20)
    commit(world)
    world.save(20, seed=1)
    world.outputs = lambda spec: np.array([[0.8 if spec.path == str(world.folder / "model.onnx") else 0.9, 2]])
    result = world.gate(score=first_value, request={"base": "main"})
    assert (verdicts(result)["score"], result.checks[-1].against) == ("regressed", 0.9)
    assert table.comparison([result], ["it"])[1:] == [["it", "regressed", "0.9", "0.8", "score", ""]]


def test_a_score_that_falls_by_chance_is_no_regression(world):
    world.record(score=lambda outputs: 0.95)
    scores = itertools.cycle([0.9, 0.96])
    result = world.gate(score=lambda outputs: next(scores))
    assert result.verdict == "inconclusive" and "(0.9, then 0.96)" in result.unchecked[0]


def test_a_user_s_code_is_scored_on_what_it_returns(world, monkeypatch):
    monkeypatch.setattr(CodeJob, "answer_count", lambda job: 1)
    monkeypatch.setattr(scripted.CodeWorker, "Outputs", lambda *_: {"answer": ["cat", "dog"]}, raising=False)
    assert world.gate(model=None, score=lambda answer: answer.count("cat") / 2).score == 0.5


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda outputs: outputs["y"], "It gets a list, with a dict of outputs"),
        (lambda outputs: float("nan"), "one finite number"),
        (lambda outputs: None, "returned None"),
        (lambda outputs: "0.9", "one finite number"),
        (lambda outputs: outputs[0]["y"], "one finite number"),
    ],
)
def test_a_function_that_gives_no_score_is_an_error(world, function, cause):
    world.save(20)
    assert cause in world.gate(score=function).error


def test_the_history_shows_the_score_in_every_format(world):
    for seed, score in enumerate([0.95, 0.945, 0.94]):
        scoring(world, score)
        world.save(20, seed=seed)
        world.update(score=first_value)
        commit(world)
    found = read_history(world.baseline)
    for text in ("\n".join(history.summary(found, 200)), history.as_markdown(found), history.as_html(found)):
        assert "score 0.95 to 0.94" in text and "0.945 to 0.94" in text
    (entry,) = json.loads(history.as_json(found))["entries"]
    assert [entry["first_score"], *(step["score"] for step in entry["steps"])] == [0.95, 0.945, 0.94]
    assert list(csv.DictReader(history.as_csv(found).splitlines()))[-1]["score"] == "0.94"


def test_the_function_gets_every_set_of_inputs_in_order():
    inputs = [{"x": [[number, 0, 0, 0]]} for number in (3, 1, 2)]
    result = measure(
        models.tiny(), inputs=inputs, score=lambda got: sum(10**at * o["y"][0, 0] for at, o in enumerate(got))
    )
    assert result.score == 213


def test_compare_takes_a_module_s_function_and_every_report_shows_the_score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("COLUMNS", "200")
    (tmp_path / "my_scores.py").write_text("def total(outputs): return outputs[0]['y'].sum() / 16")
    np.savez("x.npz", x=np.array([[1, 2, 3, -4]], "f"))
    for op in ("Abs", "Relu", "Neg"):
        onnx.save(models.tiny(op), f"{op}.onnx")
    reports = [f"-o=r.{suffix}" for suffix in ("json", "md", "html", "csv")]
    words = ["compare", "Abs.onnx", "Relu.onnx", "Neg.onnx", "--inputs=x.npz", *QUICK]
    assert main([*words, "--score", "my_scores:total", *reports]) == 1
    for text in (capsys.readouterr().out, (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()):
        assert "score 0.625 to 0.375" in text and "0.25 less than Abs" in text
    scores = {
        each["name"]: each["metrics"]["score"] for each in json.loads((tmp_path / "r.json").read_text())["results"]
    }
    assert scores == {"Relu": 0.375, "Neg": -0.125}
    assert {row["score_before"] for row in csv.DictReader((tmp_path / "r.csv").read_text().splitlines())} == {"0.625"}
    assert main([*words, "--score", "my_scores:missing"]) == 2 and "no attribute 'missing'" in capsys.readouterr().err


@pytest.mark.slow
def test_a_call_is_scored_on_its_value_under_xdist_and_junit_has_the_score(project):
    project.write("app.py", "def predict(): return ['cat', 'dog', 'cat', 'dog']")
    project.tests("""
        import app
        def accuracy(found): return sum(a == b for a, b in zip(found, ["cat", "dog"] * 2)) / 4
        @pytest.mark.ortperf(score=accuracy)
        def test_predict(ortperf): assert ortperf.call(app.predict).score is not None
    """)
    project.commit()
    assert project.update().result["metrics"]["score"] == 1
    project.commit()
    project.replace("app.py", "'dog']", "'cat']")
    run = project.gate("-pxdist", "-n1", "--junitxml=junit.xml")
    assert verdicts(run.result)["score"] == "regressed" and "0.25 less than its baseline" in run.text
    assert '.score" value="0.75"' in (project.path / "junit.xml").read_text()
