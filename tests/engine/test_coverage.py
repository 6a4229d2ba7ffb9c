"""A pass means that the change was compared. Workers are scripted."""

import itertools
import math
import shutil
import sys
from dataclasses import replace

import models
import numpy as np
import onnx
import pytest
import scripted
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripted import World

from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.judge import plan
from pytest_ortperf.judge.plan import AvailableReferences, Change
from pytest_ortperf.judge.verdict import failing_flag
from pytest_ortperf.report.wording import say
from pytest_ortperf.samples import Offset
from pytest_ortperf.subjects.model import proof
from pytest_ortperf.subjects.model.subject import ModelSubject
from pytest_ortperf.worker import messages
from pytest_ortperf.workload.model import inspect
from pytest_ortperf.workload.sizes import MOST_PARTS, parts_of

KINDS = ("workload", "content", "options", "runtime", "dependency", "fixed")
SOURCES = ("same model", "twin", "old model from git")


def rows(*counts, value=1.0):
    return [{"v0": np.full((count, 16), value, "f")} for count in counts]


def subsets(items):
    return [list(chosen) for count in range(len(items) + 1) for chosen in itertools.combinations(items, count)]


def test_in_every_plan_each_change_is_paired_or_stale_or_listed():
    for kinds, missing, *flags in itertools.product(subsets(KINDS), subsets(SOURCES), *[(False, True)] * 4):
        crowded, old_runtime, stored_only, figures_suffice = flags
        changes = [Change(kind, f"<{kind}>") for kind in kinds]
        available = AvailableReferences(SOURCES[1:], "full" if crowded else None, old_runtime, old_runtime)
        available = replace(available, stored_only=stored_only, figures_suffice=figures_suffice)
        source = next((each for each in plan.sources_to_try(changes, available) if each not in missing), None)
        left = [change for change in changes if change.kind == "dependency" and not old_runtime]
        unpaired = plan.beyond_pairs(changes, available, left) if source else changes
        listed = " ".join(map(say, plan.uncovered_notes(unpaired, available, ["gone"])))
        assert bool(plan.other_work(changes)) == ("workload" in kinds)
        assert not (source and (crowded or stored_only))
        for change in () if plan.other_work(changes) else changes:
            shown = {
                "content": source in SOURCES[1:],
                "options": True,
                "runtime": old_runtime,
                "dependency": old_runtime,
            }
            paired = source is not None and shown.get(change.kind, False)
            assert (change.text in listed) == (not paired and not figures_suffice)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sets(st.sampled_from(["model", "options", "runtime", "library", "inputs", "class", "twin", "memory", "fetch"]))
)
def test_through_the_engine_no_change_that_costs_a_fifth_is_ever_a_pass(tmp_path_factory, monkeypatch, changed):
    world = World(tmp_path_factory.mktemp("world"), tmp_path_factory.mktemp("sites"), monkeypatch)
    (world.folder / "ops.so").write_text("old")
    options = {"custom_op_libraries": "ops.so"}
    world.record(options=options)
    world.save(24 if "model" in changed else 20)
    options |= {"graph_optimization_level": "off"} if "options" in changed else {}
    world.runtime, world.runtime_slowness = "2.0.0" if "runtime" in changed else "1.0.0", {"2.0.0": 1.2}
    (world.folder / "ops.so").write_text("new" if "library" in changed else "old")
    world.name = "second" if "class" in changed else "first"
    world.free = 2**28 if "memory" in changed else world.free
    if "twin" in changed:
        shutil.rmtree(world.folder / "baseline.twins")
    dims = {"n": 2} if "inputs" in changed else {}
    result = world.gate(options=options, dims=dims, request={"fetch": "fetch" in changed})

    if "inputs" in changed:
        assert result.verdict == "stale"
        return
    named = {
        "model": "the model changed",
        "options": "graph_optimization_level",
        "runtime": "2.0.0",
        "library": "ops.so",
    }
    unlisted = [name for name in changed & named.keys() if named[name] not in " ".join(result.unchecked)]
    ratios = [check.ratio for check in result.checks if check.metric == "infer" and check.low]
    if unlisted or ratios:  # A pair that shows none of the changes must show no change.
        assert ratios == [pytest.approx(1.2 ** len(unlisted), abs=1e-3)]
    assert (result.verdict == "pass") == changed.isdisjoint(named)


def test_a_missing_twin_is_noted_before_it_is_needed_and_restored(world):
    world.record()
    shutil.rmtree(world.folder / "baseline.twins")
    result = world.gate()
    assert result.verdict == "pass" and "is missing" in result.notes[0]
    world.update()
    assert world.changes == [f"restored the twin {world.entry.twin}"] and world.gate().notes == []


def test_a_provider_option_that_is_not_replayed_is_unchecked(world):
    world.record(providers=("cpu", {"num_streams": 1}))
    result = world.gate(providers=("cpu", {"num_streams": 4}))
    assert result.verdict == "inconclusive" and "cpu.num_streams 1 to 4" in result.unchecked[0]
    assert failing_flag(result, strict=False, fail_unchecked=True) == "unchecked"


def test_the_files_that_a_compiled_model_names_are_found(tmp_path):
    node = models.node("EPContext", ["x"], ["y"], embed_mode=0, ep_cache_context="engine.bin")
    onnx.save(models.model([node], [models.value("x", [1])], ["y"]), tmp_path / "m.onnx")
    (tmp_path / "engine.bin").touch()
    assert inspect(tmp_path / "m.onnx", "it").side_files == (tmp_path / "engine.bin",)


def test_a_reference_under_the_wrong_runtime_covers_nothing(world):
    world.runtime = "0.9.0"
    world.record()
    world.runtime = "1.0.0"
    (sentence,) = world.gate(request={"reference_python": sys.executable}).unchecked
    assert "the reference ran under onnxruntime 1.0.0" in sentence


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


def test_a_noisy_interval_is_not_unchecked(world):
    world.record()
    world.save(21)
    world.noise = itertools.cycle([1.0, 1.0, 0.8, 1.0, 1.0, 1.25, 1.0])
    result = world.gate(max_time=1)
    assert result.unchecked == [] and failing_flag(result, strict=False, fail_unchecked=True) is None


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


@pytest.mark.parametrize(("threads", "spins"), [(2, False), (16, True)])
def test_a_pool_that_outgrows_the_cpus_is_compared_while_it_spins(world, threads, spins):
    world.record(threads=1)
    world.gate(threads=threads)
    last = [worker for worker in world.workers if worker.spec and worker.spec.threads == threads][-1]
    assert ("session.intra_op.allow_spinning" not in last.spec.options) is spins


def test_what_an_update_could_not_compare_is_stored_without_its_remedy(world):
    world.record()
    world.runtime = "2.0.0"
    world.update()
    cause = "the runtime changed from onnxruntime 1.0.0 to onnxruntime 2.0.0, and the two were not paired"
    assert (world.entry.not_compared, world.entry.trend.gaps) == (cause, 1)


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


def test_offsets_that_are_learned_as_a_pair_starts_count(world, monkeypatch):
    def learning(*arguments, old_side=ModelSubject.old_side):
        side = old_side(*arguments)
        side.check_start = lambda *_: setattr(side, "offsets", {"infer": Offset(shift=-math.log(2))})
        return side

    world.record()
    world.save(20, seed=1)
    monkeypatch.setattr(ModelSubject, "old_side", learning)
    (check,) = [check for check in world.gate().checks if check.metric == "infer"]
    assert (check.verdict, check.ratio) == ("regressed", 2)
