"""The statistics and the verdict logic, on fixed and seeded samples."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.growth import exponent as growth
from pytest_ortperf.judge import limits, paired, stats, stored, twins
from pytest_ortperf.measure.figures import percentile
from pytest_ortperf.measure.pairs import goes_on
from pytest_ortperf.metrics import METRICS, Metric, Metrics
from pytest_ortperf.samples import Clock, Pair, Part, Ratio, SideFigures, Timing
from pytest_ortperf.settings import Settings
from pytest_ortperf.worker.scheduling import share_served, spent_between, waiting_of

BOUND = math.log(1.05)
LUCK = 0.011


def take_pairs(draw, pairs_in_max_time=math.inf, error=0.0):
    """The decision, the number of pairs, and their estimate. `draw` gives the log ratio of the next pair."""
    ratios = []
    while True:
        ratios.append(Ratio(1, draw(), error))
        estimate = stats.combine(ratios, LUCK)
        if not goes_on(stats.need_to_decide(estimate, BOUND), len(ratios), len(ratios) / pairs_in_max_time):
            return stats.decide(estimate, BOUND), len(ratios), estimate


@pytest.mark.parametrize("turns", [5, 10, 40])
def test_the_error_of_a_pair_s_turns_is_their_real_scatter(turns):
    rng = random.Random(turns)
    found = [
        stats.ratio_of_turns([1] * turns, [math.exp(rng.gauss(0.1, 0.03)) for _ in range(turns)], 0.03)
        for _ in range(1500)
    ]
    assert 0.9 < sum(abs(ratio.log - 0.1) < 2 * ratio.error for ratio in found) / len(found) < 0.98


def test_what_is_expected_does_not_shrink_the_error_of_noisy_turns():
    after = [0.7, 0.8, 1.0, 1.2, 1.4]
    assert stats.ratio_of_turns([1] * 5, after, 0.025).error == stats.ratio_of_turns([1] * 5, after, 0.1).error > 0.15


def test_a_disturbed_turn_moves_nothing():
    assert stats.ratio_of_turns([1] * 5, [1.1, 1.1, 9, 1.1, 1.1], 0.02).log == pytest.approx(math.log(1.1))


@pytest.mark.parametrize("change", [0, 0.025, 0.04, 0.05, 0.06, 0.075, 0.1])
@pytest.mark.parametrize(("noise", "pairs_in_max_time"), [(0.005, math.inf), (0.02, math.inf), (0.02, 4)])
def test_the_interval_that_ended_the_pairs_still_holds_the_truth(change, noise, pairs_in_max_time):
    rng = random.Random(5)
    truth = math.log1p(change)
    runs = [take_pairs(lambda: rng.gauss(truth, math.hypot(LUCK, noise)), pairs_in_max_time, noise) for _ in range(400)]
    assert sum(estimate.low <= truth <= estimate.high for _, _, estimate in runs) >= 0.93 * len(runs)
    if change >= 0.05:
        assert sum(decision == "pass" for decision, _, _ in runs) <= 0.06 * len(runs)


@pytest.mark.parametrize("change", [0, 0.04, 0.05, 0.06, 0.1])
def test_the_interval_holds_the_truth_though_processes_have_more_luck_than_is_expected(change):
    rng = random.Random(6)
    truth = math.log1p(change)
    runs = [take_pairs(lambda: rng.gauss(truth, math.hypot(0.016, 0.012)), error=0.012) for _ in range(400)]
    assert sum(estimate.low <= truth <= estimate.high for _, _, estimate in runs) >= 0.93 * len(runs)


@pytest.mark.parametrize("deviation", [0.005, 0.02, 0.04])
def test_heavy_tailed_noise_raises_under_one_false_alarm_in_1000(deviation):
    rng = random.Random(1)

    def noisy():
        """Student's t with two degrees of freedom, which has no variance. And one pair in 20 is wild."""
        heavy = rng.gauss(0, deviation) / math.sqrt(rng.expovariate(1))
        return heavy + (rng.choice([-0.15, 0.15]) if rng.random() < 0.05 else 0)

    assert sum(take_pairs(noisy, pairs_in_max_time=4)[0] == "regressed" for _ in range(20_000)) < 20


