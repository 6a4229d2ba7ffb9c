"""A model in a worker."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from . import calls, runtime
from . import messages as m
from .clocks import Stopwatch
from .recurrent import recurrent_calls


class ModelProgram:
    def __init__(self, spec: m.ModelSpec, held: dict[int, m.Feed]) -> None:
        self._spec = spec
        self._feeds = held
        self._caller: Any = None
        self.calls: list[Callable[[], Any]] = []  # one for each feed

    def load(self, pause: Callable[[m.Taken | None], None]) -> m.Compiled:
        self._session, taken = runtime.create(self._spec, pause)
        return m.Compiled(taken, self._session.get_providers(), runtime.nodes_by_provider(self._session))

    def list_ports(self) -> list[Any]:
        sides = (self._session.get_inputs(), self._session.get_outputs())
        return [[(port.name, port.type, port.shape) for port in side] for side in sides]

    def first_run(self, feeds: dict[int, m.Feed]) -> m.FirstRan:
        self._feeds.update(feeds)
        ordered = [self._feeds[index] for index in sorted(self._feeds)]
        spec = self._spec
        options = calls.run_options(spec.run_options)
        recurrent = spec.recurrence.feedback
        self._caller = calls.Caller(self._session, ordered[:1] if recurrent else ordered, spec.io_binding, options)
        if recurrent:
            self.calls = recurrent_calls(self._session, ordered, spec.recurrence, options)
        else:
            self.calls = self._caller.calls()
        first = self._caller.calls()[0]
        watch = Stopwatch()
        returned = first()
        taken = watch.read()
        outputs = self._caller.named(returned, self._caller.feeds[0])
        not_finite = [name for name, value in outputs.items() if not calls.is_finite(value)]
        return m.FirstRan(taken, _shapes(outputs), not_finite)

    def output_shapes(self) -> dict[str, Any]:
        return _shapes(self.outputs())

    def outputs(self, feed: int = 0) -> Any:
        return self._caller.named(self._caller.calls()[feed](), self._caller.feeds[feed])

    def recreate(self) -> None:
        self._session = self._caller = None
        self.calls = []
        gc.collect()
        self.load(lambda taken: None)
        self.first_run({})

    def end_profile(self) -> str:
        return str(self._session.end_profiling())


def _shapes(outputs: dict[str, Any]) -> dict[str, Any]:
    return {name: calls.shape_of(value) for name, value in outputs.items()}
