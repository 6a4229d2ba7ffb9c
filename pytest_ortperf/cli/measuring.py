"""The commands run, compare and tune."""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from ..errors import OrtPerfError
from ..judge.verdict import fails, is_red
from ..report import choices, writing
from ..report.text import message, plain
from ..request import Outcome, Request
from ..results import Result
from ..settings.tuning import tune_options
from ..subjects import model_subject
from .shared import BAD_INPUT, INTERRUPTED, OK, WORSE, request_from, summary

_PROFILE_ROWS = 10


def run(given: argparse.Namespace) -> tuple[int, list[str]]:
    (result,) = _measure(given, [(given.model, request_from(given, Path(given.model).stem))])
    return _code([result]), [*summary([result], verbose=True, remarks=False), *_details(result, given.verbose)]


def compare(given: argparse.Namespace) -> tuple[int, list[str]]:
    if not (candidates := list(_candidates(given))):
        raise OrtPerfError('there is nothing to compare it with. Name another model, or pass --try "--threads 2".')
    results = _measure(given, candidates, given.old)
    lines = summary(results, given.verbose, remarks=False)
    lines += [line for result in results for line in _details(result, given.verbose, every_check=len(results) == 1)]
    return _code(results), lines


def tune(given: argparse.Namespace) -> tuple[int, list[str]]:
    request = replace(request_from(given, Path(given.model).stem), tuning=tune_options(given, "--", Path.cwd()))
    (result,) = _measure(given, [(given.model, request)])
    assert result.tuning
    lines = summary([result], given.verbose) + (_details(result, given.verbose) if fails(result) else [])
    return INTERRUPTED if result.tuning.interrupted else _code([result]), lines


class _TryParser(argparse.ArgumentParser):
    """The flags that leave the work the same."""

    def __init__(self) -> None:
        super().__init__(add_help=False, argument_default=argparse.SUPPRESS)
        for flags in (["--options", "--option"], ["--run-options", "--run-option"]):
            self.add_argument(*flags, action="append")
        for flag in ("--threads", "--providers", "--python", "--web-bundle"):
            self.add_argument(flag)
        for flag in ("--io-binding", "--static-shapes"):
            self.add_argument(flag, action="store_true")

    def error(self, message: str) -> NoReturn:
        flags = "--threads, --option, --run-option, --providers, --python, --web-bundle, --io-binding"
        raise ValueError(f"{message}. It takes {flags} and --static-shapes")


def _candidates(given: argparse.Namespace) -> Iterator[tuple[str, Request]]:
    stems = [Path(model).stem for model in given.new]
    for model, stem in zip(given.new, stems):
        yield model, request_from(given, stem if stems.count(stem) == 1 else model)
    for flags in given.tries:
        try:
            own = vars(_TryParser().parse_args(shlex.split(flags.replace("\\", "\\\\"))))
        except ValueError as error:
            raise OrtPerfError(f"--try {flags!r}: {error}.") from None
        own = {
            key: (getattr(given, key) or []) + value if isinstance(value, list) else value for key, value in own.items()
        }
        request = request_from(argparse.Namespace(**vars(given) | own), flags)
        yield given.old, replace(request, rival_settings=request_from(given, "").settings)


def _measure(given: argparse.Namespace, models: Sequence[tuple[str, Request]], old: str | None = None) -> list[Result]:
    """A fault of one candidate among several is its own row."""
    from ..engine.entry import assess
    from ..tuning.entry import tune

    folder, several = Path(given.profile) if given.profile else None, len(models) > 1
    writing.check_targets(given.report, folder)
    outcomes: list[Outcome] = []
    for model, request in models:
        request = replace(request, keep_trace=bool(folder), always_explain=bool(old) and not several)
        outcomes.append((tune if request.tuning else assess)(model_subject(model, old), request))
    flag = "unchecked" if given.fail_unchecked else ""
    results = [outcome.result for outcome in outcomes]
    results = [msgspec.structs.replace(r, failed_by=flag) if r.unchecked and not fails(r) else r for r in results]
    if old and several:
        results = choices.ranked([msgspec.structs.replace(result, candidate_of=Path(old).stem) for result in results])
    for path in given.report:
        writing.write_report(path, results)
    if all(result.error for result in results):
        raise OrtPerfError(results[0].error)
    for outcome in outcomes:
        if folder and outcome.trace:
            writing.write_profile(folder, outcome.result, outcome.trace)
    return results


def _details(result: Result, verbose: bool, every_check: bool = False) -> list[str]:
    from ..report import operators as explain

    lines = []
    if profile := result.profile:
        lines += ["", *map(plain, explain.top_operators(profile.operators, _PROFILE_ROWS))]
        lines += ["", *map(plain, explain.top_tensors(profile.peak, _PROFILE_ROWS))] if profile.peak else []
    said = message(result, verbose, every_check)
    named = [f"{plain(result.name)}:"] * bool(result.candidate_of and said.startswith(" "))
    return lines + (["", *named, said] if said else [])


def _code(results: Sequence[Result]) -> int:
    if any(result.error for result in results):
        return BAD_INPUT
    return WORSE if any(map(is_red, results)) else OK
