"""The statistics and the verdict logic, on fixed and seeded samples."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.growth import exponent as growth
from pytest_ortperf.judge import limits, paired, stats, stored, twins
from pytest_ortperf.judge.verdict import worst
from pytest_ortperf.measure.solo import percentile
from pytest_ortperf.metrics import METRICS, Metric, Metrics
from pytest_ortperf.samples import Clocks, Pair, Part, Ratio, Side, Timing
from pytest_ortperf.settings import Settings
from pytest_ortperf.worker.clocks import share_served

BOUND = math.log(1.05)
SERIAL, THREADED, DEVICE = Clocks(), Clocks(wall=True, parallel=True), Clocks(None, wall=True, any_load=True)
logs = st.lists(st.floats(-2, 2), min_size=1, max_size=20)


def run_to_the_end(draw, deadline=None):
    taken = [draw()]
    while (state := stats.decide(taken, BOUND, deadline)) in ("open", "suspect"):
        taken.append(draw())
    return state, len(taken)


@pytest.mark.parametrize("count", [2, 3, 6, 12, 18])
def test_the_interval_covers_the_truth_19_times_in_20(count):
    rng = random.Random(count)
    # Wide noise, so that the floor on the deviation, which only adds coverage, plays no part.
    found = [stats.interval([rng.gauss(0.1, 0.5) for _ in range(count)]) for _ in range(1500)]
    assert 0.93 < sum(low <= 0.1 <= high for _, low, high in found) / len(found) < 0.97


@pytest.mark.parametrize("change", [0, 0.025, 0.04, 0.05, 0.06, 0.075, 0.1])
@pytest.mark.parametrize(("deviation", "deadline"), [(0.02, None), (0.05, None), (0.03, 4)])
def test_the_interval_that_ended_the_pairs_still_holds_the_truth(change, deviation, deadline):
    rng, truth, runs = random.Random(5), math.log1p(change), 1500 if change == 0.05 else 300
    held = passed = 0
    for _ in range(runs):
        taken = [rng.gauss(truth, deviation)]
        while (state := stats.decide(taken, BOUND, deadline)) in ("open", "suspect"):
            taken.append(rng.gauss(truth, deviation))
        _, low, high = stats.shown(taken, BOUND, deadline)
        held, passed = held + (low <= truth <= high), passed + (state in ("pass", "improved"))
    assert held >= 0.93 * runs
    assert change < 0.05 or passed <= 0.05 * runs


@pytest.mark.parametrize("deviation", [0.005, 0.02, 0.04])
def test_heavy_tailed_noise_raises_under_one_false_alarm_in_1000(deviation):
    rng = random.Random(1)

    def noisy():  # Student's t with two degrees of freedom, which has no variance; and one pair in 20 is wild
        heavy = rng.gauss(0, deviation) / math.sqrt(rng.expovariate(1))
        return heavy + (rng.choice([-0.15, 0.15]) if rng.random() < 0.05 else 0)

    assert sum(run_to_the_end(noisy)[0] == "regressed" for _ in range(3000)) < 3


def test_the_evidence_stays_valid_however_often_it_is_looked_at():
    rng = random.Random(4)
    samples = [[rng.gauss(0, 0.1) for _ in range(40)] for _ in range(1000)]
    crossed = sum(any(stats.evidence_of_growth(logs[:count]) >= 20 for count in range(1, 41)) for logs in samples)
    assert 0 < crossed <= 1000 / 20


@pytest.mark.parametrize("deadline", [None, 1])
def test_ten_percent_is_caught_however_soon_time_runs_out(deadline):
    rng = random.Random(2)
    outcomes = [run_to_the_end(lambda: rng.gauss(math.log(1.1), 0.03), deadline)[0] for _ in range(300)]
    assert outcomes.count("regressed") >= 294


def test_the_deadline_excuses_no_clear_result_but_ends_an_idle_one():
    assert run_to_the_end(map(math.log, [2.0, 2.4, 2.2]).__next__, deadline=1) == ("regressed", 3)
    assert run_to_the_end(map(math.log, [0.9, 1.1] * 9).__next__, deadline=1) == ("inconclusive", 4)


@pytest.mark.parametrize(
    ("ratios", "outcome"),
    [
        ([1.0] * 3, ("pass", 3)),
        ([7.0] * 3, ("regressed", 3)),
        ([1.12] * 4, ("regressed", 4)),
        ([0.5] * 2, ("improved", 2)),
        ([1.12, 1.12, *[1.0] * 38], ("pass", 16)),
        ([0.9, 1.18] * 20, ("inconclusive", 40)),
    ],
)
def test_sampling_stops_as_soon_as_it_has_decided(ratios, outcome):
    assert run_to_the_end(map(math.log, ratios).__next__) == outcome


@given(logs, st.none() | st.integers(1, 20))
def test_a_regression_always_has_its_estimate_over_the_tolerance(values, deadline):
    estimate, low, high = stats.interval(values)
    assert low <= estimate <= high
    assert stats.decide(values, BOUND, deadline) != "regressed" or (estimate > BOUND and low > 0)


@given(st.lists(st.floats(0, 1e3), min_size=1), st.integers(1, 100))
def test_percentiles_are_nearest_rank(values, rank):
    found = percentile(sorted(values), rank)
    assert sum(v < found for v in values) * 100 < rank * len(values) <= sum(v <= found for v in values) * 100


def judge(clocks=SERIAL, cpu=1.0, wall=1.0, quiet=True, startup=(100, 100), ram=(100, 100), call_ms=1.0, mean=None):
    sides = [Side({"load": ms}, mb) for ms, mb in zip(startup, ram)]
    timing = Timing(Part(), Ratio(call_ms, cpu), Ratio(call_ms, wall), Ratio(call_ms, mean or cpu))
    pairs = [Pair(*sides, [timing], clocks, quiet)]
    while not paired.enough(pairs, None, Settings()):
        pairs.append(pairs[0])
    if paired.untimed(pairs):
        return "untimed"
    found = paired.checks(pairs, None, Settings(), "it", "twin")
    return {check.metric: check.verdict for check in found if check.verdict != "pass"}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"wall": 3}, {}),
        ({"cpu": 1.2, "call_ms": 0.003}, {}),
        ({"startup": (2, 6), "ram": (10, 13)}, {}),
        ({"startup": (100, 150), "ram": (100, 110)}, {"startup": "regressed", "ram": "regressed"}),
        ({"clocks": THREADED, "wall": 1.8}, {"infer": "regressed"}),
        ({"clocks": THREADED, "wall": 1.8, "quiet": False}, {}),
        ({"clocks": THREADED, "cpu": 1.2, "wall": 0.6}, {"infer": "improved"}),
        ({"mean": 1.2}, {"infer": "regressed"}),
        ({"clocks": Clocks("wall time"), "mean": 1.2}, {"infer": "regressed"}),
        ({"clocks": Clocks("wall time"), "mean": 1.2, "quiet": False}, {}),
        ({"clocks": Clocks("wall time"), "mean": 3, "quiet": False}, {"infer": "regressed"}),
        ({"clocks": Clocks(None, wall=True), "quiet": False}, "untimed"),
        ({"clocks": DEVICE, "cpu": 3, "mean": 1}, {}),
        ({"clocks": DEVICE, "wall": 1.2, "quiet": False}, {"infer": "regressed"}),
    ],
)
def test_floors_threads_and_devices(facts, expected):
    assert judge(**facts) == expected


def test_a_time_that_is_over_the_tolerance_is_named_beside_ram_that_failed_sooner():
    def pair(ratio):
        return Pair(Side({}, 100), Side({}, 130), [Timing(Part(), *[Ratio(1, ratio)] * 3)])

    ratios, pairs = itertools.cycle([1.04, 1.16]), []
    while not pairs or not paired.enough(pairs, None, Settings()):
        pairs.append(pair(next(ratios)))
    failed = {
        check.metric for check in paired.checks(pairs, None, Settings(), "it", "") if check.verdict == "regressed"
    }
    assert failed == {"infer", "ram"} and len(pairs) > 8


@pytest.mark.parametrize(
    ("ratios", "differs"),
    [([1.04] * 4, False), ([1.07] * 4, True), ([0.78] * 4, True), ([1.3, 1.1, 1.5], False), ([3, 5, 9], True)],
)
def test_a_twin_differs_only_if_that_is_shown_in_either_direction(ratios, differs):
    assert stats.differ(list(map(math.log, ratios)), BOUND) is differs


@given(*[st.tuples(st.floats(0.8, 1.2), st.floats(0.002, 0.5))] * 2)
def test_a_second_proof_narrows_the_margin_and_lands_between_the_two(first, second):
    ratio, margin = twins.combined({"infer": first}, {"infer": second})["infer"]
    assert margin <= min(first[1], second[1]) + 5e-4
    assert min(first[0], second[0]) - 5e-4 <= ratio <= max(first[0], second[0]) + 5e-4


@pytest.mark.parametrize(("now", "verdict"), [(1.9, "pass"), (2.1, "regressed"), (0.4, "improved")])
def test_stored_time_is_judged_coarsely(now, verdict):
    assert stored.time_checks(Metrics(cpu_ms=1), Metrics(cpu_ms=now), Settings(), "it")[0].verdict == verdict


@pytest.mark.parametrize(("figure", "verdict"), [(50.0, "pass"), (50.1, "over-limit"), (None, "error")])
def test_a_limit_holds_at_its_very_figure(figure, verdict):
    assert limits.limit_checks(Metrics(ram_mb=figure), Settings({"max_ram_mb": 50}), False, 0)[0].verdict == verdict


@pytest.mark.parametrize(("figure", "verdict"), [(50.0, "pass"), (49.9, "over-limit")])
def test_a_limit_on_a_metric_where_higher_is_better_is_a_floor(monkeypatch, figure, verdict):
    monkeypatch.setitem(METRICS, "p50_ms", Metric("a second", "a rate", "p50_ms", higher_is_better=True))
    (check,) = limits.limit_checks(Metrics(p50_ms=figure), Settings({"p50_ms": 50}), False, 0)
    assert (check.verdict, check.ratio > 1) == (verdict, verdict == "over-limit")


@pytest.mark.parametrize(
    ("readings", "leak"),
    [(range(12), 1), ([0, 64, 96, 96, 96, 96, 96, 128, 128, 128, 128, 128], 0), ([5, 9] * 5 + [5], 0)],
)
def test_only_sustained_growth_is_a_leak(readings, leak):
    assert limits.steady_step(list(readings)) == pytest.approx(leak)


@given(st.floats(0.8, 2.5), st.floats(0, 300))
def test_a_fixed_cost_does_not_hide_the_exponent(exponent, fixed):
    found = growth.fit({size: [fixed + 500 * (size / 20) ** exponent] * 2 for size in (1, 5, 10, 20)}, 1)
    assert found.estimate == pytest.approx(exponent, abs=0.02) and found.low <= exponent <= found.high


def test_the_exponent_interval_covers_the_truth_under_noise():
    rng = random.Random(3)
    sets = [
        {n: [(5 + n**1.5) * math.exp(rng.gauss(0, 0.1)) for _ in range(3)] for n in (2, 5, 10, 20)} for _ in range(60)
    ]
    assert sum(low <= 1.5 <= high for _, low, high in (growth.fit(samples, 1) for samples in sets)) >= 54


def test_one_slow_sample_of_the_largest_size_asks_for_more_and_is_outvoted():
    samples = {1: [18.0, 18.2, 18.1], 2: [33.0, 33.4, 33.1], 4: [66.0, 66.5], 8: [280.0]}
    assert not growth.settled(samples, 1, 1.5, None)
    assert not growth.settled(samples, 1, None, stats.Interval(1.1, 1.0, 1.2))
    samples |= {4: [66.0, 66.5, 120.0], 8: [280.0, 140.0, 141.0]}
    assert growth.settled(samples, 1, 1.5, None) and growth.fit(samples, 1).high < 1.5


@pytest.mark.parametrize(
    "found, verdict",
    [
        ((1.25, 1.1, 1.45), "pass"),
        ((1.25, 0.8, 2.0), "inconclusive"),
        ((1.38, 1.2, 1.55), "inconclusive"),
        ((1.4, 1.35, 1.45), "over-limit"),
        ((1.9, 1.2, 2.6), "over-limit"),
    ],
)
def test_an_exponent_near_the_limit_does_not_fail(found, verdict):
    assert growth.against_limit(stats.Interval(*found), 1.3, slack=0.25) == verdict


def test_a_flat_figure_does_not_grow():
    assert growth.fit({1: [10.0], 10: [10.2], 100: [10.9]}, 2).high < 0.1


@pytest.mark.parametrize(("third", "served"), [((0, 0), 1 / 3), ((3, 1500), 1 / 3), ((250, 1500), 1 / 4)])
def test_a_thread_that_only_yields_is_no_parallel_work(third, served):
    assert share_served([(500, 1000), (250, 500), third]) == pytest.approx(served, abs=0.005)


@pytest.mark.parametrize(("unqueued", "verdict"), [(1.0, "pass"), (1.3, "regressed")])
def test_threads_that_an_idle_machine_left_on_one_cpu_are_no_loss_of_parallelism(unqueued, verdict):
    timing = Timing(Part(), Ratio(12, 1), Ratio(6, 1.3), Ratio(12, 1), Ratio(6, unqueued))
    side = Side(startup={"load": 50})
    found = paired.checks([Pair(side, side, [timing], THREADED, True)] * 6, None, Settings(), "before", "")
    assert worst(check.verdict for check in found) == verdict
