"""The agreement of two sides' outputs, its limits, and a model's size."""

import json

import models
import numpy as np
import onnx
import pytest
from cli.test_cli import QUICK
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from models import node, value
from project import git, measure, verdicts

from pytest_ortperf.cli import main
from pytest_ortperf.judge import agreement
from pytest_ortperf.judge.comparator import compare
from pytest_ortperf.settings import Settings

rows = arrays("f", (6, 4), elements=st.integers(-9, 9))


def tallied(*sides):
    return compare(({"y": before}, {"y": after}) for before, after in sides)["y"]


@given(rows, rows, st.integers(1, 5))
def test_agreement_is_the_same_however_the_rows_are_split_into_inputs(before, after, cut):
    whole = tallied((before, after))
    split = tallied((before[:cut], after[:cut]), (before[cut:], after[cut:]))
    assert (whole.max_error, whole.top1) == (split.max_error, split.top1)
    assert whole == split
    assert -1 <= whole.cosine <= 1 and whole.max_error == np.abs(before - after).max()
    assert whole.top1 == pytest.approx((before.argmax(1) == after.argmax(1)).mean(), abs=1e-6)
    assert agreement.is_same({"y": tallied((before, before))}) and tallied((before, before)).cosine == 1


@pytest.mark.parametrize(
    ("before", "after", "figures", "said"),
    [
        (np.array([[1.0, 0], [0, 1]]), np.array([[1.0, 0], [1, 0]]), (1, 0, 0.5), "cosine 0.0000, top-1 50.0%"),
        (np.array([[2.0]]), np.array([[2.5]]), (0.5, None, None), "off by up to 0.5"),
        (np.array([3, 7]), np.array([3, 8]), (1, None, None), "off by up to 1"),
        (np.array(["a"], object), np.array(["b"], object), (None, None, None), "'y' holds other text"),
        (np.ones((2, 3)), np.ones((4, 3)), (None, None, None), "'y' has the shape 4x3, and had 2x3"),
        (np.array([1.0, 2]), np.array([np.nan, 2]), (0, 1, 0), "'y' is not finite in other places"),
        (np.array([-np.inf, 2]), np.array([-np.inf, 2]), (0, 1, 1), "the same"),
        ([{"a": 0.1, "b": 0.9}], [{"b": 0.9, "a": 0.1}], (0, 1, 1), "the same"),
        (np.ones(2), None, (None, None, None), "'y' is missing"),
    ],
)
def test_each_kind_of_output_gets_the_figures_that_make_sense(before, after, figures, said):
    found = tallied((before, after))
    assert (found.max_error, found.cosine, found.top1) == figures and agreement.in_brief({"y": found}) == said


@pytest.mark.parametrize(
    ("after", "verdict"),
    [(np.array([1.0, 0.1]), "pass"), (np.array([1.0, 0.2]), "over-limit"), (np.ones(3), "over-limit")],
)
def test_a_limit_on_the_cosine(after, verdict):
    found = {"y": tallied((np.array([1.0, 0]), after))}
    check = agreement.limit_check(found, "min_cosine", Settings(min_cosine=0.99), "it")
    assert check.verdict == verdict


def test_a_limit_that_no_output_has_a_figure_for_is_unchecked(world):
    world.record()
    world.outputs = lambda spec: np.ones(1)
    result = world.gate(against="model.onnx", min_top1=1)
    assert result.verdict == "inconclusive" and "validate=" in result.unchecked[0]


def test_against_holds_the_outputs_of_every_input_to_the_limit():
    inputs = [{"x": [[1, 2, 3, 4]]}, {"x": [[-9, 2, 3, 4]]}]
    result = measure(models.tiny("Abs"), against=models.tiny("Relu"), inputs=inputs, min_top1=0.9)
    (found,) = result.agreement.values()
    assert (found.top1, found.max_error, verdicts(result)["min_top1"]) == (0.5, 9, "over-limit")
    assert "guessed" not in result.notes[0]


