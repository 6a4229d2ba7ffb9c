"""What to tell the user when a model refuses its inputs, or answers them oddly."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import OrtPerfError
from ..units import listed
from .axes import Shaped
from .flow import Flow
from .inputs import Workload
from .model import Model, is_ort, parse

_SHOWN = 6


_FAILING_NODE = re.compile(r"while running (\w+) node\. Name:'([^']*)'")


def feeders_of_the_failing_node(model: Model, complaint: str) -> list[str]:
    failing = _FAILING_NODE.findall(complaint)
    return Flow(parse(model.path)).upstream(*failing[-1]) if failing and not is_ort(model.path) else []


def empty_inputs(workload: Workload) -> list[str]:
    """Notes on guesses that leave the model no work. A cache may well start empty."""
    return [
        f"input {name!r} {workload.infos[name].signature} is empty, so there may be no work to time. Give it a size "
        "with shapes= or dims=; if the model itself declares the 0, export it again with a named dimension"
        for name, item in workload.shaped.items()
        if name in workload.generated and 0 in item.shape and "cache" not in item.rule.kind
    ]


def on_refusal(workload: Workload, complaint: str, upstream: Sequence[str] = ()) -> str:
    """The inputs that may be at fault, and the line that overrides them."""
    items = [item for name, item in workload.shaped.items() if name in workload.generated]
    feeders = [name for name in upstream if name in workload.shaped]
    # Those that feed the failing node or that the runtime names come first, then those with guessed sizes.
    items.sort(
        key=lambda item: (
            item.port.name not in feeders[:1],
            not re.search(rf"(?<![\w.]){re.escape(item.port.name)}(?![\w.])", complaint),
            "cache" in item.rule.kind,
            not item.guessed,
        )
    )
    lead = f"The failing node is fed by {listed(list(map(repr, feeders)), 3)}. " if feeders else ""
    if not items:
        return f"{lead}Every input was given: " + ", ".join(f"{n} {i.signature}" for n, i in workload.infos.items())
    items = items[:_SHOWN]
    lines = [f"{lead}These inputs were guessed:"]
    for item in items:
        info = workload.infos[item.port.name]
        lines.append(f"  {item.port.name} {info.signature}: {info.why}")
    free = [item for item in items if item.guessed]
    if free:
        shapes = ", ".join(f"{json.dumps(item.port.name)}: {_with_gaps(item)}" for item in free)
        lines.append(f"Put sizes that the model takes in place of the dots: shapes={{{shapes}}}")
    named = {dim: meaning for item in free for dim, meaning in zip(item.port.dims or (), item.meanings)}
    if dims := [name for name in workload.dims if name.isidentifier() and named.get(name, "batch") != "batch"]:
        lines.append(f"or, by dimension: dims={{{', '.join(f'{json.dumps(name)}: ...' for name in dims)}}}")
    lines.append(f"{'or give' if free else 'Give'} real values: inputs={{{json.dumps(items[0].port.name)}: ...}}")
    return "\n".join(lines)


def _with_gaps(item: Shaped) -> str:
    """The guessed sizes are left open, since they may be what failed."""
    axes = zip(item.shape, item.meanings, item.port.dims or [None] * len(item.shape))
    sizes = [str(size) if isinstance(dim, int) or meaning == "batch" else "..." for size, meaning, dim in axes]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def check_cache(workload: Workload, output_shapes: Mapping[str, Any]) -> None:
    """A decode step must return a cache of past + current tokens, or it measured something else."""
    past, current = workload.sizes["past"], workload.sizes["sequence"]
    for name, item in workload.shaped.items():
        if item.rule.kind != "cache" or "past" not in item.meanings or not past:
            continue
        axis = item.meanings.index("past")
        if item.port.dims and isinstance(item.port.dims[axis], int):
            continue  # a buffer of fixed length
        for output in (name.replace("past_key_values", "present"), name.replace("past", "present")):
            shape = output_shapes.get(output, ())
            if len(shape) == len(item.shape) and shape[axis] != past + current:
                raise OrtPerfError(
                    f"with past={past} and {current} new, {output!r} should hold {past + current} tokens but holds "
                    f"{shape[axis]}: this was no decode step. Set the cache and its switch with inputs= or shapes=."
                )
