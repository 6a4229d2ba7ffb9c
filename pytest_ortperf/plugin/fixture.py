"""The object that the ortperf fixture gives a test. It only passes requests on: the gate runs in another process."""

import dis
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
import pytest

from .. import settings as declared
from ..entry import assess, scale
from ..errors import OrtPerfError
from ..files import default_name
from ..report.text import message
from ..request import Outcome, failure
from ..results import Result
from ..service.tasks import outputs_of, run_a_command
from ..subjects import GivenCode, GivenModel
from ..worker.code.collection import names_within_its_file
from ..worker.code.event_loop import EventLoop
from ..worker.code.fixtures import name_of_a_call, name_of_a_factory
from ..worker.messages import Target
from .collected import place_of
from .marks import own_markers

if TYPE_CHECKING:
    from onnx import ModelProto

    from .line import Line

    ModelSource = str | os.PathLike[str] | bytes | ModelProto

_AUTO_FLOOR_MS = 1


class OrtPerf:
    """Call it to measure a model. A regression fails the test when the test ends; a fault fails it at once."""

    def __init__(self, item: pytest.Item, line: "Line", layers: list[dict[str, Any]], outcomes: list[Outcome]) -> None:
        self._item = item
        self._line = line
        self._layers = layers
        self._outcomes = outcomes
        self._results: dict[str, Result] = {}
        self._from_an_earlier_run: dict[str, Result] = {}  # of the test's body

    def __call__(
        self, model: "ModelSource", *, name: str | None = None, against: "ModelSource | None" = None, **settings: Any
    ) -> Result:
        """Measure `model`, and judge it against its limits and against the baseline or the model `against`."""
        name = default_name(model) if name is None else name
        given = GivenModel(model, against)
        result = self._run(name, settings, assess, given)
        resolved = self._settings(settings, is_code=False)
        outputs = functools.partial(self._line.ask, outputs_of, given, name=name, settings=resolved, for_a_model=True)
        return msgspec.structs.replace(result, _fetch_outputs=functools.cache(outputs))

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
        name = name_of_a_factory(factory) if name is None else name
        if not isinstance(args, tuple | list):
            self._fail(name, f"args must be a tuple, not {type(args).__name__}. For one argument, write args=(value,).")
        target = self._target("factory", name, is_read=_is_kept_by_the_caller())
        other = None if against is None else replace(target, is_against=True)
        if not args:  # The sides then need not run the test, nor its fixtures.
            target.factory = self._place_of(factory, name)
            other = other and replace(other, factory=self._place_of(against, name))
        return self._measure(target, settings, other)

    def call(self, function: Callable[[], Any], *, name: str | None = None, **settings: Any) -> Result:
        """Measure `function()` as it is called at this place of the test, and judge it against the code as it was."""
        if not callable(function):
            kind = type(function).__name__
            self._fail("call", f"ortperf.call takes a function, not {kind}. Write ortperf.call(lambda: ...).")
        name = name_of_a_call(function) if name is None else name
        value = EventLoop().run(function())
        result = self._measure(self._target("call", name, is_read=_is_kept_by_the_caller()), settings)
        return msgspec.structs.replace(result, _value=value)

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
        folder = os.path.join(os.getcwd(), cwd or "")
        try:
            resolved = self._settings(settings, is_code=False)
            output = self._line.ask(
                run_a_command, words, folder, {**os.environ, **(env or {})}, stdin, settings=resolved
            )
        except OrtPerfError as error:
            self._fail(name, str(error))
        target = self._target("command", name, is_read=_is_kept_by_the_caller())
        result = self._measure(target, settings, None if against is None else replace(target, is_against=True))
        return msgspec.structs.replace(result, _value=output)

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
        if name is None:
            name = getattr(build, "__name__", default_name(build)).replace("<lambda>", "model")
        source = self._line.callback(build) if callable(build) else build
        listed = list(sizes) if isinstance(sizes, Iterable) else sizes
        return self._run(name, settings, scale, source, listed, metric, max_exponent, dim)

    def __repr__(self) -> str:
        return "<ortperf fixture>"

    def _target(self, form: str, name: str, **more: Any) -> Target:
        item = self._item
        earlier = [_plain_fields(result) for result in self._results.values()]
        return Target(form, name, str(item.path), names_within_its_file(item), place_of(item), earlier=earlier, **more)

    def _measure(self, target: Target, given: Mapping[str, Any] = {}, other: Target | None = None) -> Result:
        """Each side runs the test up to this point. `threads` counts in the call, and in a test's own marker."""
        settings = dict(given)
        if target.form != "factory":
            for marker in reversed(own_markers(self._item)):
                if "threads" in marker.kwargs:
                    settings.setdefault("threads", marker.kwargs["threads"])
        if settings.get("threads") is None:
            settings.pop("threads", None)
        return self._run(target.name, settings, assess, GivenCode(target, other))

    def _place_of(self, factory: Any, name: str) -> list[str]:
        """Its file, its module and its name in there."""
        module = sys.modules.get(getattr(factory, "__module__", ""))
        qualified_name = getattr(factory, "__qualname__", "")
        found: Any = module
        for part in qualified_name.split("."):
            found = getattr(found, part, None)
        if callable(factory) and found == factory and (file := getattr(module, "__file__", None)):
            return [file, factory.__module__, qualified_name]
        what = "a lambda" if qualified_name.endswith("<lambda>") else qualified_name or type(factory).__name__
        self._fail(
            name,
            f"the factory must be a function at the top of a module, since a fresh process imports it, and {what} "
            "is not. Move it there and pass what it needs as args=, or use ortperf.call.",
        )

    def _end_the_body(self) -> None:
        """If a plugin runs it again, it gets the same results."""
        self._from_an_earlier_run = dict(self._results)

    def _fail(self, name: Any, why: str) -> NoReturn:
        self._end_with(failure(self._line.test["id"], _printable(name), why))

    def _end_with(self, outcome: Outcome) -> NoReturn:
        """There are no figures to return."""
        self._outcomes.append(outcome)
        raise pytest.fail.Exception(message(outcome.result), pytrace=False) from None

    def _settings(self, given: Mapping[str, Any], is_code: bool) -> declared.Settings:
        parsed = declared.parse(given, "ortperf()")
        settings = declared.for_code(self._layers, parsed) if is_code else declared.resolve(*self._layers, parsed)
        return replace(settings, score=settings.score and self._line.callback(settings.score))

    def _run(self, name: Any, given: Mapping[str, Any], engine: Callable[..., Outcome], *arguments: Any) -> Result:
        if not isinstance(name, str) or not name:
            self._fail(name, f"name={name!r} is not valid: expected some text.")
        if name in self._from_an_earlier_run:
            return self._from_an_earlier_run.pop(name)
        if name in self._results:
            self._fail(name, "this test has two measurements of that name. Tell them apart with name=.")
        is_code = isinstance(arguments[0], GivenCode)
        try:
            settings = self._settings(given, is_code)
            if is_code and arguments[0].target.is_auto:
                settings = replace(settings, floor_ms=_AUTO_FLOOR_MS)
            changes: dict[str, Any] = {} if settings.baseline else {"baseline": None}
            outcome: Outcome = self._line.ask(
                engine, *arguments, name=_printable(name), settings=settings, for_a_model=not is_code, **changes
            )
        except OrtPerfError as error:
            self._fail(name, str(error))
        if outcome.result.error:
            self._end_with(outcome)
        self._outcomes.append(outcome)
        self._results[name] = outcome.result
        return outcome.result


def _is_kept_by_the_caller() -> bool:
    """Whether the test does anything with the result. Only then must its figures be those of a process of its own."""
    frame = sys._getframe(2)
    following = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    return next(following).opname != "POP_TOP"


def _printable(name: Any) -> str:
    return str(name).encode(errors="backslashreplace").decode()


def _plain_fields(result: Result) -> dict[str, Any]:
    fields = msgspec.structs.asdict(result)
    return {name: value for name, value in fields.items() if value is None or type(value) in (str, bool, int, float)}


def _are_words(words: Any) -> bool:
    is_a_list = isinstance(words, list | tuple) and len(words) > 0
    return is_a_list and all(isinstance(word, str | os.PathLike) for word in words)
