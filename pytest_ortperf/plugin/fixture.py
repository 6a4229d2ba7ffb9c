"""The object that the ortperf fixture gives a test."""

import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
import pytest

from .. import settings as declared
from ..engine.entry import assess
from ..errors import OrtPerfError
from ..files import default_name
from ..report.progress import Progress
from ..report.text import message
from ..request import Outcome, Request
from ..results import Result
from ..subjects import code_subject, model_subject, pipeline_subject
from ..subjects.pipeline.targets import Form
from ..tuning.entry import tune
from ..worker.code.commands import Command, CommandFailed
from ..worker.code.stand_ins import name_of_a_call
from .marks import own_markers
from .replay import target_in

if TYPE_CHECKING:
    from onnx import ModelProto

    ModelSource = str | os.PathLike[str] | bytes | ModelProto


class OrtPerf:
    """Call it to measure a model. A regression fails the test when the test ends; a fault fails it at once."""

    def __init__(
        self,
        item: pytest.Item,
        template: Request,
        layers: list[dict[str, Any]],
        progress: Progress,
        outcomes: list[Outcome],
    ) -> None:
        self._item = item
        self._template = template
        self._layers = layers
        self._progress = progress
        self._outcomes = outcomes
        self._results: dict[str, Result] = {}
        self._from_an_earlier_run: dict[str, Result] = {}  # of the test's body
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

    def call(self, function: Callable[[], Any], *, name: str | None = None, **settings: Any) -> Result:
        """Measure `function()` as it is called at this place of the test, and judge it against the code as it was."""
        if not callable(function):
            kind = type(function).__name__
            self._fail("call", f"ortperf.call takes a function, not {kind}. Write ortperf.call(lambda: ...).")
        name = name_of_a_call(function) if name is None else name
        value = function()
        if inspect.isawaitable(value):
            value = self._awaited(value, name)
        return msgspec.structs.replace(self._measure("call", name, settings), _value=value)

    def command(
        self,
        words: Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        name: str | None = None,
        against: Sequence[str | os.PathLike[str]] | None = None,
        **settings: Any,
    ) -> Result:
        """Measure one whole run of a program, and judge it against the code as it was, or the command `against`."""
        name = "command" if name is None else name
        for given in (words, against or words):
            if not _are_words(given):
                example = '["node", "cli.js"]'
                self._fail(name, f"a command is a list of words, such as {example}, and has no shell. Got {given!r}.")
        try:
            timeout = declared.resolve(*self._layers, declared.parse(settings, "ortperf()")).timeout
            with tempfile.TemporaryDirectory() as folder:
                command = Command(words, cwd, env, stdin, folder)
                command.run(timeout)
        except (OrtPerfError, CommandFailed) as error:
            self._fail(name, str(error))
        result = self._measure("command", name, settings, has_a_rival=against is not None)
        return msgspec.structs.replace(result, _value=command.output)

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

    def _measure(self, form: Form, name: str, given: Mapping[str, Any] = {}, has_a_rival: bool = False) -> Result:
        """Each side runs the test up to this point."""
        earlier = list(self._results.values())
        target = target_in(self._item, form, name, earlier)
        rival = target_in(self._item, form, name, earlier, is_rival=True) if has_a_rival else None
        layers = [*(marker.kwargs for marker in own_markers(self._item)), given]
        threads = [layer["threads"] for layer in layers if "threads" in layer]
        settings = {key: value for key, value in given.items() if key != "threads"}
        if threads and threads[-1] is not None:
            settings["threads"] = threads[-1]
        return self._run(name, settings, partial(self._engine, code_subject(target, rival)), declared.for_pipeline)

    def _end_the_body(self) -> None:
        """If a plugin runs it again, it gets the same results."""
        self._from_an_earlier_run = dict(self._results)

    def _awaited(self, value: Any, name: str) -> Any:
        import asyncio

        async def awaiting() -> Any:
            return await value

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(awaiting())
        getattr(value, "close", lambda: None)()
        self._fail(name, "ortperf.call cannot await inside an async test. Give the test the marker, and no fixture.")

    def _fail(self, name: str, why: str) -> NoReturn:
        outcome = replace(self._template, name=str(name)).failure(OrtPerfError(why))
        self._outcomes.append(outcome)
        raise pytest.fail.Exception(message(outcome.result), pytrace=False) from None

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
            if name in self._from_an_earlier_run:
                return self._from_an_earlier_run.pop(name)
            if name in self._results:
                raise OrtPerfError("this test has two measurements of that name. Tell them apart with name=.")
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
        self._results[name] = outcome.result
        return outcome.result


def _are_words(words: Any) -> bool:
    is_a_list = isinstance(words, list | tuple) and len(words) > 0
    return is_a_list and all(isinstance(word, str | os.PathLike) for word in words)