@pytest.mark.parametrize("pairs_in_max_time", [math.inf, 1])
def test_ten_percent_is_caught_however_soon_time_runs_out(pairs_in_max_time):
    rng = random.Random(2)
    decisions = [take_pairs(lambda: rng.gauss(math.log(1.1), 0.03), pairs_in_max_time, 0.028)[0] for _ in range(300)]
    assert decisions.count("regressed") >= 294


def test_the_deadline_ends_no_open_verdict_before_ten_pairs():
    assert take_pairs(map(math.log, [2.0, 2.4, 2.2]).__next__, 1)[:2] == ("regressed", 3)
    assert take_pairs(map(math.log, [1.1, 0.9] * 9).__next__, 1)[:2] == ("inconclusive", 10)
    assert take_pairs(map(math.log, [1.03, 0.96] * 9).__next__, 1, error=0.02)[:2] == ("pass", 4)


@pytest.mark.parametrize(
    ("ratios", "outcome"),
    [
        ([1.0], ("pass", 1)),
        ([1.03, 1.0], ("pass", 2)),
        ([7.0] * 3, ("regressed", 3)),
        ([1.12] * 3, ("regressed", 3)),
        ([0.5] * 2, ("improved", 2)),
        ([1.12, 1.12, *[1.0] * 38], ("pass", 17)),
        ([1.18, 0.9] * 20, ("inconclusive", 40)),
    ],
)
def test_sampling_stops_as_soon_as_it_has_decided(ratios, outcome):
    assert take_pairs(map(math.log, ratios).__next__)[:2] == outcome


@given(st.lists(st.floats(-2, 2), min_size=1, max_size=20), st.floats(0, 0.3))
def test_a_regression_is_always_surely_slower_and_a_pass_surely_within_the_tolerance(logs, reference_margin):
    estimate = stats.combine([Ratio(1, log) for log in logs], LUCK, reference_margin=reference_margin)
    decision = stats.decide(estimate, BOUND)
    assert decision != "regressed" or (estimate.log > BOUND and estimate.low > 0 and len(logs) >= 3)
    assert (decision in ("pass", "improved")) == (estimate.high < BOUND)


@given(st.lists(st.floats(0, 1e3), min_size=1), st.integers(1, 100))
def test_percentiles_are_nearest_rank(values, rank):
    found = percentile(sorted(values), rank)
    assert sum(v < found for v in values) * 100 < rank * len(values) <= sum(v <= found for v in values) * 100


def pair_of(typical=1.0, mean=None, wall=None, unqueued=None, call_ms=1.0, startup=(100, 100), ram=(100, 100), **rest):
    sides = [SideFigures({"load": ms}, mb) for ms, mb in zip(startup, ram)]
    ratios = [ratio and Ratio(call_ms, math.log(ratio)) for ratio in (typical, mean or typical, wall, unqueued)]
    return Pair(*sides, [Timing(Part(), *ratios)], luck=LUCK, **rest)


