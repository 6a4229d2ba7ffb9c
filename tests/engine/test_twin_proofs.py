"""A twin is stored only with a proof, and checks heed its margin. Workers are scripted."""

import itertools
from dataclasses import replace

import pytest
import scripted
from scripted import rows

from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.subjects.model import proof
from pytest_ortperf.worker import messages


def kill_twins(worker, request):
    if isinstance(request, messages.Load) and request.spec.path.endswith("twin.onnx"):
        raise OrtPerfError("the worker was killed")


def test_a_passing_fault_keeps_a_good_twin(world):
    world.record()
    twin = world.entry.twin
    world.save(20, seed=1)
    world.fault = kill_twins
    assert "the old twin was kept" in world.update().notes[0] and world.entry.twin == twin


def test_the_proof_of_a_twin_with_slow_and_noisy_pairs_goes_on_after_max_time(world):
    def unsteady_twins(worker, request):
        if isinstance(request, messages.Load) and request.spec.path.endswith("twin.onnx"):
            worker.luck = next(luck)

    luck = itertools.cycle([1.09, 1 / 1.09])
    world.compile_ms, world.fault = 2000, unsteady_twins  # time is up after 7 pairs
    world.record()
    assert world.entry.twin and len(world.workers) > 2 * 12


@pytest.mark.parametrize("trouble", ["fault", "memory"])
def test_a_twin_that_never_ran_is_not_stored_and_the_next_update_tries_again(world, trouble):
    calm = dict(vars(world))
    if trouble == "fault":
        world.fault = kill_twins
    world.free = 2**28 if trouble == "memory" else world.free
    world.record()
    assert world.entry.twin is None
    world.fault, world.free = calm["fault"], calm["free"]
    world.update()
    assert world.entry.twin and world.entry.no_twin is None


def slow_twins(factors):
    def fault(worker, request):
        if isinstance(request, messages.Load) and request.spec.path.endswith("twin.onnx"):
            worker.luck = next(luck)

    luck = itertools.cycle(factors)
    return fault


def test_a_noisy_twin_is_kept_with_its_margin_which_checks_heed_and_updates_narrow(world):
    world.fault = slow_twins([1.25, 0.8])
    world.save(20)
    assert "known only to" in world.update().notes[0]
    twin, (_, margin) = world.entry.twin, world.entry.twin_known["infer"]
    world.fault = slow_twins([1])
    for depth, verdict in ((20, "inconclusive"), (30, "regressed")):
        world.save(depth, seed=1)
        world.workers.clear()
        result = world.gate()
        assert (result.verdict, result.unchecked) == (verdict, []) and len(world.workers) < 16
    world.save(20)
    assert world.update().notes == [] and "the twin's margin" in world.changes[0]
    assert world.entry.twin == twin and world.entry.twin_known["infer"][1] < min(margin / 2, 0.025)
    world.update()
    assert world.changes == []


@pytest.mark.parametrize(("depth", "verdict"), [(100, "pass"), (104, "regressed")])
def test_a_twin_that_is_a_little_slow_hides_nothing_at_a_tight_tolerance(world, depth, verdict):
    world.fault = slow_twins([1.025])
    world.record(100, tolerance="2%")
    world.save(depth, seed=1)
    (check,) = (check for check in world.gate(tolerance="2%").checks if check.metric == "infer")
    assert check.verdict == verdict and check.low < depth / 100 < check.high


def test_other_output_shapes_rule_a_twin_out_before_any_pair(world, monkeypatch):
    first_run = scripted.Worker.FirstRun

    def by_file(worker, request):
        return replace(first_run(worker, request), shapes={"y": [len(worker.spec.path)]})

    def run_only_the_model(worker, request, run=scripted.Worker.Run):
        assert not worker.spec.path.endswith("twin.onnx")
        return run(worker, request)

    monkeypatch.setattr(scripted.Worker, "FirstRun", by_file)
    monkeypatch.setattr(scripted.Worker, "Run", run_only_the_model)
    world.record()
    assert "outputs have other shapes" in world.entry.no_twin


def test_a_twin_is_exact_only_while_the_test_asks_for_that(world, monkeypatch):
    made, make_twin = [], proof.make_twin
    monkeypatch.setattr(proof, "make_twin", lambda *given, exact: made.append(exact) or make_twin(*given, exact=exact))
    world.record(twin="exact")
    for twin, kind in (("exact", "exact"), (True, "coarse"), (True, "coarse"), ("exact", "exact")):
        world.update(twin=twin)
        assert world.entry.twin_kind == kind
    assert made == [True, False, True]


@pytest.mark.parametrize("twin_cost", [1, 2], ids=["faithful", "unfaithful"])
@pytest.mark.parametrize(
    ("other", "proofs"),
    [
        ({}, 1),
        ({"max_ram_mb": 900, "model": "copy.onnx"}, 1),
        ({"model": "retrained.onnx"}, 2),
        ({"inputs": rows(8)}, 2),
        ({"inputs": rows(4, value=2)}, 2),
        ({"threads": 2}, 2),
        ({"tolerance": "2%"}, 2),
        ({"twin": "exact"}, 2),
    ],
)
def test_tests_that_do_the_same_work_share_one_proof(world, monkeypatch, twin_cost, other, proofs):
    proved, take_pairs = [], proof.take_pairs
    monkeypatch.setattr(proof, "take_pairs", lambda *given: proved.append(given) or take_pairs(*given))
    world.fault = slow_twins([twin_cost])
    for name, seed in (("model.onnx", 0), ("copy.onnx", 0), ("retrained.onnx", 1)):
        world.save(4, seed, name)
    with workspace() as of_the_run:
        for test, more in (("first", {}), ("second", other)):
            request = {"update": True, "test": test, "lasting": lambda: of_the_run}
            update = world.outcome(request=request, **{"inputs": rows(4)} | more).update
            assert update.entry.test == test
            assert len(update.twins) == bool(update.entry.twin_known) == (twin_cost == 1)
    assert len(proved) == proofs
