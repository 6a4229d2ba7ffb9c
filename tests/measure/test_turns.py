"""When the turns of a pair end. The workers are scripted."""

import itertools

import pytest
import scripted
from project import verdicts

from pytest_ortperf.worker import messages as m


def turns_of_each_pair(world, slower_by, scatter, **settings):
    """Today's model takes 20 ms a call. Its turns are off by `scatter`, now one way and now the other."""
    world.save(20, name="old.onnx")
    world.save(20, seed=1)
    noise = itertools.cycle([1 + scatter, 1 - scatter])
    turns = {}

    def disturb(worker, request):
        if isinstance(request, m.RelaxAllocator) and worker.spec.path.endswith("model.onnx"):
            turns[worker] = 0  # The warm-up is over.
        elif isinstance(request, m.Run) and worker in turns:
            turns[worker] += 1
            worker.luck = (1 + slower_by) * next(noise)

    world.fault = disturb
    return world.gate(against="old.onnx", **settings).verdict, list(turns.values())


def test_turns_end_as_soon_as_they_settle_the_verdict(world):
    assert turns_of_each_pair(world, slower_by=-0.02, scatter=0.015) == ("pass", [5])


def test_wild_turns_do_not_end_early_because_they_happen_to_look_good(world):
    verdict, turns = turns_of_each_pair(world, slower_by=-0.03, scatter=0.06)
    assert verdict == "pass" and turns[0] > 20


def test_short_turns_do_not_end_because_the_first_five_agree(world):
    """The sides are not pinned here, so they alternate in turns of 6 ms. The first five hide today's slowdown."""
    world.pins = False
    world.save(20, name="old.onnx")
    world.save(20, seed=1)
    world.cost = lambda nodes, x, call: 2
    turns = {}

    def disturb(worker, request):
        if isinstance(request, m.RelaxAllocator) and worker.spec.path.endswith("model.onnx"):
            turns[worker] = 0
        elif isinstance(request, m.Run) and worker in turns:
            turns[worker] += 1
            worker.luck = 1 if turns[worker] <= 5 else 1.15

    world.fault = disturb
    assert world.gate(against="old.onnx", max_ram_mb=999).verdict == "regressed"  # A limit has it run alone first.


def test_more_turns_are_taken_where_they_save_a_pair(world):
    verdict, turns = turns_of_each_pair(world, slower_by=0.018, scatter=0.02)
    assert verdict == "pass" and len(turns) == 1 and turns[0] > 5


@pytest.mark.parametrize(("compile_ms", "pairs"), [(20, 3), (3000, 1)])
def test_turns_may_take_as_long_as_a_slow_start_did(world, compile_ms, pairs):
    world.compile_ms = compile_ms
    _, turns = turns_of_each_pair(world, slower_by=0.018, scatter=0.02, max_time=1)
    assert len(turns) == pairs


@pytest.mark.parametrize(("faults", "verdict"), [(0, "pass"), (10_000, "regressed")])
def test_a_lone_turn_in_which_a_heap_grew_is_taken_again(world, monkeypatch, faults, verdict):
    """Today's model is 15% slower. In each old side's first turn, so is that side."""
    world.save(200, name="old.onnx")
    world.save(230, seed=1)
    usual = scripted.Worker.Run

    def run(worker, request):
        is_hit = worker.runs == 1 and worker.spec.path.endswith("old.onnx")
        worker.luck = 1.15 if is_hit else 1
        ran = usual(worker, request)
        ran.taken.faults = faults if is_hit else 0
        return ran

    monkeypatch.setattr(scripted.Worker, "Run", run)
    assert verdicts(world.gate(against="old.onnx", memory=False))["infer"] == verdict


def test_a_look_at_parallelism_does_not_end_on_two_wild_turns(world):
    """Today's model has lost its second thread, and the first look shows the opposite. Two of them cancel."""
    world.save(20, name="old.onnx")
    world.save(21, seed=1)
    world.cost = lambda nodes, x, call: 20
    looks = {20: itertools.chain([1], itertools.repeat(2)), 21: itertools.chain([2], itertools.repeat(1))}
    is_warm = []
    world.fault = lambda worker, request: is_warm.append(worker) if isinstance(request, m.RelaxAllocator) else None
    world.parallelism = lambda nodes, threads: next(looks[nodes]) if is_warm else 1
    assert verdicts(world.gate(against="old.onnx", threads=2))["infer"] == "regressed"
