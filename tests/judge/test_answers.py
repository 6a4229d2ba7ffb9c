"""The comparator of answers: nested values, parts that are destroyed, and answers that are random."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import verdicts

from pytest_ortperf.judge import agreement, comparator
from pytest_ortperf.settings import Settings

values = (
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=3) | st.binary(max_size=3)
)
answers = st.recursive(
    values,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)


def compared(old, new, tolerances=None):
    return comparator.compare([({"y": old}, {"y": new})], tolerances)


def limit_verdicts(found, **limits):
    return [check.verdict for check in agreement.judge_limits(found, Settings(**limits), "it").checks]


@given(answers, answers)
def test_any_answer_agrees_with_itself_and_can_be_held_against_any_other(one, other):
    found = compared(one, one, {})
    assert agreement.is_same(found) and not found["y"].faults and not found["y"].resized
    found = compared(one, other, {})
    assert agreement.in_brief(found) and (found["y"].faults or not found["y"].resized)


@pytest.mark.parametrize(
    ("old", "new", "said", "resized"),
    [
        ({"a": [1, 2], "b": None}, {"a": (1, 2), "b": None}, "the same", False),
        (np.array([1.0, 2]), [1.0, 2.0], "the same", False),
        ([[1.0, 2], [3.0, 4]], [[1.0, 2]], "'y' has the shape 1x2, and had 2x2", True),
        ([{"a": 1}, {"a": 2}], [{"a": 1}], "'y' has a length of 1, and had 2", True),
        ({"a": 1, "b": "x"}, {"a": 1}, "'y'['b'] is missing", True),
        ({"a": 1}, {"a": 1, "b": 2}, "'y'['b'] is new", True),
        ({"a": 1}, [1, 2], "'y' is a list of 2, and was a dict of 1", True),
        ("a cat", "a", "'y' has a length of 1, and had 5", True),
        (b"ab", b"cd", "'y' holds other text", False),
        ([("cat", 0.9), ("dog", 0.8)], [("cat", 0.9), ("cow", 0.8)], "cosine 1.0000, top-1 50.0%", False),
        (
            (np.ones((2, 2)), np.ones((9, 1))),
            (np.ones((2, 2)), np.zeros((9, 1))),
            "'y'[1] has become 0 throughout",
            False,
        ),
        ([{"x": 900.0, "p": 0.9}] * 9, [{"x": 900.0, "p": 0.0}] * 9, "'y'[:, 'p'] has become 0 throughout", False),
    ],
)
def test_nested_answers(old, new, said, resized):
    found = compared(old, new)
    assert (agreement.in_brief(found), found["y"].resized) == (said, resized)


def test_validate_names_the_wrong_value_wherever_it_is():
    old = {"hits": [{"id": 1, "p": 0.5}, {"id": 2, "p": 0.25}], "log": "x" * 50 + "good"}
    new = {"hits": [{"id": 1, "p": 0.5}, {"id": 2, "p": 0.5}], "log": "x" * 50 + "evil"}
    message = agreement.validation_check(compared(old, new, {}), "it").message
    assert "'y'['hits'][*]['p']: 1 of 2 values" in message and "[1] is 0.5, not 0.25" in message
    assert "'y'['log'] has 'evil' from position 50, not 'good'" in message


def detections(random):
    scores = random.uniform(0, 0.01, (1, 500, 8))
    scores[0, :6, 2] = 0.9
    return np.concatenate([random.uniform(100, 1200, (1, 500, 4)), scores], axis=2)


def softmax(logits, axis=-1):
    return np.exp(logits) / np.exp(logits).sum(axis, keepdims=True)


KINDS = {
    "detector": (detections, np.s_[:, :, 4:], "[:, :, 4:12]"),
    "transposed detector": (lambda random: detections(random).swapaxes(1, 2), np.s_[:, 4:], "[:, 4:12, :]"),
    "one detection": (lambda random: np.array([[640.0, 300, 80, 90, 0.9]]), np.s_[:, 4], "[:, 4]"),
    "segmenter": (lambda random: softmax(random.normal(0, 2, (1, 21, 32, 32)), 1), np.s_[:, 7], "[:, 7, :, :]"),
    "embedding": (lambda random: random.normal(0, 0.05, (32, 384)), np.s_[:, 100], "[:, 100]"),
    "decoder": (lambda random: random.normal(-5, 3, (1, 16, 5000)), np.s_[:, :, 2], "[:, :, 2]"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_part_that_is_destroyed_is_named_and_breaks_both_limits(kind, monkeypatch):
    make, part, index = KINDS[kind]
    random = np.random.default_rng(0)
    old = make(random)
    new = old * random.normal(1, 0.005, old.shape)
    new[part] = 0
    monkeypatch.setattr(comparator, "_VALUES_AT_ONCE", 1000)
    found = compared(old, new)
    assert agreement.in_brief(found) == f"'y'{index} " + ("is far off" if old.size < 9 else "has become 0 throughout")
    assert found["y"].cosine == 0
    assert limit_verdicts(found, min_cosine=0.9, min_top1=0.9) == ["over-limit"] * 2


@pytest.mark.parametrize("shape", [(1, 2), (1, 384), (4, 384), (64, 384), (1, 8, 3000), (1, 3, 16, 16)])
@pytest.mark.parametrize("noise", [0.001, 0.03, 0.15])
def test_noise_that_is_spread_evenly_names_no_part(shape, noise):
    for seed, head in itertools.product(range(5), [lambda logits: logits, softmax]):
        random = np.random.default_rng(seed)
        logits = random.normal(0, 2, shape)
        assert compared(head(logits), head(logits + random.normal(0, noise, shape)))["y"].part == ""


def test_one_output_of_several_that_has_no_rows_is_held_to_the_limits_too():
    old = {"boxes": np.ones((4, 4)), "scores": np.full((4, 1), 0.8), "classes": np.arange(4)}
    for name in ("scores", "classes"):
        found = comparator.compare([(old, old | {name: old[name] * 0})])
        assert name in agreement.in_brief(found)
        assert limit_verdicts(found, min_cosine=0.9, min_top1=0.9) == ["over-limit"] * 2


def test_a_mask_s_background_does_not_count_until_something_appears_in_it():
    old = np.array([[0.9, 0.1], [1e-6, 0]])
    assert compared(old, np.array([[0.9, 0.1], [0, 1e-5]]))["y"].cosine == 1
    assert compared(old, np.array([[0.9, 0.1], [0, 0.05]]))["y"].cosine == 0


def test_labels_are_held_to_min_top1():
    found = compared(["cat"] * 10, ["cat"] * 9 + ["dog"])
    assert limit_verdicts(found, min_top1=0.9) + limit_verdicts(found, min_top1=0.95) == ["pass", "over-limit"]


@pytest.mark.parametrize(("rows", "verdict"), [(2, "improved"), (1, "pass")])
def test_a_change_whose_answers_are_shorter_is_never_improved(world, rows, verdict):
    world.save(20, name="old.onnx")
    world.save(10)
    world.outputs = lambda spec: np.ones((2 if spec.path.endswith("old.onnx") else rows, 3))
    result = world.gate(against="old.onnx")
    assert (result.verdict, verdicts(result)["infer"]) == (verdict, verdict)


def test_answers_that_are_random_are_not_compared(world):
    world.save(20)
    random = np.random.default_rng(0)
    world.outputs = lambda spec: random.normal(size=(2, 3))
    result = world.gate(against="model.onnx")
    assert (result.verdict, result.agreement) == ("pass", {}) and "from one run to the next" in result.notes[0]
    result = world.gate(against="model.onnx", min_cosine=0.9)
    assert result.verdict == "inconclusive" and "Seed it" in result.unchecked[0]
