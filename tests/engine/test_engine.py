"""Every row of the reference table, through the whole engine, at the default tolerances. Workers are scripted."""

import itertools
import shutil
import sys
from collections import Counter

import models
import onnx
import pytest
from project import git, verdicts

from pytest_ortperf.host.machine import LoadMeter
from pytest_ortperf.worker import messages as m


def outcome(result):
    return result.verdict, result.reference


def infer(result):
    return next(check for check in result.checks if check.metric == "infer")


def test_no_baseline_is_new_and_other_inputs_are_stale(world):
    world.save(20)
    assert outcome(world.gate()) == ("new", "none")
    world.update()
    assert outcome(world.gate(dims={"n": 8})) == ("stale", "none")
    world.save(20, seed=1)
    assert outcome(world.gate(dims={"n": 8})) == ("stale", "none")


@pytest.mark.parametrize(("rows", "verdict"), [(4, "improved"), (16, "regressed")])
def test_a_model_that_asks_for_other_inputs_is_compared_on_its_own(world, rows, verdict):
    world.cost = lambda nodes, x, call: len(x)
    world.save(20, rows=8)
    world.update()
    world.save(20, rows=rows)
    result = world.gate()
    assert outcome(result) == (verdict, "twin") and infer(result).ratio == rows / 8
    assert f"each ran on its own: v0 float32[8,16] to float32[{rows},16]" in result.notes[0]
    world.update()
    assert world.entry.accepted["infer"] == rows / 8


@pytest.mark.parametrize(
    ("machine", "slowness", "verdict"), [("first", 1.9, "pass"), ("first", 2.1, "regressed"), ("second", 9, "pass")]
)
def test_an_unchanged_model_is_not_paired(world, machine, slowness, verdict):
    world.record()
    world.name, world.slowness = machine, slowness
    assert outcome(world.gate()) == (verdict, "unchanged")


@pytest.mark.parametrize(
    ("depth", "verdict"), [(50, "pass"), (51, "pass"), (52, "inconclusive"), (53, "regressed"), (47, "improved")]
)
def test_a_changed_model_is_held_to_five_percent_of_its_twin_on_any_machine(world, depth, verdict):
    world.record(50)
    world.name, world.slowness = "second", 3
    world.save(depth, seed=1)
    result = world.gate()
    assert outcome(result) == (verdict, "twin") and infer(result).ratio == depth / 50
    if verdict == "regressed":
        assert result.explanation[0] == "cause: the graph has other nodes: MatMul 50 to 53"
        assert " ".join(result.explanation[2].split()) == "MatMul 150 ms 159 ms +9 ms 50 to 53 nodes"


@pytest.mark.parametrize(
    ("depth", "startup", "ram"), [(103, "pass", "pass"), (106, "pass", "regressed"), (130, "regressed", "regressed")]
)
def test_memory_and_start_up_have_their_own_tolerances(world, depth, startup, ram):
    world.record(100)
    world.save(depth)
    found = verdicts(world.gate())
    assert (found["startup"], found["ram"]) == (startup, ram)


def test_changed_options_pair_the_model_with_itself(world):
    world.record()
    result = world.gate(options={"graph_optimization_level": "off"})
    assert outcome(result) == ("regressed", "twin") and infer(result).ratio == 1.2
    assert "same model" in infer(result).message


@pytest.mark.parametrize("flag", [{"fetch": True}, {"reference_python": sys.executable}])
def test_a_changed_runtime_is_paired_on_request(world, flag):
    world.record()
    world.runtime, world.runtime_slowness = "2.0.0", {"2.0.0": 1.1}
    assert world.gate().reference == "stored"
    result = world.gate(request=flag)
    assert outcome(result) == ("regressed", "twin")
    assert result.explanation[0] == "cause: the setup changed: onnxruntime 1.0.0 to onnxruntime 2.0.0"


def test_against_needs_no_baseline(world):
    world.save(22)
    world.save(20, name="old.onnx")
    result = world.gate(against="old.onnx")
    assert outcome(result) == ("regressed", "model") and infer(result).ratio == 1.1


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_without_a_twin_the_old_model_comes_from_git(world):
    world.record(twin=False)
    for words in (["init"], ["add", "model.onnx"], ["commit", "-m", "step"]):
        git(world.folder, *words)
    world.save(22)
    assert outcome(world.gate(twin=False)) == ("regressed", "model")


@pytest.mark.parametrize("obstacle", ["no twin", "no room"])
def test_with_nothing_to_pair_stored_figures_judge_on_their_own_machine_class(world, obstacle):
    given = {"twin": obstacle != "no twin"}
    world.record(**given)
    world.free = 2**28 if obstacle == "no room" else world.free
    world.save(41)
    result = world.gate(**given)
    assert outcome(result) == ("regressed", "stored") and "stored best CPU time" in infer(result).message
    world.name = "second"
    assert outcome(world.gate(**given)) == ("inconclusive", "stored")


@pytest.mark.parametrize(("slowness", "verdict"), [(1.04, "pass"), (1.06, "regressed")])
def test_compare_stored_holds_percentiles_to_the_tolerance(world, slowness, verdict):
    world.record()
    world.slowness = slowness
    assert outcome(world.gate(compare="stored")) == (verdict, "stored")


