"""Outputs that are fed back as inputs, and the steps of a generation."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..errors import OrtPerfError
from ..samples import Part
from ..units import listed
from ..worker.messages import Recurrence
from . import convert, proto
from .axes import ShapedInput
from .facts import Facts
from .fills import Blank
from .inputs import Workload
from .signature import Port, Signature, shapes_fit

# Exporters name the output that continues a cache by making one of these replacements in the input's name.
_INPUT_TO_OUTPUT = (("past_key_values", "present"), ("past", "present"), ("_in", "_out"), ("input", "output"))
# Inputs of these kinds are carried from one token to the next.
_CARRIED_KINDS = ("cache", "encoder cache", "recurrent state")
# The values of these kinds of input change as the cache grows, even where their shapes do not.
_KINDS_THAT_FOLLOW_THE_LENGTH = ("cache switch", "cached length", "total length", "last position", "positions")
_MOST_DECODE_PARTS = 4
_FEWEST_STEPS_IN_A_PART = 3


def with_feedback(workload: Workload, signature: Signature, feedback: Mapping[str, str]) -> Workload:
    """Add the user's `feedback`, which names the input that each of some outputs goes into."""
    inputs = {port.name: port for port in signature.inputs}
    outputs = {port.name: port for port in signature.outputs}
    for output, name in feedback.items():
        if output not in outputs:
            raise _bad_feedback(f"the model has no output {output!r}", workload, signature, {})
        if name not in inputs:
            raise _bad_feedback(f"the model has no input {name!r}", workload, signature, {})
        if not (_types_fit(outputs[output], inputs[name]) and shapes_fit(outputs[output].dims, inputs[name].dims)):
            raise _bad_feedback(f"{output!r} has another type or shape than {name!r}", workload, signature, {})
    return replace(workload, recurrence=Recurrence(dict(feedback)))


def check_feedback(workload: Workload, signature: Signature, shapes: Mapping[str, Any]) -> None:
    """Raise unless each output that is fed back came out in the shape of its input. `shapes` has the outputs'."""
    if workload.recurrence.sequence:  # In a generation, the cache is meant to grow.
        return
    for output, name in workload.recurrence.feedback.items():
        fed_shape = list(convert.shape_of(workload.feeds[0][name]))
        if list(shapes[output]) != fed_shape:
            cause = f"{output!r} has the shape {shapes[output]}, and {name!r} {fed_shape}"
            raise _bad_feedback(cause, workload, signature, shapes)


def _bad_feedback(cause: str, workload: Workload, signature: Signature, shapes: Mapping[str, Any]) -> OrtPerfError:
    """Make the error, with the settings that would work. `shapes` has the outputs' real shapes, if it has run."""
    fitting = []
    for output in signature.outputs:
        output_shape = shapes.get(output.name, output.dims)
        for port in signature.inputs:
            if _types_fit(output, port) and shapes_fit(output_shape, workload.shaped[port.name].shape):
                fitting.append(f'{{"{output.name}": "{port.name}"}}')
    hint = " A cache that grows is fed back by generate=." if has_cache(workload) else ""
    return OrtPerfError(
        f"feedback: {cause}. Pairs of output and input that would fit: {listed(fitting, 8) or 'none'}.{hint}"
    )


def _types_fit(output: Port, port: Port) -> bool:
    return output.container == "tensor" and output.element == port.element and port.element != "string"


def has_cache(workload: Workload) -> bool:
    return any(item.rule.kind == "cache" for item in workload.shaped.values())


def with_generation(workload: Workload, signature: Signature, facts: Facts, tokens: int, seed: int) -> Workload:
    """Add the steps that follow the prompt. The tokens are chosen beforehand, so any two models do the same work."""
    if len(workload.feeds) > 1:
        raise OrtPerfError("generate= takes one prompt, not a list of inputs or sizes. Parametrize the test instead.")
    feedback, kept = _carried_outputs(workload, signature)
    if not feedback:
        raise OrtPerfError(
            "generate= needs a decoder with a key-value cache, and no input looks like one. Export it with its cache "
            '(Optimum: --task text-generation-with-past), or name it with feedback={"present": "past"}.'
        )
    prompt_length = workload.sizes["past"] + workload.sizes["sequence"]
    final_length = prompt_length + tokens - 1  # The last token is never fed back.
    if facts.max_positions and final_length > facts.max_positions:
        raise OrtPerfError(
            f"a prompt of {prompt_length} tokens and generate={tokens} exceed the model's {facts.max_positions} "
            "positions. Generate fewer, or shorten the prompt with dims=."
        )

    changing = {}
    for name, item in workload.shaped.items():
        if name in workload.feeds[0] and name not in feedback.values() and _changes_with_each_token(item):
            changing[name] = item
    steps = []
    for past in range(prompt_length, final_length):
        steps.append({name: _value_in_a_step(item, workload, past, seed) for name, item in changing.items()})
    buffers = _shared_buffers(workload, feedback, final_length)
    recurrence = Recurrence(feedback=feedback, sequence=True, kept=kept, buffers=buffers)
    return replace(workload, steps=steps, recurrence=recurrence)


