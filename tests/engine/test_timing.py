"""What a pair sees of threads, load, lists of inputs and rare slow calls. Workers are scripted."""

import itertools

import numpy as np
import pytest
import scripted
from hypothesis import given
from hypothesis import strategies as st
from scripted import rows

from pytest_ortperf.workload.sizes import MOST_PARTS, parts_of


@pytest.mark.parametrize(
    ("other_cores", "sees_queue", "notes"),
    [
        (0, True, []),
        (2, True, []),
        (2, False, ["other work kept the cores busy, so only a loss of parallelism of over 25% could show"]),
    ],
)
def test_a_busy_machine_leaves_threaded_work_green_and_says_what_it_hid(world, other_cores, sees_queue, notes):
    world.record(threads=2)
    world.save(20, seed=1)
    world.other_cores, world.sees_queue = other_cores, sees_queue
    result = world.gate(threads=2)
    assert (result.verdict, result.unchecked) == ("pass", [])
    assert result.notes == notes


@pytest.mark.parametrize("other_cores", [0, 2])
def test_a_model_that_turns_half_serial_fails_under_any_load(world, other_cores):
    world.parallelism = lambda nodes, threads: 2 if nodes == 50 else 1.6
    world.record(50, threads=2)
    world.save(49)
    world.other_cores = other_cores
    (check,) = [check for check in world.gate(threads=2).checks if check.metric == "infer"]
    assert (check.verdict, check.ratio) == ("regressed", 1.225)


@pytest.mark.parametrize(("before", "after", "verdict"), [(2, 1, "regressed"), (1, 2, "improved"), (8, 2, "pass")])
def test_a_changed_thread_count_is_judged_on_a_busy_machine(world, before, after, verdict):
    world.record(threads=before)
    world.other_cores = 2
    (check,) = [check for check in world.gate(threads=after).checks if check.metric == "infer"]
    assert check.verdict == verdict


def test_a_changed_thread_count_is_judged_by_wall_time_where_waiting_for_a_cpu_cannot_be_read(world):
    world.record(threads=2)
    world.other_cores, world.sees_queue = 2, False
    assert world.gate(threads=1).verdict == "regressed"
    world.update(threads=1)
    assert world.gate(threads=1).verdict == "pass"


def test_both_sides_get_the_same_spinning_and_a_change_of_it_is_unchecked(world):
    world.record(threads=2)
    world.save(20, seed=1)
    assert world.gate(threads=2, options={"session.intra_op.allow_spinning": 1}).verdict == "pass"
    assert [worker.spec.options["session.intra_op.allow_spinning"] for worker in world.workers[-2:]] == ["0", "0"]
    assert "spinning off" in world.gate(threads=2, options={"session.intra_op.allow_spinning": 0}).unchecked[0]


def test_a_slow_compile_gets_its_pairs_past_the_deadline(world):
    world.compile_ms = 20_000
    world.record()
    world.save(22)
    world.noise = itertools.cycle([1.0, 1.02, 0.98, 1.0, 1.01])
    assert world.gate().verdict == "regressed"


@pytest.mark.parametrize("counts", [(1, 64, 1024), [1] * 3 + [*range(500, 597)]], ids=["3", "100"])
@pytest.mark.parametrize("twin", [True, False])
def test_the_cheap_input_of_a_list_is_judged_on_its_own(world, counts, twin):
    world.cost = lambda nodes, x, call: len(x) + (nodes - 20) * 2
    world.record(inputs=rows(*counts), twin=twin)
    world.save(21)
    result = world.gate(inputs=rows(*counts), twin=twin)
    (check,) = [check for check in result.checks if check.metric == "infer"]
    assert (check.verdict, check.ratio) == ("regressed", 3) and "(v0 1x16)" in check.part


def test_one_input_that_got_slow_among_many_of_its_shape_is_paired(world):
    inputs = [feed for index in range(100) for feed in rows(4, value=index)]
    world.cost = lambda nodes, x, call: 100 if nodes > 20 and x[0, 0] == 37 else 1
    world.record(inputs=inputs)
    world.save(21)
    result = world.gate(inputs=inputs)
    assert result.verdict == "regressed" and "those of input 38 of 100" in result.details[-1]


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=40))
def test_groups_are_few_hold_each_input_once_and_do_not_overlap_in_size(counts):
    parts = parts_of([{"x": np.empty(count)} for count in counts])
    listed = [feed for part in parts for feed in part.feeds]
    assert len(parts) <= MOST_PARTS and sorted(listed) == list(range(len(counts)))
    assert [max(1, counts[feed]) for feed in listed] == sorted(max(1, count) for count in counts)


@pytest.mark.parametrize(
    ("counts", "verdict"), [((1, 1000, 1024), "stale"), ((1024,), "stale"), ((1024, 1, 64), "pass")]
)
def test_any_other_shape_in_a_list_is_stale(world, counts, verdict):
    world.record(inputs=rows(1, 64, 1024))
    assert world.gate(inputs=rows(*counts)).verdict == verdict


def test_every_input_is_timed_whatever_the_limits_on_effort(world):
    world.save(20)
    assert world.gate(inputs=rows(*[1] * 100), max_time=0.1, min_time=0, warmup=0).runs == 100


def test_other_values_are_not_the_model_s_fault(world):
    world.cost = lambda nodes, x, call: nodes * float(x[0, 0])
    world.record(inputs=rows(4))
    assert world.gate(inputs=rows(4, value=1.01)).notes == []
    result = world.gate(inputs=rows(4, value=10))
    assert result.verdict == "pass" and "other input values" in result.notes[0]
    assert world.gate(inputs=rows(4, value=10), compare="stored").verdict == "stale"
    world.update(inputs=rows(4, value=1.01))
    assert world.changes == []


def test_a_slow_call_in_25_is_a_regression(world):
    world.cost = lambda nodes, x, call: 10 if nodes > 20 and call % 25 == 0 else 1
    world.record()
    world.save(21)
    (check,) = [check for check in world.gate().checks if check.metric == "infer"]
    assert check.verdict == "regressed" and "mean CPU time" in check.message
    assert 1 + 9 * 3 / 100 <= check.ratio <= 1 + 9 * 5 / 100  # a side meets three to five of them in 100 calls


@pytest.mark.parametrize(("threads", "spins"), [(2, False), (16, True)])
def test_a_pool_that_outgrows_the_cpus_is_compared_while_it_spins(world, threads, spins):
    world.record(threads=1)
    world.gate(threads=threads)
    last = [worker for worker in world.workers if worker.spec and worker.spec.threads == threads][-1]
    assert ("session.intra_op.allow_spinning" not in last.spec.options) is spins


def test_waiting_that_begins_after_the_warm_up_is_named_in_the_method(world, monkeypatch):
    def wait_once_warm(worker, request, run=scripted.Worker.Run):
        is_waiting = worker.runs > 3 and len(worker.nodes) > 20
        ran = run(worker, request)
        ran.taken.waited_ms = ran.taken.cpu_ms * is_waiting
        return ran

    world.record()
    world.save(21)
    monkeypatch.setattr(scripted.Worker, "Run", wait_once_warm)
    (check,) = [check for check in world.gate().checks if check.metric == "infer"]
    assert check.verdict == "regressed" and "CPU time and waiting" in check.method
