"""The comparator of answers: nested values, parts that are destroyed, and answers that are random."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import verdicts

from pytest_ortperf.judge import accuracy, agreement, comparator
from pytest_ortperf.report.wording import say
from pytest_ortperf.settings import Settings
from pytest_ortperf.worker.code.answers import plain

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
    settings = Settings(**limits)
    checks = [agreement.limit_check(found, name, settings, "it") for name in agreement.limits_on_answers(settings)]
    return [check.verdict for check in checks if check]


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
        (
            [{"x": 900.0, "p": 0.9}] * 9,
            [{"x": 900.0, "p": 0.0}] * 9,
            "'y' has become 0 in 9 of 18 values, which were up to 0.9 in size",
            False,
        ),
    ],
)
def test_nested_answers(old, new, said, resized):
    found = compared(old, new)
    assert (agreement.in_brief(found), found["y"].resized) == (said, resized)


def test_labels_with_scores_are_a_table_as_a_worker_sends_them():
    old, new = [("cat", 0.9), ("dog", 0.1)], [("cat", 0.1), ("dog", 0.9)]
    found = compared(plain(old), plain(new))
    assert found == compared(old, new) and found["y"].cosine < 0.5


def test_validate_names_the_wrong_value_wherever_it_is():
    old = {"hits": [{"id": 1, "p": 0.5}, {"id": 2, "p": 0.25}], "log": "x" * 50 + "good"}
    new = {"hits": [{"id": 1, "p": 0.5}, {"id": 2, "p": 0.5}], "log": "x" * 50 + "evil"}
    message = say(agreement.validation_check(compared(old, new, {}), "it"))
    assert "'y'['hits'][*]['p']: 1 of 2 values" in message and "[1] is 0.5, not 0.25" in message
    assert "'y'['log'] has 'evil' from position 50, not 'good'" in message


def detections(random):
    scores = random.uniform(0, 0.01, (1, 500, 8))
    scores[0, :6, 2] = 0.9
    return np.concatenate([random.uniform(100, 1200, (1, 500, 4)), scores], axis=2)


def softmax(logits, axis=-1):
    return np.exp(logits) / np.exp(logits).sum(axis, keepdims=True)


KINDS = {
    "detector": (detections, np.s_[:, :, 4:], "has become 0 in 3958 of 6000"),
    "transposed detector": (
        lambda random: detections(random).swapaxes(1, 2),
        np.s_[:, 4:],
        "has become 0 in 3958 of 6000",
    ),
    "one detection": (lambda random: np.array([[640.0, 300, 80, 90, 0.9]]), np.s_[:, 4], "is far off in 1 of 5"),
    "segmenter": (
        lambda random: softmax(random.normal(0, 2, (1, 21, 32, 32)), 1),
        np.s_[:, 7],
        "has become 0 in 1007 of 21504",
    ),
    "embedding": (lambda random: random.normal(0, 0.05, (32, 384)), np.s_[:, 100], "has become 0 in 32 of 12288"),
    "decoder": (lambda random: random.normal(-5, 3, (1, 16, 5000)), np.s_[:, :, 2], "has become 0 in 16 of 80000"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_part_that_is_destroyed_is_named_and_breaks_both_limits(kind, monkeypatch):
    make, part, said = KINDS[kind]
    random = np.random.default_rng(0)
    old = make(random)
    new = old * random.normal(1, 0.005, old.shape)
    new[part] = 0
    monkeypatch.setattr(comparator, "_VALUES_AT_ONCE", 1000)
    found = compared(old, new)
    assert agreement.in_brief(found) == f"'y' {said} values, which were up to {np.abs(old[part]).max():.2g} in size"
    assert found["y"].cosine == 0
    assert limit_verdicts(found, min_cosine=0.9, min_top1=0.9) == ["over-limit"] * 2


@pytest.mark.parametrize("shape", [(1, 2), (1, 384), (4, 384), (64, 384), (1, 8, 3000), (1, 3, 16, 16)])
@pytest.mark.parametrize("noise", [0.001, 0.03, 0.15])
def test_noise_that_is_spread_evenly_names_no_part(shape, noise):
    for seed, head in itertools.product(range(5), [lambda logits: logits, softmax]):
        random = np.random.default_rng(seed)
        logits = random.normal(0, 2, shape)
        assert compared(head(logits), head(logits + random.normal(0, noise, shape)))["y"].part == ""


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def in_8_bits(values):
    """As static quantisation leaves an output: with one scale for all of it."""
    step = (max(values.max(), 0) - min(values.min(), 0)) / 255
    return np.round(values / step) * step


def layouts(random, old, new):
    """Two flat arrays in other shapes and orders, and cut into several inputs."""
    for order in (np.arange(old.size), random.permutation(old.size)):
        for shape in [(-1,), (1, -1), (-1, 1), (-1, 12), (12, -1), (2, 5, -1, 3)]:
            pair = [side[order].reshape(shape) for side in (old, new)]
            yield [pair]
            yield [[side.T for side in pair]]
        yield list(zip(np.array_split(old[order], 7), np.array_split(new[order], 7)))


def parts_in_all_layouts(random, old, new):
    """What is named in each layout, and whether the tuner then refuses the model."""
    seen = set()
    for pairs in layouts(random, old, new):
        found = comparator.compare(({"y": before}, {"y": after}) for before, after in pairs)
        is_refused = accuracy.missed_limit(found, None, True, Settings()) is not None
        seen.add((found["y"].part, is_refused))
    return seen


SMALL_VALUES = {
    "scores": lambda random, count: sigmoid(random.normal(0, 2, count)),
    "few detections": lambda random, count: sigmoid(random.normal(-6, 2, count)),
    "no detection": lambda random, count: random.uniform(0, 0.005, count),
    "mask": lambda random, count: random.normal(0, 1, count),
    "faint mask": lambda random, count: random.normal(0, 0.002, count),
}


@pytest.mark.parametrize("kind", SMALL_VALUES)
@pytest.mark.parametrize(("count", "least_coordinate"), [(12, 100), (300, 0), (5700, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_small_values_that_quantising_erases_are_refused_in_any_layout(kind, count, least_coordinate, seed):
    random = np.random.default_rng(seed)
    old = np.concatenate([SMALL_VALUES[kind](random, count), random.uniform(least_coordinate, 1280, 6000 - count)])
    ((part, is_refused),) = parts_in_all_layouts(random, old, in_8_bits(old))
    assert part and is_refused


@pytest.mark.parametrize("size", [0.002, 0.1, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_mask_that_is_right_by_chance_is_refused_in_any_layout(size, seed):
    random = np.random.default_rng(seed)
    coordinates = random.uniform(0, 1280, 4800)
    old, new = (np.concatenate([random.normal(0, size, 1200), coordinates]) for _ in range(2))
    ((part, is_refused),) = parts_in_all_layouts(random, old, new)
    assert "is far off" in part and is_refused


@pytest.mark.parametrize("coordinates", [0, 400])
def test_probabilities_that_have_all_become_a_half_are_named(coordinates):
    random = np.random.default_rng(0)
    old = np.concatenate([random.normal(0.5, 0.02, 200), random.uniform(50, 640, coordinates)])
    assert "has become 0.5" in compared(old, np.where(old < 1, 0.5, old))["y"].part


HEALTHY_HEADS = {
    "logits": lambda values: 30 * values,
    "relu": lambda values: np.maximum(5 * values, 0),
    "silu": lambda values: 3 * values * sigmoid(3 * values),
    "softplus": lambda values: np.logaddexp(0, 6 * values - 3),
    "softmax": lambda values: softmax(5 * values.reshape(-1, 100)).ravel(),
    "log-softmax": lambda values: np.log(softmax(8 * values.reshape(-1, 10))).ravel(),
    "mask": lambda values: sigmoid(30 * values - 30),
    "thresholded": lambda values: sigmoid(values) * (values > 1),
    "dead channels": lambda values: values * np.tile([1e-30, 1, 1, 1], 1500),
}


@pytest.mark.parametrize("head", HEALTHY_HEADS)
@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_quantised_output_has_no_lost_part_in_any_layout(head, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=6000)
    old = HEALTHY_HEADS[head](values)
    new = in_8_bits(HEALTHY_HEADS[head](values + random.normal(0, 0.03, values.size)))
    assert {part for part, _ in parts_in_all_layouts(random, old, new)} == {""}


@pytest.mark.parametrize("seed", range(3))
def test_a_detector_whose_scores_have_a_scale_of_their_own_has_no_lost_part(seed):
    random = np.random.default_rng(seed)
    logits, coordinates = random.normal(-7, 2.5, 4800), random.uniform(0, 640, 1200)
    old = np.concatenate([sigmoid(logits), coordinates])
    scores = np.round(255 * sigmoid(logits + random.normal(0, 0.1, logits.size))) / 255
    new = np.concatenate([scores, in_8_bits(coordinates)])
    assert {part for part, _ in parts_in_all_layouts(random, old, new)} == {""}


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
