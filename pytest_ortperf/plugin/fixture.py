"""The object that the ortperf fixture gives a test."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from .. import settings as declared
from ..engine.entry import assess
from ..errors import OrtPerfError
from ..files import default_name
from ..report.progress import Progress
from ..report.text import message
from ..request import Outcome, Request
from ..results import Result
from ..subjects import model_subject, pipeline_subject
from ..tuning.entry import tune

if TYPE_CHECKING:
    import os

    from onnx import ModelProto

    ModelSource = str | os.PathLike[str] | bytes | ModelProto


class OrtPerf:
    """Call it to measure a model. A regression fails the test when the test ends; a fault fails it at once."""

    def __init__(self, template: Request, layers: list[dict[str, Any]], progress: Progress, outcomes: list[Outcome]):
        self._template, self._layers, self._progress, self._outcomes = template, layers, progress, outcomes
        self._names: set[str] = set()
        self._engine = tune if template.tuning else assess

    def __call__(
        self, model: "ModelSource", *, name: str | None = None, against: "ModelSource | None" = None, **settings: Any
    ) -> Result:
        """Measure `model`, and judge it against its limits and against the baseline or the model `against`."""

        name = default_name(model) if name is None else name
        return self._run(name, settings, partial(self._engine, model_subject(model, against)))

    def pipeline(
        self,
        factory: Callable[..., Any],
        *,
        args: tuple[Any, ...] = (),
        name: str | None = None,
        against: Callable[..., Any] | None = None,
        **settings: Any,
    ) -> Result:
        """Measure the call that `factory(*args)` returns, and judge it against the code as it was, or `against`."""
        name = getattr(factory, "__name__", "pipeline") if name is None else name
        subject = pipeline_subject(factory, args, against)
        settings = {key: value for key, value in settings.items() if (key, value is None) != ("threads", True)}
        return self._run(name, settings, partial(self._engine, subject), declared.for_pipeline)

    def scaling(
        self,
        build: "Callable[[int], ModelSource] | ModelSource",
        sizes: Iterable[int],
        *,
        metric: str = "compile_ms",
        max_exponent: float | None = 1.3,
        dim: str | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> Result:
        """Judge how `metric` grows over `sizes`: of the models `build(size)`, or of one model's dimension `dim`."""
        from ..growth.scaling import assess_scaling

        if name is None:
            name = getattr(build, "__name__", default_name(build)).replace("<lambda>", "model")
        return self._run(
            name, settings, lambda request: assess_scaling(build, sizes, metric, max_exponent, dim, request)
        )

    def __repr__(self) -> str:
        return "<ortperf fixture>"

    def _run(
        self,
        name: Any,
        given: dict[str, Any],
        engine: Callable[[Request], Outcome],
        resolve: Callable[..., declared.Settings] = lambda layers, call: declared.resolve(*layers, call),
    ) -> Result:
        request = replace(self._template, name=str(name).encode(errors="backslashreplace").decode())
        try:
            if not isinstance(name, str) or not name:
                raise OrtPerfError(f"name={name!r} is not valid: expected some text.")
            if name in self._names:
                raise OrtPerfError("this test has two measurements of that name. Tell them apart with name=.")
            self._names.add(name)
            settings = resolve(self._layers, declared.parse(given, "ortperf()"))
        except OrtPerfError as error:
            outcome = request.failure(error)
        else:
            baseline = request.baseline if settings.baseline else None
            with self._progress.showing(name) as progress:
                outcome = engine(replace(request, settings=settings, baseline=baseline, progress=progress))
        self._outcomes.append(outcome)
        if outcome.result.error:  # there are no figures to return
            pytest.fail(message(outcome.result), pytrace=False)
        return outcome.result