def test_outputs_of_other_shapes_are_named_as_other_work():
    twice = models.model([node("Concat", ["x", "x"], ["y"], axis=0)], [value("x", [1, 4])], ["y"])
    once = models.model([node("Relu", ["x"], ["y"])], [value("x", [1, 4])], ["y"])
    assert "different work, since their outputs have other shapes: 'y' 1x4 to 2x4" in measure(twice, once).notes[0]


def test_the_same_model_under_other_options_has_its_outputs_compared(world):
    world.record()
    assert world.gate().agreement == {}
    assert world.gate(options={"enable_mem_pattern": False}, min_cosine=1).agreement["y"].cosine == 1
    world.save(20, seed=1)
    result = world.gate(min_cosine=1)
    assert (result.verdict, result.agreement) == ("inconclusive", {})
    assert "min_cosine could not be judged" in result.unchecked[0] and "against=" in result.unchecked[0]


@pytest.mark.parametrize("asked", [{}, {"base": "main"}, {"update": True}])
def test_a_limit_on_outputs_is_held_against_the_old_model_from_git(world, asked):
    world.record()
    for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "first"]):
        git(world.folder, *words)
    world.save(20, seed=1)
    world.outputs = lambda spec: np.array([[1.0, 2.0 if spec.path == str(world.folder / "model.onnx") else -2.0]])
    outcome = world.outcome(min_cosine=0.9, request=asked)
    assert (outcome.result.verdict, outcome.update) == ("over-limit", None)


def test_a_file_that_grows_gets_a_note_and_can_be_limited(world):
    world.record()
    model = models.dense(20, 16, "n")
    model.doc_string = "x" * 2**20
    onnx.save(model, world.folder / "model.onnx")
    result = world.gate()
    assert result.verdict == "pass" and "to 1.0 MB" in result.notes[0] and 1 < result.size_mb < 1.1
    assert verdicts(world.gate(max_size_mb=1))["max_size_mb"] == "over-limit"


@pytest.fixture
def candidates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, ops in {"base": ["Abs", *["Erf"] * 4], "slow": ["Abs", *["Erf"] * 40], "fast": ["Neg"]}.items():
        onnx.save(models.unary(*ops), f"{name}.onnx")
    return tmp_path


def test_compare_ranks_its_candidates_in_every_format(candidates, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    reports = [f"-o=r.{suffix}" for suffix in ("json", "md", "html", "csv")]
    tried = "--option enable_cpu_mem_arena=0"
    assert main(["compare", "base.onnx", "slow.onnx", *QUICK, "fast.onnx", "--try", tried, *reports]) == 1
    results = json.loads((candidates / "r.json").read_text())["results"]
    assert [result["name"] for result in results] == ["fast", tried, "slow"]
    assert [[found["cosine"] > 0.999999 for found in r["agreement"].values()] for r in results[:2]] == [[False], [True]]
    for text in (capsys.readouterr().out, *((candidates / f"r.{suffix}").read_text() for suffix in ("md", "html"))):
        assert "against base" in text and "size in MB" in text and "cosine -0." in text
    assert "lower left is better" in (candidates / "r.html").read_text()


@pytest.mark.parametrize(
    ("flags", "code"), [(["--validate"], 1), (["--validate", "atol=9"], 0), (["--validate=rtol=0,atol=9"], 0)]
)
def test_validate_takes_its_tolerances_on_the_command_line(candidates, flags, code):
    assert main(["compare", *flags, "base.onnx", "fast.onnx", *QUICK]) == code


@pytest.mark.parametrize(
    ("words", "cause"), [([], "nothing to compare"), (["--try", "--dim n=3"], "It takes --threads")]
)
def test_compare_names_what_is_wrong_with_its_candidates(candidates, capsys, words, cause):
    assert main(["compare", "base.onnx", *words]) == 2 and cause in capsys.readouterr().err
