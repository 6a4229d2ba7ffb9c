"""How each stage of building a session grows with the size of the graph."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import graphs
from ..host.workspace import Workspace, workspace
from ..measure.workers import started
from ..request import Request
from ..results import AuditRow
from ..settings.runtime import CPU
from ..subjects.model.job import ModelJob, prepare
from ..units import round_ms
from ..workload.model import parse
from . import build_log, exponent
from .exponent import Samples
from .sweep import Sweep

# For one kind of build on one graph, the first measurement of each size may take this many seconds in all.
_CLIMB_BUDGET = 30
_REPEAT_BUDGET = 15  # Repeats end this many seconds after the first measurement began.
_FLOOR_MS = 1.0
_LEAST_ADDED_SHARE = 0.25  # The difference of two builds' times counts from this share of the smaller.
_WRITTEN_MODEL = "written.onnx"

Spans = dict[str, float]  # These are the times of one build in ms, by its phases and the spans of its log.


@dataclass(frozen=True, kw_only=True)
class _Build:
    """One way of building a session."""

    optimised: bool = False
    disabled_passes: tuple[str, ...] = ()
    writes_model: bool = False


@dataclass(frozen=True, kw_only=True)
class _Stage:
    """A stage's time is the sum of `spans` in `build`. With `minus`, the same sum in that build is taken off."""

    name: str
    build: _Build
    spans: tuple[str, ...]
    minus: _Build | None = None
    removes_nodes_of: tuple[str, ...] = ()  # It has work only on these graphs. If this is empty, it has on all.


# These are the runtime's names for its optimiser passes.
_SUBEXPRESSION_PASSES = ("CommonSubexpressionElimination",)
_FOLDING_PASSES = ("ConstantFolding",)
_FUSION_PASSES = ("MatMulAddFusion", "QuickGeluFusion")

_PLAIN = _Build()
_OPTIMISED = _Build(optimised=True)
_STAGES = (
    _Stage(name="load", build=_PLAIN, spans=("load",)),
    _Stage(name="build", build=_PLAIN, spans=("compile",)),
    _Stage(name="common_subexpressions", build=_OPTIMISED, spans=_SUBEXPRESSION_PASSES),
    _Stage(
        name="constant_folding",
        build=_OPTIMISED,
        spans=_FOLDING_PASSES,
        removes_nodes_of=("reverse_constant_chain",),
    ),
    _Stage(
        name="dead_node_removal",
        build=_Build(optimised=True, disabled_passes=_SUBEXPRESSION_PASSES + _FOLDING_PASSES + _FUSION_PASSES),
        spans=("compile",),
        minus=_PLAIN,
        removes_nodes_of=("dead_fanout",),
    ),
    _Stage(name="fusion", build=_OPTIMISED, spans=_FUSION_PASSES, removes_nodes_of=("silu_chain", "matmul_add_pairs")),
    _Stage(name="write_model", build=_Build(writes_model=True), spans=(build_log.AFTER_WEIGHTS,), minus=_PLAIN),
)


class _NotIsolated(Exception):
    """A stage has no figures. The message says why."""


def audit(sizes: Sequence[int], topologies: Sequence[str], repeats: int, request: Request) -> list[AuditRow]:
    """Return a row for each stage on each graph, ordered by stage. `topologies` names functions of `graphs`."""
    rows = []
    for topology in topologies:
        with workspace(request.progress) as space:
            auditor = _Auditor(topology, sizes, repeats, request, space)
            for stage in _STAGES:
                if not stage.removes_nodes_of or topology in stage.removes_nodes_of:
                    rows.append(auditor.stage_row(stage))
            rows.append(auditor.shape_inference_row())
    order = ["load", "shape_inference", *(stage.name for stage in _STAGES)]
    return sorted(rows, key=lambda row: order.index(row.stage))


