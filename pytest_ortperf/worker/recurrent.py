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
    values = [{name: ort_value(value) for name, value in feed.items()} for feed in feeds]
    if recurrence.sequence:
        values = [{**values[0], **changed} for changed in values]
    # As onnxruntime-genai does: one buffer is both past and present, so no token copies the cache.
    shared = {
        output: ort_value(_padded(feeds[0][name], recurrence.buffers[name]), *device)
        for output, name in recurrence.feedback.items()
        if name in recurrence.buffers and isinstance(feeds[0][name], np.ndarray)
    }
    values = [{**feed, **{recurrence.feedback[output]: shared[output] for output in shared}} for feed in values]
    fed_back = [(names.index(output), name) for output, name in recurrence.feedback.items() if output not in shared]
    kept = [(names.index(output), name) for output, name in recurrence.kept.items()]
    carried = {*recurrence.feedback, *recurrence.kept}
    state: dict[str, Any] = {}

    def run_bound(feed: Feed) -> Any:
        binding = session.io_binding()
        for name, value in feed.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:  # a real loop reads the rest, such as the logits
            if name in shared:
                binding.bind_ortvalue_output(name, shared[name])
            else:
                bind_output(binding, name, *(device if name in carried else ("cpu", 0)))
        session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        return binding.get_outputs()

    def call(index: int) -> None:
        restarts = recurrence.sequence and not index
        if restarts:
            state.clear()
        feed = {**values[index], **state}
        bound = shared or device[0] != "cpu"
        outputs = run_bound(feed) if bound else session.run_with_ort_values(names, feed, options)
        state.update({name: outputs[at] for at, name in fed_back})
        if restarts:
            state.update({name: outputs[at] for at, name in kept})

    return [functools.partial(call, index) for index in range(len(feeds))]


def _padded(cache: Any, tokens: int) -> Any:
    return np.pad(cache, [(0, 0), (0, 0), (0, max(0, tokens - cache.shape[2])), (0, 0)])
