"""Reading the profiler's trace, and OpenVINO's counters, into time by node."""

import csv
import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError
from ..results import Operator
from ..settings.runtime import OPENVINO

_SUFFIX = "_kernel_time"
_UNSETTLED_RUNS = 2  # the first allocates, and the second lays out the memory pattern

Shapes = list[tuple[str, list[int]]]


@dataclass
class Execution:
    """One execution of one node."""

    node: str
    type: str
    provider: str
    start: int
    end: int
    own_us: float  # without the nodes of its subgraphs
    facts: dict[str, Any]  # as the profiler wrote them. Few are wanted, of thousands of steps
    nested: bool = False

    @property
    def inputs(self) -> Shapes:
        return [pair for item in self.facts.get("input_type_shape", ()) for pair in item.items()]

    @property
    def outputs(self) -> Shapes:
        return [pair for item in self.facts.get("output_type_shape", ()) for pair in item.items()]

    @property
    def arena(self) -> tuple[int, int] | None:
        """Bytes in use and held, after it ran."""
        in_use = self.facts.get("mem_bytes_requested_in_use", self.facts.get("mem_bytes_in_use"))
        return None if in_use is None else (int(in_use), int(self.facts.get("mem_arena_held", 0)))


def read_events(path: Path) -> list[dict[str, Any]]:
    try:
        return list(json.loads(path.read_text(encoding="utf-8", errors="replace"), strict=False))
    except (OSError, ValueError):
        raise OrtPerfError("the runtime's profile is missing or cut short. Is the temporary folder full?") from None


def split_runs(events: list[dict[str, Any]]) -> list[list[Execution]]:
    runs: list[list[Execution]] = [[]]
    for event in events:
        if event["name"] == "model_run":
            runs.append([])
        elif event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
            _add(runs[-1], event)
    return runs[:-1]


def operators(runs: list[list[Execution]]) -> list[Operator]:
    settled = runs[_UNSETTLED_RUNS:] or runs[-1:]
    times: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * len(settled))
    steps: dict[tuple[str, str], list[Execution]] = defaultdict(list)
    for index, run in enumerate(settled):
        for step in run:
            times[step.node, step.type][index] += step.own_us / 1e3
            steps[step.node, step.type].append(step)
    rows = []
    for key, (first, *rest) in steps.items():
        shapes = " ".join("x".join(map(str, shape)) or "scalar" for _, shape in first.inputs[:2])
        rows.append((*key, first.provider, (1 + len(rest)) / len(settled), _undisturbed(times[key]), shapes))
    return _with_shares(rows)


def merge_openvino(nodes: list[Operator], events: list[dict[str, Any]], folder: Path) -> list[Operator] | None:
    """Replace OpenVINO's partitions by their layers. None if this build gave no counters.

    The plugin provider puts them into the trace, and the built-in one into files.
    """
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for event in events:
        if event.get("args", {}).get("ov_status") == "EXECUTED":
            times[event["name"], event["args"].get("ov_node_type", "Layer")].append(event["dur"] / 1e3)
    for file in () if times else sorted(folder.glob("*.csv")):
        with file.open(newline="", encoding="utf-8", errors="replace") as stream:
            for row in csv.DictReader(stream, skipinitialspace=True, restval=""):
                micros = row.get("Real Time (us)", "").strip()
                if row.get("Status", "").strip() == "EXECUTED" and micros.replace(".", "", 1).isdecimal():
                    times[row["Layer Name"], row["Layer Type"]].append(float(micros) / 1e3)
    if not times:
        return None
    rows = [(n.node, n.type, n.provider, n.calls, n.time_ms, n.shapes) for n in nodes if n.provider != OPENVINO]
    return _with_shares(rows + [(*key, OPENVINO, 1.0, _undisturbed(ms), "") for key, ms in times.items()])


def _undisturbed(times: list[float]) -> float:
    """The mean of the faster half: noise only adds, and single readings are whole microseconds."""
    return statistics.fmean(sorted(times)[: (len(times) + 1) // 2])


def _with_shares(rows: list[tuple[str, str, str, float, float, str]]) -> list[Operator]:
    total = sum(row[4] for row in rows) or 1.0
    return [
        Operator(node, kind, provider, round(calls, 2), round(ms, 5), round(ms / total, 5), shapes)
        for node, kind, provider, calls, ms, shapes in sorted(rows, key=lambda row: -row[4])
    ]


def _add(run: list[Execution], event: dict[str, Any]) -> None:
    facts = event["args"]
    step = Execution(
        node=event["name"].removesuffix(_SUFFIX),
        # A compiled partition's type is a name with a hash in it.
        type="Partition" if "ExecutionProvider" in facts["op_name"] or "-EP-" in facts["op_name"] else facts["op_name"],
        provider=facts["provider"],
        start=event["ts"],
        end=event["ts"] + event["dur"],
        own_us=event["dur"],
        facts=facts,
    )
    # The nodes of a subgraph are written before the node that ran them.
    for inner in reversed(run) if step.type in ("If", "Loop", "Scan") or step.type.endswith("Search") else ():
        if inner.start < step.start:
            break
        if not inner.nested:
            inner.nested = True
            step.own_us = max(0, step.own_us - (inner.end - inner.start))
    run.append(step)