class _Auditor:
    """Times the stages on one kind of graph. Stages that need the same build share its measurements."""

    def __init__(self, topology: str, sizes: Sequence[int], repeats: int, request: Request, space: Workspace) -> None:
        self._topology = topology
        self._sizes = sorted(sizes)
        self._repeats = repeats
        self._request = request
        self._space = space
        self._jobs: dict[int, ModelJob] = {}
        self._timings: dict[_Build, dict[int, list[Spans]]] = {}
        self._on_cpu = self._job_at(self._sizes[0]).setup.provider == CPU

    def stage_row(self, stage: _Stage) -> AuditRow:
        self._space.progress(f"{self._topology}: {stage.name}")
        spans = stage.spans
        if stage.build.writes_model and not self._on_cpu:  # Other providers write their model while they compile.
            spans = ("compile",)
        try:
            self._require_work(stage)
            figures = self._figures(stage.build, spans)
            if stage.minus:
                figures = _difference(figures, self._figures(stage.minus, spans))
        except _NotIsolated as why:
            return AuditRow(stage.name, self._topology, note=f"not isolated: {why}")
        return self._row(stage.name, figures)

    def shape_inference_row(self) -> AuditRow:
        """Time the onnx package's shape inference. The runtime's own is part of loading, and cannot be told apart."""
        from onnx.shape_inference import infer_shapes

        models = {size: self._job_at(size).model.path.read_bytes() for size in self._sizes}
        graph = infer_shapes(models[self._sizes[0]]).graph
        if len(graph.value_info) + len(graph.output) < len(graph.node):
            return AuditRow("shape_inference", self._topology, note="not isolated: onnx infers only in sorted graphs")

        def sample(size: int) -> float:
            start = time.process_time()
            infer_shapes(models[size])
            return (time.process_time() - start) * 1e3

        return self._row("shape_inference", self._sweep(sample), "by onnx, not the runtime")

    def _job_at(self, size: int) -> ModelJob:
        if size not in self._jobs:
            make_graph = getattr(graphs, self._topology)
            self._jobs[size] = prepare(make_graph(size), self._request, self._space)
        return self._jobs[size]

    def _require_work(self, stage: _Stage) -> None:
        """Raise unless the stage is seen to do its work on the smallest graph. Its time would mean nothing then."""
        if stage.build.writes_model and not self._nodes_left_by(stage.build):
            raise _NotIsolated("no model was written")
        if not stage.removes_nodes_of:
            return
        if not self._on_cpu:
            raise _NotIsolated("a graph that this provider has compiled cannot be read back to count its nodes")
        with_the_stage = self._nodes_left_by(stage.build)
        without_the_stage = self._nodes_left_by(stage.minus or replace(stage.build, disabled_passes=stage.spans))
        if with_the_stage >= without_the_stage:
            raise _NotIsolated(f"{with_the_stage} of {without_the_stage} nodes are left, with it or without")

    def _nodes_left_by(self, build: _Build) -> int:
        """Return 0 if the runtime writes no model."""
        folder = self._space.new_folder()
        self._build_once(self._sizes[0], replace(build, writes_model=True), folder)
        written = folder / _WRITTEN_MODEL
        return len(parse(written).graph.node) if written.exists() else 0

    def _figures(self, build: _Build, spans: tuple[str, ...]) -> Samples:
        if build not in self._timings:
            self._timings[build] = self._time_at_every_size(build)
        figures = defaultdict(list)
        for size, repeats in self._timings[build].items():
            for times in repeats:
                if not all(span in times for span in spans):
                    raise _NotIsolated("this runtime does not report its time")
                figures[size].append(sum(times[span] for span in spans))
        return dict(figures)

    def _time_at_every_size(self, build: _Build) -> dict[int, list[Spans]]:
        timings = defaultdict(list)

        def sample(size: int) -> float:
            times = self._build_once(size, build, self._space.new_folder())
            timings[size].append(times)
            return times["compile"]

        self._sweep(sample)
        return timings

    def _build_once(self, size: int, build: _Build, folder: Path) -> Spans:
        log = folder / "log"
        job = self._job_at(size).tuned(self._session_options(build, folder), {"ORTPERF_WORKER_LOG": str(log)})
        times = {}
        with started(job, self._space, until="compile") as (worker,):
            for phase, taken in worker.taken.items():
                times[phase] = taken.cpu_ms if job.setup.serial else taken.wall_ms
        return times | build_log.spans(log.read_text(errors="replace"))

    def _session_options(self, build: _Build, folder: Path) -> dict[str, Any]:
        options: dict[str, Any] = {
            "graph_optimization_level": "ORT_ENABLE_EXTENDED" if build.optimised else "ORT_DISABLE_ALL",
            "disabled_optimizers": list(build.disabled_passes),
            "log_severity_level": 1,  # This is INFO.
        }
        if build.writes_model and self._on_cpu:
            options["optimized_model_filepath"] = str(folder / _WRITTEN_MODEL)
        elif build.writes_model:
            options["ep.context_enable"] = "1"
            options["ep.context_file_path"] = str(folder / _WRITTEN_MODEL)
        return options

    def _sweep(self, sample: Callable[[int], float]) -> Samples:
        sweep = Sweep(sample, _CLIMB_BUDGET)
        sweep.climb(self._sizes)
        sweep.budget = _REPEAT_BUDGET
        for _ in range(self._repeats - 1):
            for size in list(sweep.figures):
                sweep.take(size)
        return sweep.figures

    def _row(self, stage: str, figures: Samples, *remarks: str) -> AuditRow:
        medians = {size: round_ms(statistics.median_low(repeats)) for size, repeats in figures.items()}
        can_be_fitted = len(figures) >= exponent.FEWEST_SIZES
        notes = list(remarks)
        if skipped := [str(size) for size in self._sizes if size > max(figures)]:
            notes.append(f"skipped {', '.join(skipped)}: over {_CLIMB_BUDGET} s")
        elif not can_be_fitted:
            notes.append("too few sizes stand out from the noise")
        estimate, low, high = exponent.fit(figures, _FLOOR_MS) if can_be_fitted else (None, None, None)
        return AuditRow(stage, self._topology, medians, estimate, low, high, note="; ".join(notes))


def _difference(figures: Samples, subtracted: Samples) -> Samples:
    """Return what one build takes more than another, at the sizes where that stands well above their noise."""
    common_sizes = [size for size in subtracted if size in figures]
    differences = {}
    for size in common_sizes:
        base = exponent.typical(subtracted[size])
        added = [ms - base for ms in figures[size]]
        if exponent.typical(added) > _LEAST_ADDED_SHARE * base:
            differences[size] = added
    if max(common_sizes) not in differences:
        raise _NotIsolated("it adds no measurable time to building the session")
    return differences
