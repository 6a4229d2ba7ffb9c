"""Outputs that are fed back, and the steps of a generation."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..errors import OrtPerfError
from ..samples import Part
from ..units import listed
from ..worker.messages import Recurrence
from . import convert, proto
from .axes import Shaped
from .facts import Facts
from .fills import Slot
from .inputs import Workload
from .signature import Port, Signature

_OUTPUT_NAMES = (("past_key_values", "present"), ("past", "present"), ("_in", "_out"), ("input", "output"))
_FOLLOWS_THE_LENGTH = ("cache switch", "cached length", "total length", "last position", "positions")
_CARRIED = ("cache", "encoder cache", "recurrent state")
_DECODE_PARTS = 4
_FEWEST_STEPS_A_PART = 3


def with_feedback(workload: Workload, signature: Signature, feedback: Mapping[str, str]) -> Workload:
    inputs, outputs = ({port.name: port for port in side} for side in (signature.inputs, signature.outputs))
    for output, name in feedback.items():
        if output not in outputs or name not in inputs:
            wrong = f"no output {output!r}" if output not in outputs else f"no input {name!r}"
            raise refusal(f"the model has {wrong}", workload, signature, {})
        if not _fits(outputs[output], inputs[name], None, None):
            raise refusal(f"{output!r} has another type or shape than {name!r}", workload, signature, {})
    return replace(workload, recurrence=Recurrence(dict(feedback)))


def check_feedback(workload: Workload, signature: Signature, shapes: Mapping[str, Any]) -> None:
    for output, name in () if workload.recurrence.sequence else workload.recurrence.feedback.items():
        if list(shapes[output]) != (fed := list(convert.shape_of(workload.feeds[0][name]))):
            raise refusal(f"{output!r} has the shape {shapes[output]}, and {name!r} {fed}", workload, signature, shapes)


def refusal(cause: str, workload: Workload, signature: Signature, shapes: Mapping[str, Any]) -> OrtPerfError:
    fitting = [
        f'{{"{output.name}": "{port.name}"}}'
        for output in signature.outputs
        for port in signature.inputs
        if _fits(output, port, shapes.get(output.name), workload.shaped[port.name].shape)
    ]
    hint = " A cache that grows is fed back by generate=." if has_cache(workload) else ""
    return OrtPerfError(
        f"feedback: {cause}. Pairs of output and input that would fit: {listed(fitting, 8) or 'none'}.{hint}"
    )


def _fits(output: Port, port: Port, shape: Any, fed: Any) -> bool:
    dims, wanted = output.dims if shape is None else shape, port.dims if fed is None else fed
    if (output.element, output.container) != (port.element, "tensor") or port.element == "string":
        return False
    if dims is None or wanted is None:
        return True
    return len(dims) == len(wanted) and all(
        a == b for a, b in zip(dims, wanted) if isinstance(a, int) and isinstance(b, int)
    )


def has_cache(workload: Workload) -> bool:
    return any(item.rule.kind == "cache" for item in workload.shaped.values())


def with_generation(workload: Workload, signature: Signature, facts: Facts, tokens: int, seed: int) -> Workload:
    """The tokens are chosen beforehand, so that any two models do the same work."""
    if len(workload.feeds) > 1:
        raise OrtPerfError("generate= takes one prompt, not a list of inputs or sizes. Parametrize the test instead.")
    feedback, kept = dict(workload.recurrence.feedback), dict[str, str]()
    outputs = {port.name for port in signature.outputs}
    for name, item in workload.shaped.items():
        candidates = [*(name.replace(*pair) for pair in _OUTPUT_NAMES), f"{name}_out", f"new_{name}", f"out_{name}"]
        output = next((candidate for candidate in candidates if candidate in outputs), None)
        if name in feedback.values() or not (item.rule.kind in _CARRIED or name.startswith("past")):
            continue
        if item.rule.kind == "encoder cache":  # only a step without a past computes it
            kept |= {output: name} if output and not workload.sizes["past"] else {}
        elif output:
            feedback[output] = name
        elif item.rule.kind == "cache":
            raise OrtPerfError(
                f'generate: no output continues the cache {name!r}. Name it with feedback={{"...": "{name}"}}.'
            )
    if not feedback:
        raise OrtPerfError(
            "generate= needs a decoder with a key-value cache, and no input looks like one. Export it with its cache "
            '(Optimum: --task text-generation-with-past), or name it with feedback={"present": "past"}.'
        )
    start = workload.sizes["past"] + workload.sizes["sequence"]
    if facts.max_positions and start + tokens - 1 > facts.max_positions:
        raise OrtPerfError(
            f"a prompt of {start} tokens and generate={tokens} exceed the model's {facts.max_positions} positions. "
            "Generate fewer, or shorten the prompt with dims=."
        )
    changing = [
        item
        for name, item in workload.shaped.items()
        if name not in feedback.values() and name in workload.feeds[0] and item.rule.kind != "encoder cache"
        if item.rule.kind in _FOLLOWS_THE_LENGTH or {"sequence", "total"} & set(item.meanings)
    ]
    steps = [
        {item.port.name: _value(item, workload, facts, past, seed) for item in changing}
        for past in range(start, start + tokens - 1)
    ]
    buffers = {
        name: workload.shaped[name].shape[2] if facts.of(name).window else start + tokens - 1
        for name in feedback.values()
        if facts.of(name).in_place and len(workload.shaped[name].shape) == 4
    }
    return replace(workload, steps=steps, recurrence=Recurrence(feedback, True, kept, buffers))


def _value(item: Shaped, workload: Workload, facts: Facts, past: int, seed: int) -> Any:
    port, lengths = item.port, {"sequence": 1, "total": past + 1}
    axes = zip(item.shape, item.meanings, port.dims or [None] * len(item.shape))
    shape = tuple(size if isinstance(dim, int) else lengths.get(meaning, size) for size, meaning, dim in axes)
    sizes = {**workload.sizes, **lengths, "past": past}
    slot = Slot(port.name, port.element, shape, seed + past, facts.of(port.name).rows, sizes, 1)
    return convert.cast(item.rule.fill(slot)[0], port.element)


def generation_parts(steps: int) -> list[Part]:
    """Late tokens are judged apart from early ones, which would dilute a cost that grows with the cache."""
    count = max(1, min(_DECODE_PARTS, steps // _FEWEST_STEPS_A_PART))
    cuts = [1 + steps * index // count for index in range(count + 1)]
    decode = [
        Part(tuple(range(a, b)), f"tokens {a + 1} to {b}" if count > 1 else "", "decode") for a, b in pairwise(cuts)
    ]
    return [Part(quantity="first_token"), *decode] if steps else [Part(quantity="first_token")]


def token_bytes(workload: Workload) -> int:
    """What one more token adds to the cache."""
    caches = [item for item in workload.shaped.values() if item.rule.kind == "cache" and "past" in item.meanings]
    shapes = [(item, [n for n, meaning in zip(item.shape, item.meanings) if meaning != "past"]) for item in caches]
    return sum(proto.byte_count(item.port.element, [math.prod(shape)]) for item, shape in shapes)


def decoder_note(workload: Workload) -> str:
    past, new = workload.sizes["past"], workload.sizes["sequence"]
    what = (
        f"one decode step, after {past} cached tokens" if new == 1 else f"a chunk of {new} tokens, after {past} cached"
    )
    what = what if past else f"a prompt of {new} tokens"
    return f"this decoder was timed on {what}. For tokens a second, pass generate=32"
