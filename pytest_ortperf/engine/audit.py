"""How each stage of building a session grows with the size of the graph."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from .. import graphs
from ..judge import growth
from ..measure.job import Job
from ..measure.session import started
from ..measure.workspace import Workspace, workspace
from ..results import AuditRow
from ..settings.runtime import CPU
from ..units import round_ms
from ..workload.model import parse
from .jobs import prepare
from .request import Request
from .scaling import Sweep

_CSE = "CommonSubexpressionElimination"
_FOLDING = "ConstantFolding"
_FUSIONS = ["MatMulAddFusion", "QuickGeluFusion"]
_OFF = {"graph_optimization_level": "ORT_DISABLE_ALL"}
_BUDGET = 30  # seconds for one stage on one graph
_REPEAT_BUDGET = 6
_FLOOR_MS = 1.0


def _optimised(*disabled: str) -> dict[str, Any]:
    return {"graph_optimization_level": "ORT_ENABLE_EXTENDED", "disabled_optimizers": list(disabled)}


_NONE = _optimised(_CSE, _FOLDING, *_FUSIONS)


@dataclass(frozen=True)
class _Stage:
    """An optimiser's time is that of a session built with it, less that of one built without."""

    name: str
    options: dict[str, Any]
    without: dict[str, Any] | None = None
    removes_nodes_of: tuple[str, ...] = ()  # the graphs it has work on; all, if empty
    phase: str = "compile"
    writes: bool = False


_STAGES = (
    _Stage("load", _OFF, phase="load"),
    _Stage("build", _OFF),
    _Stage("common_subexpressions", _optimised(_FOLDING, *_FUSIONS), _NONE),
    _Stage("constant_folding", _optimised(_CSE, *_FUSIONS), _NONE, ("reverse_constant_chain",)),
    _Stage("dead_node_removal", _NONE, _OFF, ("dead_fanout",)),
    _Stage("fusion", _optimised(_CSE, _FOLDING), _NONE, ("silu_chain", "matmul_add_pairs")),
    _Stage("write_model", _OFF, _OFF, writes=True),
)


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
        self._sweeps: dict[str, Sweep] = {}
        self._loads: dict[int, list[float]] = {}

    def run(self, stage: _Stage) -> AuditRow:
        self._space.progress(f"{self._topology}: {stage.name}")
        if why := self._unproven(stage):
            return AuditRow(stage.name, self._topology, note=f"not isolated: {why}")
        figures = self._times(stage.options, stage.writes)
        if stage.phase == "load":
            figures = dict(self._loads)
        if stage.without is None:
            return (
                self._row(stage.name, figures) if figures else AuditRow(stage.name, self._topology, note="not isolated")
            )
        others = {size: growth.typical(values) for size, values in self._times(stage.without, False).items()}
        added = {size: [value - others[size] for value in figures[size]] for size in figures if size in others}
        # A difference of two timings means something only well above their noise.
        clear = {size: values for size, values in added.items() if min(values) > max(others[size] / 4, _FLOOR_MS)}
        if max(added) not in clear:
            return AuditRow(stage.name, self._topology, note="adds no measurable time to building the session")
        return self._row(stage.name, clear)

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
        row = self._row("shape_inference", self._sweep(Sweep(sample, _BUDGET)).figures)
        return msgspec.structs.replace(row, note="; ".join(filter(None, ["by onnx, not the runtime", row.note])))

    def _unproven(self, stage: _Stage) -> str | None:
        """Why the stage cannot be shown to do its work here."""
        if not (stage.removes_nodes_of or stage.writes):
            return None
        job = self._job(self._sizes[0])
        if job.setup.provider != CPU and not stage.writes:
            return "a graph that this provider has compiled cannot be read back to count its nodes"
        kept = self._nodes_left(job, stage.options)
        if stage.writes:
            return None if kept else "no model was written"
        assert stage.without
        before = self._nodes_left(job, stage.without)
        return None if kept < before else f"{kept} of {before} nodes are left, with it or without"

    def _nodes_left(self, job: Job, options: dict[str, Any]) -> int:
        path = self._space.new_folder() / "written.onnx"
        self._build(job, options | self._writing(job, str(path)))
        return len(parse(path).graph.node) if path.exists() else 0

    def _writing(self, job: Job, path: str) -> dict[str, Any]:
        if job.setup.provider == CPU:
            return {"optimized_model_filepath": path}
        return {"ep.context_enable": "1", "ep.context_file_path": path}

    def _times(self, options: dict[str, Any], writes: bool) -> dict[int, list[float]]:
        def sample(size: int) -> float:
            job = self._job(size)
            written = self._writing(job, str(self._space.new_folder() / "written.onnx")) if writes else {}
            taken = self._build(job, options | written)
            if "load" in taken:
                self._loads.setdefault(size, []).append(taken["load"])
            return taken["compile"]

        key = repr((options, writes))
        if key not in self._sweeps:
            self._sweeps[key] = self._sweep(Sweep(sample, _BUDGET))
        return self._sweeps[key].figures

    def _build(self, job: Job, options: dict[str, Any]) -> dict[str, float]:
        job = replace(job, setup=msgspec.structs.replace(job.setup, options=job.setup.options | options))
        with started([job], self._space, until="compile") as (session,):
            clock = "cpu_ms" if job.setup.serial else "wall_ms"
            return {phase: taken[clock] for phase, taken in session.taken.items()}

    def _sweep(self, sweep: Sweep) -> Sweep:
        for size in self._sizes:
            if not sweep.take(size):
                break
        sweep.budget = _REPEAT_BUDGET
        for size in list(sweep.figures) * (self._repeats - 1):
            sweep.take(size)
        return sweep

    def _row(self, stage: str, figures: dict[int, list[float]]) -> AuditRow:
        medians = {size: round_ms(growth.typical(values)) for size, values in figures.items()}
        skipped = [size for size in self._sizes if size > max(figures)]
        note = f"skipped {', '.join(map(str, skipped))}: over {_BUDGET} s" if skipped else ""
        if len(figures) < growth.FEWEST_SIZES:
            return AuditRow(
                stage, self._topology, medians, note=note or "too few sizes above the noise for an exponent"
            )
        exponent, low, high = (round(value, 2) for value in growth.fit(figures, _FLOOR_MS))
        return AuditRow(stage, self._topology, medians, exponent, low, high, note)