def judge(supply):
    """The decisions other than a pass, and how many pairs were taken from `supply`."""
    pairs = [next(supply)]
    while goes_on(paired.need_for_a_verdict(paired.findings(pairs, Settings())), len(pairs), 0):
        pairs.append(next(supply))
    found = paired.findings(pairs, Settings())
    return {each.series.quantity.name: each.decision for each in found if each.decision != "pass"}, len(pairs)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"typical": 1.2, "call_ms": 0.003}, {}),
        ({"startup": (2, 6), "ram": (10, 13)}, {}),
        ({"startup": (100, 150), "ram": (100, 110)}, {"startup": "regressed", "ram": "regressed"}),
        ({"ram": (5.3, 2.2)}, {}),
        ({"wall": 1.8}, {"infer": "regressed"}),
        ({"wall": 1.8, "unqueued": 1, "quiet": False}, {}),
        ({"wall": 1.2, "quiet": False}, {}),
        ({"wall": 1.3, "unqueued": 1}, {}),  # An idle machine left the threads on one CPU.
        ({"wall": 1.3, "unqueued": 1.3}, {"infer": "regressed"}),
        ({"typical": 1.2, "wall": 0.6}, {"infer": "improved"}),
        ({"typical": 1.5, "wall": 1, "same_threads": False}, {}),
        ({"mean": 1.2}, {"infer": "regressed"}),
        ({"clock": Clock.WALL, "mean": 1.2}, {"infer": "regressed"}),
        ({"clock": Clock.WALL, "mean": 1.2, "quiet": False}, {}),
        ({"clock": Clock.WALL, "mean": 3, "quiet": False}, {"infer": "regressed"}),
        ({"clock": Clock.WALL, "on_device": True, "typical": 1.2, "quiet": False}, {"infer": "regressed"}),
    ],
)
def test_floors_threads_and_devices(facts, expected):
    assert judge(itertools.repeat(pair_of(**facts)))[0] == expected


@pytest.mark.parametrize(("unlucky", "expected"), [(3, {}), (5, {}), (6, {"infer": "regressed"})])
def test_on_a_busy_machine_a_loss_of_parallelism_must_show_in_six_pairs(unlucky, expected):
    ratios = itertools.chain([1.23] * unlucky, itertools.cycle([1, 0.8, 1, 1.2]))
    assert judge(pair_of(wall=1, unqueued=ratio, quiet=False) for ratio in ratios)[0] == expected


def test_two_lucky_pairs_of_wall_time_excuse_no_cpu_time():
    walls = itertools.chain([0.73, 0.73], itertools.repeat(1.2))
    assert judge(pair_of(1.2, wall=wall) for wall in walls)[0] == {"infer": "regressed"}


@pytest.mark.parametrize(
    ("shared", "alone", "expected"),
    [
        ({"ram": (200, 209)}, {}, ({}, 1)),
        ({"startup": (28, 37)}, {}, ({}, 1)),
        ({"ram": (200, 230)}, {}, ({}, 2)),
        ({"ram": (200, 230)}, {"ram": (200, 230)}, ({"ram": "regressed"}, 4)),
        ({"ram": (-26, -6)}, {"ram": (200, 220)}, ({"ram": "regressed"}, 4)),
        ({"may_hide_memory": True}, {"ram": (200, 230)}, ({"ram": "regressed"}, 4)),
    ],
)
def test_a_pair_with_a_past_only_screens_what_a_process_spends_once(shared, alone, expected):
    assert judge(itertools.chain([pair_of(has_a_past=True, **shared)], itertools.repeat(pair_of(**alone)))) == expected


@pytest.mark.parametrize(
    ("cpu", "walls", "expected"),
    [(200, [90, 600, 200], {"startup": "regressed"}), (100, [110, 60], {}), (100, [900], {"startup": "regressed"})],
)
def test_where_waiting_is_unseen_start_up_is_judged_by_the_clock_that_shows_more(cpu, walls, expected):
    def side(cpu_ms, wall_ms):
        return SideFigures({"load": 3 * wall_ms}, first_run_ms=1, without_wall_time=({"load": cpu_ms}, 1))

    pairs = (Pair(side(100, 100), side(cpu, wall), pair_of().timings, luck=LUCK) for wall in itertools.cycle(walls))
    assert judge(pairs)[0] == expected


@pytest.mark.parametrize(("walls", "expected"), [([1.6, 1, 1], ({}, 3)), ([1.6] * 3, ({"infer": "regressed"}, 3))])
def test_one_wild_view_of_parallelism_is_outweighed_by_two_others(walls, expected):
    assert judge(pair_of(wall=wall, unqueued=wall) for wall in walls) == expected