def _carried_outputs(workload: Workload, signature: Signature) -> tuple[dict[str, str], dict[str, str]]:
    """Return two maps from outputs to inputs: those fed back at each step, and those kept from the first step."""
    feedback = dict(workload.recurrence.feedback)
    kept = {}
    for name, item in workload.shaped.items():
        kind = item.rule.kind
        is_carried = kind in _CARRIED_KINDS or name.startswith("past")
        if not is_carried or name in feedback.values():
            continue
        output = _output_that_continues(name, signature)
        if kind == "encoder cache":
            if output and not workload.sizes["past"]:  # Only a step without a past computes it.
                kept[output] = name
        elif output:
            feedback[output] = name
        elif kind == "cache":
            raise OrtPerfError(
                f'generate: no output continues the cache {name!r}. Name it with feedback={{"...": "{name}"}}.'
            )
    return feedback, kept


def _output_that_continues(name: str, signature: Signature) -> str | None:
    candidates = [name.replace(old, new) for old, new in _INPUT_TO_OUTPUT]
    candidates += [f"{name}_out", f"new_{name}", f"out_{name}"]
    outputs = {port.name for port in signature.outputs}
    return next((candidate for candidate in candidates if candidate in outputs), None)


def _changes_with_each_token(item: ShapedInput) -> bool:
    if item.rule.kind == "encoder cache":
        return False
    return item.rule.kind in _KINDS_THAT_FOLLOW_THE_LENGTH or "sequence" in item.meanings or "total" in item.meanings


def _value_in_a_step(item: ShapedInput, workload: Workload, past: int, seed: int) -> Any:
    """Make the input's value for the step that adds one token to `past` cached ones."""
    lengths = {"sequence": 1, "total": past + 1}
    blank = Blank(
        name=item.port.name,
        element=item.port.element,
        shape=tuple(axis.size if axis.is_fixed else lengths.get(axis.meaning, axis.size) for axis in item.axes),
        seed=seed + past,
        rows=item.use.rows,
        sizes={**workload.sizes, **lengths, "past": past},
        described_length=1,
    )
    values, _ = item.rule.fill(blank)
    return convert.cast(values, item.port.element)


def _shared_buffers(workload: Workload, feedback: Mapping[str, str], final_length: int) -> dict[str, int]:
    """Return the caches whose past and present can share one buffer, each with the tokens that this must hold."""
    buffers = {}
    for name in feedback.values():
        item = workload.shaped[name]
        if item.use.is_updated_in_place and len(item.axes) == 4:  # Its axes are batch, heads, tokens and features.
            buffers[name] = item.shape[2] if item.use.window else final_length
    return buffers


def generation_parts(steps: int) -> list[Part]:
    """Split a generation into the parts that are judged: the prompt, and some stretches of the later tokens.

    Late tokens are judged apart from early ones, which would dilute a cost that grows with the cache.
    """
    parts = [Part(quantity="first_token")]
    if not steps:
        return parts
    count = max(1, min(_MOST_DECODE_PARTS, steps // _FEWEST_STEPS_IN_A_PART))
    cuts = [1 + steps * index // count for index in range(count + 1)]  # Feed 0 is the prompt.
    for start, end in pairwise(cuts):
        label = f"tokens {start + 1} to {end}" if count > 1 else ""
        parts.append(Part(feeds=tuple(range(start, end)), label=label, quantity="decode"))
    return parts


def token_bytes(workload: Workload) -> int:
    """Return how much one more token adds to the cache."""
    total = 0
    for item in workload.shaped.values():
        if item.is_cache_of_tokens:
            total += proto.byte_count(item.port.element, [axis.size for axis in item.axes if axis.meaning != "past"])
    return total


def decoder_note(workload: Workload) -> str:
    past = workload.sizes["past"]
    new = workload.sizes["sequence"]
    if not past:
        work = f"a prompt of {new} tokens"
    elif new == 1:
        work = f"one decode step, after {past} cached tokens"
    else:
        work = f"a chunk of {new} tokens, after {past} cached"
    return f"this decoder was timed on {work}. For tokens a second, pass generate=32"
