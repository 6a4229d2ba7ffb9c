"""Calls whose outputs are fed back. The state stays in the runtime's own values, on its device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .calls import bind_output, device_of, ort_value
from .messages import Feed, Recurrence


def recurrent_calls(session: Any, feeds: list[Feed], recurrence: Recurrence, options: Any) -> list[Callable[[], None]]:
    """One call for each feed. Each takes the state that the call before it has left."""
    device = device_of(session)
    names = [port.name for port in session.get_outputs()]
    # These outputs are inputs of the next call, as a decoder's cache is. Each is given as (its index, the input).
    in_place = _buffers(feeds[0], recurrence, device)
    fed_back = [(names.index(output), name) for output, name in recurrence.feedback.items() if output not in in_place]
    # These come from a generation's first step alone, as the cache of an encoder's states does.
    from_the_first_step = [(names.index(output), name) for output, name in recurrence.kept.items()]
    stay_on_the_device = {*recurrence.feedback, *recurrence.kept}
    buffers = {recurrence.feedback[output]: buffer for output, buffer in in_place.items()}
    values = [{**feed, **buffers} for feed in _whole_feeds(feeds, recurrence)]
    state: dict[str, Any] = {}

    def run_bound(feed: Feed) -> Any:
        binding = session.io_binding()
        for name, value in feed.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:  # a real loop reads the rest, such as the logits
            if name in in_place:
                binding.bind_ortvalue_output(name, in_place[name])
            else:
                bind_output(binding, name, *(device if name in stay_on_the_device else ("cpu", 0)))
        session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        return binding.get_outputs()

    def call(index: int) -> None:
        restarts = recurrence.sequence and not index
        if restarts:
            state.clear()
        feed = {**values[index], **state}
        bound = in_place or device[0] != "cpu"
        outputs = run_bound(feed) if bound else session.run_with_ort_values(names, feed, options)
        state.update({name: outputs[at] for at, name in fed_back})
        if restarts:
            state.update({name: outputs[at] for at, name in from_the_first_step})

    return [functools.partial(call, index) for index in range(len(feeds))]


def _whole_feeds(feeds: list[Feed], recurrence: Recurrence) -> list[Feed]:
    """A generation's later steps hold only what they change in its first."""
    values = [{name: ort_value(value) for name, value in feed.items()} for feed in feeds]
    return [{**values[0], **changed} for changed in values] if recurrence.sequence else values


def _buffers(first: Feed, recurrence: Recurrence, device: tuple[str, int]) -> dict[str, Any]:
    """By output. As in onnxruntime-genai, one buffer is both past and present, so no token copies the cache."""
    return {
        output: ort_value(_padded(first[name], recurrence.buffers[name]), *device)
        for output, name in recurrence.feedback.items()
        if name in recurrence.buffers and isinstance(first[name], np.ndarray)
    }


def _padded(cache: Any, tokens: int) -> Any:
    return np.pad(cache, [(0, 0), (0, 0), (0, max(0, tokens - cache.shape[2])), (0, 0)])
