"""Reading the profiler's trace, and OpenVINO's counters, into time by node."""

import csv
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import OrtPerfError
from ..judge.profiles import NodeRun, total_ms
from ..results import Operator
from ..settings.runtime import OPENVINO

_SUFFIX = "_kernel_time"
_UNSETTLED_RUNS = 2  # The first allocates, and the second lays out the memory pattern.

Event = dict[str, Any]
Shapes = list[tuple[str, list[int]]]  # the element type and the shape of each tensor


@dataclass
class Execution:
    """One execution of one node."""

    node: str
    type: str
    provider: str
    start: int
    whole_us: float
    own_us: float  # without the nodes of its subgraphs
    facts: dict[str, Any]  # These stay as the profiler wrote them, since only a few of thousands are ever read.
    nested: bool = False

    def tensors(self, side: Literal["input", "output"]) -> Shapes:
        return [pair for item in self.facts.get(f"{side}_type_shape", ()) for pair in item.items()]

    @property
    def arena(self) -> tuple[int, int] | None:
        """The bytes that were in use, and those that were held, after it ran."""
        in_use = self.facts.get("mem_bytes_requested_in_use", self.facts.get("mem_bytes_in_use"))
        if in_use is None:
            return None
        return int(in_use), int(self.facts.get("mem_arena_held", 0))


def read_events(path: Path) -> list[Event]:
    try:
        return list(json.loads(path.read_text(encoding="utf-8", errors="replace"), strict=False))
    except (OSError, ValueError):
        raise OrtPerfError("the runtime's profile is missing or cut short. Is the temporary folder full?") from None


def split_runs(events: Sequence[Event]) -> list[list[Execution]]:
    """The event of a whole run is written after those of its nodes."""
    runs = []
    run: list[Execution] = []
    for event in events:
        if event["name"] == "model_run":
            runs.append(run)
            run = []
        elif event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
            execution = _execution_of(event)
            if execution.type in ("If", "Loop", "Scan") or execution.type.endswith("Search"):
                _take_out_its_subgraph(execution, run)
            run.append(execution)
    return runs


def node_runs(runs: Sequence[list[Execution]]) -> list[NodeRun]:
    """What each node did in one run, in the order in which they ran."""
    settled = runs[_UNSETTLED_RUNS:] or runs[-1:]
    ms_by_run: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * len(settled))
    executions = defaultdict(list)
    for index, run in enumerate(settled):
        for execution in run:
            key = (execution.node, execution.type)
            ms_by_run[key][index] += execution.own_us / 1e3
            executions[key].append(execution)
    found = []
    for key, of_one_node in executions.items():
        first = of_one_node[0]
        node = NodeRun(
            node=first.node,
            type=first.type,
            time_ms=_undisturbed(ms_by_run[key]),
            share=0,
            calls=round(len(of_one_node) / len(settled), 2),
            inputs=_described(first.tensors("input")),
            outputs=_described(first.tensors("output")),
            provider=first.provider,
            shapes=" ".join(_shape_text(shape) for _, shape in first.tensors("input")[:2]),
        )
        found.append(node)
    return found


def operators(nodes: Sequence[NodeRun]) -> list[Operator]:
    """The rows of a profile, the dearest first."""
    total = total_ms(nodes) or 1
    rows = []
    for node in sorted(nodes, key=lambda node: -node.time_ms):
        share = round(node.time_ms / total, 5)
        rows.append(
            Operator(node.node, node.type, node.provider, node.calls, round(node.time_ms, 5), share, node.shapes)
        )
    return rows


def merge_openvino(nodes: Sequence[NodeRun], events: Sequence[Event], folder: Path) -> list[NodeRun] | None:
    """Replace OpenVINO's partitions by their layers. None if this build gave no counters.

    The plugin provider puts them into the trace, and the built-in one into files.
    """
    times = defaultdict(list)
    for name, type, ms in list(_layers_in_the_trace(events)) or _layers_in_files(folder):
        times[name, type].append(ms)
    if not times:
        return None
    layers = [NodeRun(name, type, OPENVINO, 1, _undisturbed(ms), 0) for (name, type), ms in times.items()]
    return layers + [node for node in nodes if node.provider != OPENVINO]


def _layers_in_the_trace(events: Sequence[Event]) -> Iterator[tuple[str, str, float]]:
    for event in events:
        if event.get("args", {}).get("ov_status") == "EXECUTED":
            yield event["name"], event["args"].get("ov_node_type", "Layer"), event["dur"] / 1e3


def _layers_in_files(folder: Path) -> Iterator[tuple[str, str, float]]:
    for file in sorted(folder.glob("*.csv")):
        with file.open(newline="", encoding="utf-8", errors="replace") as stream:
            for row in csv.DictReader(stream, skipinitialspace=True, restval=""):
                microseconds = row.get("Real Time (us)", "").strip()
                if row.get("Status", "").strip() == "EXECUTED" and microseconds.replace(".", "", 1).isdecimal():
                    yield row["Layer Name"], row["Layer Type"], float(microseconds) / 1e3


def _undisturbed(times: Sequence[float]) -> float:
    """The mean of the faster half: noise only adds, and single readings are whole microseconds."""
    return statistics.fmean(sorted(times)[: (len(times) + 1) // 2])


def _described(tensors: Shapes) -> tuple[str, ...]:
    return tuple(f"{element} {_shape_text(shape)}" for element, shape in tensors)


def _shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _execution_of(event: Event) -> Execution:
    facts = event["args"]
    # A compiled partition's type is a name with a hash in it.
    is_partition = "ExecutionProvider" in facts["op_name"] or "-EP-" in facts["op_name"]
    return Execution(
        node=event["name"].removesuffix(_SUFFIX),
        type="Partition" if is_partition else facts["op_name"],
        provider=facts["provider"],
        start=event["ts"],
        whole_us=event["dur"],
        own_us=event["dur"],
        facts=facts,
    )


def _take_out_its_subgraph(outer: Execution, earlier: Sequence[Execution]) -> None:
    """The nodes of a subgraph are written before the node that ran them, whose time includes theirs."""
    for inner in reversed(earlier):
        if inner.start < outer.start:
            break
        if not inner.nested:
            inner.nested = True
            outer.own_us = max(0, outer.own_us - inner.whole_us)
