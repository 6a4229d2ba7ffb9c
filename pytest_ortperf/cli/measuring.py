"""The commands run, compare and tune."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec

from ..errors import OrtPerfError
from ..files import default_name
from ..judge.verdict import failing_flag, fails, is_red
from ..report import choices, writing
from ..report.text import message, plain
from ..request import Request
from ..results import Result
from ..settings.tuning import tune_options
from ..subjects import GivenModel
from .shared import BAD_INPUT, INTERRUPTED, OK, WORSE, Output, request_from, summary

_PROFILE_ROWS = 10


class _Candidate(NamedTuple):
    model: str
    request: Request


def run(given: argparse.Namespace) -> Output:
    request = request_from(given, default_name(given.model))
    (result,) = _measure(given, [_Candidate(given.model, request)])
    lines = summary([result], verbose=True, remarks=False) + _details(result, given.verbose)
    return Output(_exit_code([result]), lines)


def compare(given: argparse.Namespace) -> Output:
    candidates = _other_models(given) + [_under_other_flags(given, flags) for flags in given.tries]
    if not candidates:
        raise OrtPerfError('there is nothing to compare it with. Name another model, or pass --try "--threads 2".')
    results = _measure(given, candidates, given.old)
    lines = summary(results, given.verbose, remarks=False)
    for result in results:
        lines += _details(result, given.verbose, every_check=len(results) == 1)
    return Output(_exit_code(results), lines)


def tune(given: argparse.Namespace) -> Output:
    request = replace(request_from(given, default_name(given.model)), tuning=tune_options(given, "--", Path.cwd()))
    (result,) = _measure(given, [_Candidate(given.model, request)])
    assert result.tuning
    lines = summary([result], given.verbose)
    if fails(result):
        lines += _details(result, given.verbose)
    return Output(INTERRUPTED if result.tuning.interrupted else _exit_code([result]), lines)


class _TryParser(argparse.ArgumentParser):
    """The flags that leave the work the same."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("--options", "--option", action="append")
        self.add_argument("--run-options", "--run-option", action="append")
        for flag in ("--threads", "--providers", "--python", "--web-bundle"):
            self.add_argument(flag)
        for flag in ("--io-binding", "--static-shapes"):
            self.add_argument(flag, action="store_true")

    def error(self, message: str) -> NoReturn:
        flags = "--threads, --option, --run-option, --providers, --python, --web-bundle, --io-binding"
        raise ValueError(f"{message}. It takes {flags} and --static-shapes")


def _other_models(given: argparse.Namespace) -> list[_Candidate]:
    """Each is named by its stem, unless another has the same."""
    stems = [Path(model).stem for model in given.new]
    names = [stem if stems.count(stem) == 1 else model for model, stem in zip(given.new, stems)]
    return [_Candidate(model, request_from(given, name)) for model, name in zip(given.new, names)]


def _under_other_flags(given: argparse.Namespace, flags: str) -> _Candidate:
    merged = argparse.Namespace(**vars(given))  # A repeatable flag then adds to those that were given for both sides.
    try:
        words = shlex.split(flags.replace("\\", "\\\\"))  # A Windows path keeps its backslashes.
        _TryParser().parse_args(words, merged)
    except ValueError as error:
        raise OrtPerfError(f"--try {flags!r}: {error}.") from None
    request = replace(request_from(merged, flags), against_settings=request_from(given, "").settings)
    return _Candidate(given.old, request)


def _measure(given: argparse.Namespace, candidates: Sequence[_Candidate], old: str | None = None) -> list[Result]:
    """Measure, and write the files that were asked for. A fault of one candidate among several is its own row."""
    from ..entry import assess

    are_several = len(candidates) > 1
    results = []
    for model, request in candidates:
        request = replace(request, keep_trace=bool(given.profile), always_explain=bool(old) and not are_several)
        outcome = assess(request, GivenModel(model, old))
        if given.profile and outcome.trace:
            writing.write_profile(Path(given.profile), outcome.result, outcome.trace)
        failed_by = failing_flag(outcome.result, strict=False, fail_unchecked=given.fail_unchecked)
        results.append(msgspec.structs.replace(outcome.result, failed_by=failed_by or ""))

    if old and are_several:
        results = choices.ranked([msgspec.structs.replace(result, candidate_of=Path(old).stem) for result in results])
    for path in given.report:
        writing.write_results(path, results)
    if all(result.error for result in results):
        raise OrtPerfError(results[0].error)
    return results


def _details(result: Result, verbose: bool, every_check: bool = False) -> list[str]:
    from ..report import operators

    lines = []
    if result.profile:
        lines += ["", *map(plain, operators.top_operators(result.profile.operators, _PROFILE_ROWS))]
    if result.profile and result.profile.peak:
        lines += ["", *map(plain, operators.top_tensors(result.profile.peak, _PROFILE_ROWS))]
    if said := message(result, verbose, every_check):
        lines.append("")
        if result.candidate_of and said.startswith(" "):  # It has only notes, which do not say whose they are.
            lines.append(f"{plain(result.name)}:")
        lines.append(said)
    return lines


def _exit_code(results: Sequence[Result]) -> int:
    if any(result.error for result in results):
        return BAD_INPUT
    return WORSE if any(map(is_red, results)) else OK
