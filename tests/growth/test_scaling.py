import models
import pytest
from project import measure, request

from pytest_ortperf import graphs
from pytest_ortperf.growth.scaling import Sweep, assess_scaling

SWEEP = """
    def test_model(ortperf):
        result = ortperf.scaling("model.onnx", [1024, 2048, 4096], dim="sequence_length", metric="ram_mb", {})
        assert result.scaling.sizes == [1024, 2048, 4096]
"""


@pytest.mark.parametrize("name", graphs.__all__)
def test_each_graph_has_the_nodes_asked_for_and_runs(name):
    model = getattr(graphs, name)(10)
    assert len(model.graph.node) == 10 and measure(model).verdict == "pass"


@pytest.mark.slow
def test_memory_that_turns_quadratic_fails_its_limit_and_its_baseline(project):
    project.record(models.tiny(dims=["sequence_length", 2048]), SWEEP.format("max_exponent=None"))
    assert project.entries()[0]["exponent"] < 1.3
    project.save(models.attention())
    project.tests(SWEEP.format("max_exponent=1.4"))
    run = project.gate()
    assert [check["verdict"] for check in run.result["checks"]] == ["over-limit", "regressed"]
    run.stdout.fnmatch_lines(["model has ram_mb growing with exponent *max_exponent=1.4", "  size*1024*2048*4096"])


def test_a_size_that_would_overrun_is_skipped():
    sweep = Sweep(float, budget=60, figures={1: [1], 2: [4]}, seconds={1: 1, 2: 4})
    assert sweep.take(3) and not Sweep(float, 60, {1: [1], 2: [4]}, {1: 1, 2: 4}).take(100)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((graphs.relu_chain, [1, 2], "compile_ms", 1.3), "three different sizes"),
        ((graphs.relu_chain, [1, 2, 3], "compile", 1.3), "did you mean 'compile_ms'"),
        ((graphs.relu_chain, [1, 2, 3], "vram_mb", 1.3), "vram_mb was not measured"),
        ((graphs.relu_chain, [1, 2, 3], "load_ms", -1), "max_exponent=-1"),
        (("model.onnx", [1, 2, 3], "compile_ms", 1.3), "dim="),
    ],
)
def test_a_senseless_sweep_is_refused(arguments, cause):
    assert cause in assess_scaling(request(), *arguments, None).result.error
