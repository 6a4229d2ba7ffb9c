"""How each stage of building a session grows with the size of the graph."""

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from .. import graphs
from ..host.workspace import Workspace, workspace
from ..measure.workers import started
from ..request import Request
from ..results import AuditRow
from ..settings.runtime import CPU
from ..subjects.model.job import prepare
from ..units import round_ms
from ..workload.model import parse
from . import build_log
from . import exponent as growth
from .sweep import Sweep

_BUDGET = 30  # seconds for one kind of build on one graph
_REPEAT_BUDGET = 15
_FLOOR_MS = 1.0

Figures = dict[int, list[float]]  # by node count


@dataclass(frozen=True)
class _Build:
    optimised: bool = False
    disabled: tuple[str, ...] = ()
    writes: bool = False


@dataclass(frozen=True)
class _Stage:
    name: str
    build: _Build
    spans: tuple[str, ...]  # phases of the build, or spans of its log
    less: _Build | None = None  # a build whose time for the same spans is taken off
    removes_nodes_of: tuple[str, ...] = ()  # the graphs it has work on; all, if empty


_CSE, _FOLDING = ("CommonSubexpressionElimination",), ("ConstantFolding",)
_FUSIONS = ("MatMulAddFusion", "QuickGeluFusion")
_PLAIN, _OPTIMISED = _Build(), _Build(optimised=True)
_STAGES = (
    _Stage("load", _PLAIN, ("load",)),
    _Stage("build", _PLAIN, ("compile",)),
    _Stage("common_subexpressions", _OPTIMISED, _CSE),
    _Stage("constant_folding", _OPTIMISED, _FOLDING, removes_nodes_of=("reverse_constant_chain",)),
    _Stage("dead_node_removal", _Build(True, _CSE + _FOLDING + _FUSIONS), ("compile",), _PLAIN, ("dead_fanout",)),
    _Stage("fusion", _OPTIMISED, _FUSIONS, removes_nodes_of=("silu_chain", "matmul_add_pairs")),
    _Stage("write_model", _Build(writes=True), (build_log.AFTER_WEIGHTS,), _PLAIN),
)


class _NotIsolated(Exception):
    """Why a stage has no figures."""


def audit(sizes: Sequence[int], topologies: Sequence[str], repeats: int, request: Request) -> list[AuditRow]:
    rows = []
    for topology in topologies:
        with workspace(request.progress) as space:
            bench = _Bench(topology, sizes, repeats, request, space)
            rows += [bench.run(stage) for stage in _STAGES if topology in (stage.removes_nodes_of or graphs.__all__)]
            rows.append(bench.shape_inference())
    order = [stage.name for stage in _STAGES]
    order.insert(1, "shape_inference")
    return sorted(rows, key=lambda row: order.index(row.stage))


