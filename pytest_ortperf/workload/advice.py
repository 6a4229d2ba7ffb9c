"""What to tell the user when a model refuses its inputs, or answers them oddly."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import OrtPerfError
from ..units import listed
from .axes import ShapedInput
from .flow import Flow
from .inputs import Workload
from .model import Model, is_ort, parse

_MOST_INPUTS_SHOWN = 6
# This is how the runtime's errors name a node: by its operator, and then by its own name.
_FAILING_NODE = re.compile(r"while running (\w+) node\. Name:'([^']*)'")


def feeders_of_the_failing_node(model: Model, error_text: str) -> list[str]:
    """Return the values that flow into the node which the runtime's error names, the nearest first."""
    named_nodes = _FAILING_NODE.findall(error_text)
    if not named_nodes or is_ort(model.path):
        return []
    op_type, name = named_nodes[-1]  # An error inside a subgraph names the outer nodes first.
    return Flow(parse(model.path)).upstream(op_type, name)


def empty_inputs(workload: Workload) -> list[str]:
    """Return a note for each guessed input that has no elements. A cache is left out, since it may well start empty."""
    notes = []
    for name, shaped in workload.shaped.items():
        if name in workload.generated and 0 in shaped.shape and not shaped.is_any_cache:
            notes.append(
                f"input {name!r} {workload.infos[name].signature} is empty, so there may be no work to time. Give it "
                "a size with shapes= or dims=; if the model itself declares the 0, export it again with a named "
                "dimension"
            )
    return notes


def on_refusal(workload: Workload, error_text: str, upstream: Sequence[str] = ()) -> str:
    """Name the inputs that may be at fault, and give the settings that override them.

    `upstream` has the values that flow into the failing node, the nearest first.
    """
    feeders = [name for name in upstream if name in workload.shaped]
    lead = ""
    if feeders:
        lead = f"The failing node is fed by {listed([repr(name) for name in feeders], 3)}. "
    suspects = _suspects(workload, error_text, feeders)
    if not suspects:
        given = ", ".join(f"{name} {info.signature}" for name, info in workload.infos.items())
        return f"{lead}Every input was given: {given}"

    lines = [f"{lead}These inputs were guessed:"]
    for suspect in suspects:
        info = workload.infos[suspect.port.name]
        lines.append(f"  {suspect.port.name} {info.signature}: {info.why}")
    real_values = f"real values: inputs={{{json.dumps(suspects[0].port.name)}: ...}}"
    with_guessed_sizes = [suspect for suspect in suspects if suspect.has_guessed_size]
    if with_guessed_sizes:
        lines += _lines_that_override_sizes(with_guessed_sizes, workload)
        lines.append(f"or give {real_values}")
    else:
        lines.append(f"Give {real_values}")
    return "\n".join(lines)


def _suspects(workload: Workload, error_text: str, feeders: Sequence[str]) -> list[ShapedInput]:
    """Return the guessed inputs that are most likely to be at fault, the likeliest first."""

    def likelihood(shaped: ShapedInput) -> tuple[bool, ...]:
        name = shaped.port.name
        is_nearest_feeder = name in feeders[:1]
        is_named_in_the_error = bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", error_text))
        return is_nearest_feeder, is_named_in_the_error, not shaped.is_any_cache, shaped.has_guessed_size

    guessed = [shaped for name, shaped in workload.shaped.items() if name in workload.generated]
    return sorted(guessed, key=likelihood, reverse=True)[:_MOST_INPUTS_SHOWN]


def _lines_that_override_sizes(suspects: Sequence[ShapedInput], workload: Workload) -> list[str]:
    shapes = ", ".join(f"{json.dumps(suspect.port.name)}: {_shape_with_gaps(suspect)}" for suspect in suspects)
    lines = [f"Put sizes that the model takes in place of the dots: shapes={{{shapes}}}"]

    meanings = {axis.declared: axis.meaning for suspect in suspects for axis in suspect.axes}
    names = [name for name in workload.dims if name.isidentifier() and name in meanings and meanings[name] != "batch"]
    if names:
        dims = ", ".join(f"{json.dumps(name)}: ..." for name in names)
        lines.append(f"or, by dimension: dims={{{dims}}}")
    return lines


def _shape_with_gaps(shaped: ShapedInput) -> str:
    """Write the shape as a tuple, with dots for the guessed sizes, since those may be what failed."""
    sizes = [str(axis.size) if axis.is_fixed or axis.meaning == "batch" else "..." for axis in shaped.axes]
    if len(sizes) == 1:
        return f"({sizes[0]},)"
    return f"({', '.join(sizes)})"


def check_cache(workload: Workload, output_shapes: Mapping[str, Any]) -> None:
    """Raise unless a decode step returned a cache of the past and the new tokens. Otherwise it did other work."""
    past = workload.sizes["past"]
    new = workload.sizes["sequence"]
    if not past:
        return
    for name, shaped in workload.shaped.items():
        if not shaped.is_cache_of_tokens:
            continue
        axis = shaped.meanings.index("past")
        if shaped.axes[axis].is_fixed:  # A buffer of fixed length does not grow.
            continue
        for output in (name.replace("past_key_values", "present"), name.replace("past", "present")):
            shape = output_shapes.get(output, ())
            if len(shape) == len(shaped.shape) and shape[axis] != past + new:
                raise OrtPerfError(
                    f"with past={past} and {new} new, {output!r} should hold {past + new} tokens but holds "
                    f"{shape[axis]}: this was no decode step. Set the cache and its switch with inputs= or shapes=."
                )