def test_a_pair_that_is_dear_to_start_takes_more_turns_if_the_verdict_is_close(world):
    def turns_of_the_first_pair(compile_ms, noise):
        world.compile_ms = compile_ms
        world.workers.clear()
        taken = Counter()

        def disturb(worker, request):
            if isinstance(request, m.Run):
                taken[worker] += 1
                is_todays = worker.spec.path.endswith("model.onnx")
                worker.luck = 1.06 * noise[taken[worker] % len(noise)] if is_todays else 1

        world.fault = disturb
        world.gate(against="old.onnx")
        return next(iter(taken.values()))

    world.save(4, name="old.onnx")
    world.save(4, seed=1)
    steady = turns_of_the_first_pair(5000, [1])
    cheap = turns_of_the_first_pair(5, [0.96, 1, 1.04])
    dear = turns_of_the_first_pair(5000, [0.96, 1, 1.04])
    assert dear > 3 * steady and dear > 3 * cheap


@pytest.mark.parametrize(("depth", "verdict", "pairs"), [(50, "pass", 1), (60, "regressed", 3), (40, "improved", 2)])
def test_a_harmless_change_is_loaded_once_and_a_regression_three_times(world, depth, verdict, pairs):
    world.record(50)
    world.save(depth, seed=1)
    world.workers.clear()
    assert world.gate().verdict == verdict
    assert (
        sum(bool(worker.nodes) and "profile_file_prefix" not in worker.spec.options for worker in world.workers)
        == 2 * pairs
    )


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("depth", [2, 50])
def test_both_sides_make_the_same_calls(world, threads, depth):
    world.save(depth, name="old.onnx")
    world.save(2 * depth)
    world.gate(against="old.onnx", threads=threads)
    paired = [worker for worker in world.workers if worker.spec and worker.spec.engines and worker.runs > 2]
    assert len(paired) >= 6
    assert [worker.runs for worker in paired[0:6:2]] == [worker.runs for worker in paired[1:6:2]]


def test_pools_wait_suspended_for_their_turn(world):
    world.save(4, name="old.onnx")
    world.save(4, seed=1)
    world.gate(against="old.onnx")
    assert world.suspensions == 0
    assert world.gate(against="old.onnx", threads=2).verdict == "pass" and world.suspensions > 0


@pytest.mark.parametrize("other_cores", [0, 2])
@pytest.mark.parametrize(("depth", "verdict"), [(50, "improved"), (55, "regressed")])
def test_more_threads_hide_no_slower_model(world, other_cores, depth, verdict):
    world.record(50)
    world.save(depth, seed=1)
    world.other_cores = other_cores
    result = world.gate(threads=2)
    assert infer(result).verdict == verdict
    assert verdict == "improved" or ("on one thread" in infer(result).message and infer(result).ratio == 1.1)


def test_work_that_moves_into_a_child_is_no_gain(world):
    world.save(20, name="old.onnx")
    world.save(20, seed=1)

    def move_into_a_child(worker, request):
        world.children_share = 0.5 if worker.spec and worker.spec.path.endswith("model.onnx") else 0

    world.fault = move_into_a_child
    assert infer(world.gate(against="old.onnx")).ratio == 1


def test_a_stored_time_is_tried_on_other_cpus_before_an_unchanged_model_fails(world):
    world.record()
    world.noise = itertools.chain([3, 3, 3], itertools.repeat(1))
    assert outcome(world.gate()) == ("pass", "unchanged")


def test_load_does_not_fail_an_unchanged_model(world):
    world.record()
    world.slowness, world.other_cores = 3, 1
    result = world.gate()
    assert outcome(result) == ("pass", "unchanged") and "the machine was busy" in result.notes[0]


@pytest.mark.parametrize("repository", ["sha256", "lfs"])
def test_the_old_model_is_found_where_its_blob_ids_are_of_no_use(world, repository):
    def save(depth):
        (world.folder / "weights.bin").unlink(missing_ok=True)
        external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        onnx.save(models.dense(depth, 16), world.folder / "model.onnx", **external)

    git(world.folder, "init", *["--object-format=sha256"] * (repository == "sha256"))
    if repository == "lfs":
        if not shutil.which("git-lfs"):
            pytest.skip("needs Git LFS")
        git(world.folder, "lfs", "install", "--local")
        git(world.folder, "lfs", "track", "*.onnx", "*.bin")
    save(20)
    world.update(twin=False)
    git(world.folder, "add", "-A")
    git(world.folder, "commit", "-m", "step")
    save(22)
    git(world.folder, "commit", "-am", "step")
    assert outcome(world.gate(twin=False)) == ("regressed", "model")


def test_the_old_model_is_found_under_its_former_path(world):
    world.save(20, name="first.onnx")
    world.update(model="first.onnx", twin=False)
    git(world.folder, "init")
    for step in (lambda: None, (world.folder / "first.onnx").unlink):
        step()
        git(world.folder, "add", "-A")
        git(world.folder, "commit", "-m", "step")
    world.save(22)
    assert outcome(world.gate(twin=False)) == ("regressed", "model")


def test_a_pool_that_spins_between_turns_is_no_other_work(world):
    meter = LoadMeter(world, [1])
    world.clock, world.busy, world.spun_ms = 1, 1.9, 1900
    assert meter.other_cores(timed_cpu_ms=1200) == 0