class _Bench:
    def __init__(self, topology: str, sizes: Sequence[int], repeats: int, request: Request, space: Workspace) -> None:
        self._topology, self._sizes, self._repeats, self._space = topology, sorted(sizes), repeats, space
        self._job = functools.cache(lambda size: prepare(getattr(graphs, topology)(size), request, space))
        self._timings = functools.cache(self._time)
        self._on_cpu = self._job(self._sizes[0]).setup.provider == CPU

    def run(self, stage: _Stage) -> AuditRow:
        self._space.progress(f"{self._topology}: {stage.name}")
        # Other providers write their EPContext model while they compile.
        spans = ("compile",) if stage.build.writes and not self._on_cpu else stage.spans
        try:
            self._require_work(stage)
            figures = self._figures(stage.build, spans)
            return self._row(stage.name, _less(figures, self._figures(stage.less, spans)) if stage.less else figures)
        except _NotIsolated as why:
            return AuditRow(stage.name, self._topology, note=f"not isolated: {why}")

    def shape_inference(self) -> AuditRow:
        """The runtime infers shapes while it loads; the onnx package does so by itself."""
        from onnx import shape_inference

        def sample(size: int) -> float:
            start = time.process_time()
            shape_inference.infer_shapes(models[size])
            return (time.process_time() - start) * 1e3

        models = {size: self._job(size).model.path.read_bytes() for size in self._sizes}
        graph = shape_inference.infer_shapes(models[self._sizes[0]]).graph
        if len(graph.value_info) + len(graph.output) < len(graph.node):
            return AuditRow("shape_inference", self._topology, note="not isolated: onnx infers only in sorted graphs")
        row = self._row("shape_inference", self._sweep(Sweep(sample, _BUDGET)))
        return msgspec.structs.replace(row, note="; ".join(filter(None, ["by onnx, not the runtime", row.note])))

    def _require_work(self, stage: _Stage) -> None:
        if stage.build.writes and not self._nodes_left(stage.build):
            raise _NotIsolated("no model was written")
        if not stage.removes_nodes_of:
            return
        if not self._on_cpu:
            raise _NotIsolated("a graph that this provider has compiled cannot be read back to count its nodes")
        kept = self._nodes_left(stage.build)
        before = self._nodes_left(stage.less or replace(stage.build, disabled=stage.spans))
        if kept >= before:
            raise _NotIsolated(f"{kept} of {before} nodes are left, with it or without")

    def _nodes_left(self, build: _Build) -> int:
        folder = self._space.new_folder()
        self._build(self._sizes[0], replace(build, writes=True), folder)
        return len(parse(written).graph.node) if (written := folder / "written.onnx").exists() else 0

    def _figures(self, build: _Build, spans: tuple[str, ...]) -> Figures:
        timings = self._timings(build)
        if not all(span in taken for repeats in timings.values() for taken in repeats for span in spans):
            raise _NotIsolated("this runtime does not report its time")
        return {size: [sum(taken[span] for span in spans) for taken in repeats] for size, repeats in timings.items()}

    def _time(self, build: _Build) -> dict[int, list[dict[str, float]]]:
        timings = defaultdict(list)

        def sample(size: int) -> float:
            timings[size].append(self._build(size, build, self._space.new_folder()))
            return timings[size][-1]["compile"]

        self._sweep(Sweep(sample, _BUDGET))
        return timings

    def _build(self, size: int, build: _Build, folder: Path) -> dict[str, float]:
        level = "ORT_ENABLE_EXTENDED" if build.optimised else "ORT_DISABLE_ALL"
        options: dict[str, Any] = {"graph_optimization_level": level, "disabled_optimizers": list(build.disabled)}
        options["log_severity_level"] = 1
        if build.writes and self._on_cpu:
            options["optimized_model_filepath"] = str(folder / "written.onnx")
        elif build.writes:
            options |= {"ep.context_enable": "1", "ep.context_file_path": str(folder / "written.onnx")}
        job, log = self._job(size), folder / "log"
        with started(job.tuned(options, {"ORTPERF_WORKER_LOG": str(log)}), self._space, until="compile") as (session,):
            phases = {phase: t.cpu_ms if job.setup.serial else t.wall_ms for phase, t in session.taken.items()}
        return phases | build_log.spans(log.read_text(errors="replace"))

    def _sweep(self, sweep: Sweep) -> Figures:
        sweep.climb(self._sizes)
        sweep.budget = _REPEAT_BUDGET
        for size in list(sweep.figures) * (self._repeats - 1):
            sweep.take(size)
        return sweep.figures

    def _row(self, stage: str, figures: Figures) -> AuditRow:
        medians = {size: round_ms(statistics.median_low(values)) for size, values in figures.items()}
        skipped = [size for size in self._sizes if size > max(figures)]
        note = f"skipped {', '.join(map(str, skipped))}: over {_BUDGET} s" if skipped else ""
        if len(figures) < growth.FEWEST_SIZES:
            return AuditRow(stage, self._topology, medians, note=note or "too few sizes stand out from the noise")
        exponent, low, high = (round(value, 2) for value in growth.fit(figures, _FLOOR_MS))
        return AuditRow(stage, self._topology, medians, exponent, low, high, note)


def _less(figures: Figures, others: Figures) -> Figures:
    """A difference of two timings means something only well above their noise."""
    base = {size: growth.typical(values) for size, values in others.items() if size in figures}
    added = {size: [value - base[size] for value in figures[size]] for size in base}
    clear = {size: values for size, values in added.items() if growth.typical(values) > base[size] / 4}
    if max(added) not in clear:
        raise _NotIsolated("it adds no measurable time to building the session")
    return clear