@pytest.mark.parametrize(
    ("runs", "expected"), [([480, 170, 160], ({}, 3)), ([480] * 3, ({"first_run": "regressed"}, 3))]
)
def test_one_wild_first_run_is_outweighed_by_two_others(runs, expected):
    def side(ms):
        return SideFigures({"load": 100}, first_run_ms=ms)

    assert judge(Pair(side(170), side(ms), pair_of().timings, luck=LUCK) for ms in runs) == expected


@pytest.mark.parametrize(
    ("compile_ms", "first_run_ms", "expected"),
    [(100, 240, {}), (100, 900, {"first_run": "regressed"}), (290, 240, {"first_run": "regressed"})],
)
def test_work_that_moves_from_start_up_into_the_first_run_is_not_new(compile_ms, first_run_ms, expected):
    """In the two shared pairs, an earlier test has paid for the start-up."""

    def pair(old_startup, new_startup, has_a_past):
        sides = SideFigures(old_startup, first_run_ms=40), SideFigures(new_startup, first_run_ms=first_run_ms)
        return Pair(*sides, pair_of().timings, luck=LUCK, has_a_past=has_a_past)

    shared = pair({"load": 1}, {"load": 1}, True)
    alone = pair({"load": 5000, "compile": 300}, {"load": 5000, "compile": compile_ms}, False)
    assert not paired.needs_no_past(paired.findings([shared], Settings()))
    assert paired.needs_no_past(paired.findings([shared, shared], Settings()))
    assert judge(itertools.chain([shared, shared], itertools.repeat(alone)))[0] == expected


def test_a_time_that_is_over_the_tolerance_is_named_beside_ram_that_failed_sooner():
    failed, pairs = judge(pair_of(ratio, ram=(100, 130)) for ratio in itertools.cycle([1.08, 1.14]))
    assert failed == {"infer": "regressed", "ram": "regressed"} and pairs > 3


@pytest.mark.parametrize(
    ("ratios", "differs"),
    [([1.04] * 4, False), ([1.08] * 4, True), ([0.78] * 4, True), ([1.3, 1.1, 1.5], False), ([4, 5, 6], True)],
)
def test_a_twin_differs_only_if_that_is_shown_in_either_direction(ratios, differs):
    assert bool(twins.flaw([pair_of(ratio) for ratio in ratios], Settings())) is differs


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


@pytest.mark.parametrize(
    ("threads", "cpu", "missing", "waited", "is_known"),
    [
        ([(175, 1050)], 175, 100, 100, True),  # It slept on a busy machine.
        ([(175, 0)], 190, 100, 100, True),  # Threads have ended, on an idle one.
        ([(175, 1050)], 190, 100, 0, False),  # They queued for a CPU, as the main thread did.
        ([(175, 175)], 176, 500, 497, True),  # They explain little of a long sleep.
        ([(100, 0)], 190, 100, 0, False),
    ],
)
def test_what_ended_threads_queued_for_a_cpu_is_not_the_code_s_waiting(threads, cpu, missing, waited, is_known):
    found, served = waiting_of(threads, cpu, missing)
    assert (found, served is not None) == (pytest.approx(waited), is_known)


def test_of_a_thread_that_has_ended_only_what_it_spent_since_the_start_counts():
    start = {0: (1000, 1000), 7: (50, 5), 8: (200, 20)}
    end = {0: (1000 + 230 + 4, 1000 + 26 + 1), 7: (60, 7)}  # Thread 8 has ended, and another has come and gone.
    assert spent_between(start, end) == [(34, 7), (10, 2)]


@pytest.mark.parametrize(("before_mb", "verdict"), [(0, "pass"), (3, "pass"), (5, "improved")])
def test_a_fall_to_zero_is_a_gain_only_above_the_floor(before_mb, verdict):
    (check,) = stored.memory_checks(Metrics(ram_mb=before_mb), Metrics(ram_mb=0), Settings(), "its baseline")
    assert check.verdict == verdict
