"""Flags and ini keys."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import iniconfig
import pytest

from .. import settings
from ..errors import OrtPerfError, unknown_name
from ..settings import tuning, values

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SUITE = [name for name, item in settings.DECLARED.items() if item.suite]
_INI_KEYS = {f"ortperf_{name}": settings.DECLARED[name].help for name in _SUITE}
_SWITCHES = {
    "strict": "Fail new and inconclusive measurements too.",
    "fail_unchecked": "Fail if there is no baseline, or a change was not compared. Default: true.",
    "fetch": "Install the recorded runtime and dependencies into a cache, to pair with them.",
    "auto": "Gate every test in which a model runs.",
    "benchmarks": "Gate every test that takes the benchmark fixture.",
}
_INI_KEYS |= {f"ortperf_{name}": text for name, text in {"baseline": "The baseline file.", **_SWITCHES}.items()}


@dataclass(frozen=True)
class Options:
    suite: dict[str, Any]  # parsed settings from the ini file and the command line
    update: bool
    prune: bool
    strict: bool
    fail_unchecked: bool
    baseline: Path
    base: str | None
    reference_python: str | None
    fetch: bool
    auto: bool
    benchmarks: bool
    reports: list[Path]
    profiles: Path | None
    tuning: tuning.TuneOptions | None


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("ortperf", "ONNX Runtime performance gate")
    for flag, text in {
        "": "Measure models and judge them.",
        "-update": "Measure models and record them in the baseline.",
        "-tune": "Look for what makes each measurement cheaper. No baseline is used or changed.",
        "-prune": "With --ortperf-update: drop entries whose tests no longer exist.",
        "-strict": _SWITCHES["strict"],
        "-fail-unchecked": "Fail what was not compared, whatever the ini file says. This is the default.",
        "-no-fail-unchecked": "Let a missing baseline pass, and a change that was not compared.",
        "-fetch": _SWITCHES["fetch"],
        "-auto": "Measure, and gate every test in which a model runs.",
        "-benchmarks": _SWITCHES["benchmarks"],
    }.items():
        group.addoption(f"--ortperf{flag}", action="store_true", help=text)
    group.addoption("--ortperf-baseline", metavar="PATH", help="Default: ortperf-baseline.json in rootdir.")
    group.addoption("--ortperf-base", metavar="REF", help="Measure, and compare with the merge base with this git ref.")
    group.addoption("--ortperf-reference-python", metavar="PATH", help="Run the reference under this interpreter.")
    group.addoption("--ortperf-report", metavar="PATH", action="append", help="Write .json, .csv, .md or .html.")
    group.addoption("--ortperf-profile", metavar="DIR", help="Write a profile of every measurement.")
    for flag, keywords in settings.command_line_flags("ortperf-").items():
        group.addoption(flag, **keywords)
    for name, keywords in tuning.FLAGS.items():
        group.addoption(f"--ortperf-{name}", **keywords | {"help": f"With --ortperf-tune: {keywords['help']}"})
    for key, text in _INI_KEYS.items():
        parser.addini(key, text, default=None)


def measures(given: Any) -> bool:
    return any(getattr(given, f"ortperf{name}", None) for name in ("", "_update", "_base", "_tune", "_auto"))


def read(config: pytest.Config) -> Options | None:
    """None unless this run measures."""
    given = config.option
    _refuse_what_does_not_go_together(given)
    if not measures(given):
        return None
    here = config.invocation_params.dir
    ini_home = config.inipath.parent if config.inipath else config.rootpath
    ini = _ini_values(config)
    switches = _switches(given, ini)
    baseline = _take_from_ini(ini, "baseline", lambda text: _path(ini_home, values.path(text)))
    if given.ortperf_baseline:
        baseline = _path(here, given.ortperf_baseline)
    flags = {name: value for name in _SUITE if (value := getattr(given, f"ortperf_{name}")) is not None}
    suite = _layer(ini, str(config.inipath or "ini"), ini_home) | _layer(flags, "the command line", here)
    return Options(
        suite=suite,
        update=given.ortperf_update,
        prune=given.ortperf_prune,
        **switches,
        baseline=baseline or config.rootpath / "ortperf-baseline.json",
        base=given.ortperf_base,
        reference_python=given.ortperf_reference_python and _interpreter(here, given.ortperf_reference_python),
        reports=[_path(here, path) for path in given.ortperf_report or ()],
        profiles=_path(here, given.ortperf_profile) if given.ortperf_profile else None,
        tuning=tuning.tune_options(given, "--ortperf-", here) if given.ortperf_tune else None,
    )


def _refuse_what_does_not_go_together(given: Any) -> None:
    if given.ortperf_prune and not given.ortperf_update:
        raise OrtPerfError("--ortperf-prune works only with --ortperf-update.")
    if given.ortperf_base == "":
        raise OrtPerfError("--ortperf-base is empty. Give a git ref, such as origin/main.")
    if given.ortperf_tune and (given.ortperf_update or given.ortperf_base):
        raise OrtPerfError("--ortperf-tune compares with no baseline or commit, and records nothing. Run it by itself.")
    for name in tuning.FLAGS:
        if getattr(given, f"ortperf_{name}") and not given.ortperf_tune:
            raise OrtPerfError(f"--ortperf-{name} works only with --ortperf-tune.")


def _switches(given: Any, ini: dict[str, Any]) -> dict[str, bool]:
    """A flag turns a switch on, whatever the ini file says."""
    from_ini = {name: _take_from_ini(ini, name, values.flag) for name in _SWITCHES}
    from_ini["fail_unchecked"] = from_ini["fail_unchecked"] is not False and not given.ortperf_no_fail_unchecked
    return {name: bool(value or getattr(given, f"ortperf_{name}")) for name, value in from_ini.items()}


def _take_from_ini(ini: dict[str, Any], name: str, parse: Callable[[Any], Any]) -> Any:
    """It is removed from `ini`, in which only settings are then left."""
    try:
        return parse(ini.pop(name)) if name in ini else None
    except ValueError as error:
        raise OrtPerfError(f"ortperf_{name} is not valid: {error}") from None


def _layer(written: dict[str, Any], source: str, home: Path) -> dict[str, Any]:
    """Parse the settings of one source. Its paths are relative to `home`."""
    parsed = settings.parse(written, source)
    for name in parsed.keys() & {"python", "browser"}:
        parsed[name] = _interpreter(home, parsed[name])
    if "web_runtime" in parsed:
        parsed["web_runtime"] = str(_path(home, parsed["web_runtime"]))
    return parsed


def idle_flags(config: pytest.Config) -> list[str]:
    """Flags that were given to a run that measures nothing."""
    given = (name for name, value in vars(config.option).items() if name.startswith("ortperf_") and value)
    return [f"--{name.replace('_', '-')}" for name in given]


def _path(home: Path, given: str) -> Path:
    return Path(os.path.abspath(home / os.path.expanduser(given)))


def _interpreter(home: Path, given: str) -> str:
    return str(_path(home, given)) if os.path.dirname(given) else given


def _as_written(config: pytest.Config) -> dict[str, Any]:
    """getini() shows neither unknown keys nor a TOML value of another type than text."""
    if (path := config.inipath) is None:
        return {}
    if path.suffix != ".toml":
        sections = iniconfig.IniConfig(path).sections
        return dict(sections.get("pytest") or sections.get("tool:pytest") or {})
    tables = tomllib.loads(path.read_text(encoding="utf-8"))
    own = tables.get("pytest") or tables.get("tool", {}).get("pytest", {})
    return dict(own.get("ini_options", own))


def _ini_values(config: pytest.Config) -> dict[str, Any]:
    written = _as_written(config)
    for key in written:
        if key.lower().startswith(("ortperf_", "ortperf-")) and key not in _INI_KEYS:
            raise OrtPerfError(f"{config.inipath}: {unknown_name('key', key, _INI_KEYS, listed=0)}")
    found = {}
    for key in _INI_KEYS:
        try:
            value = config.getini(key)
        except (TypeError, ValueError, pytest.UsageError):
            if (value := written.get(key)) is None:
                raise OrtPerfError(f"{config.inipath}: write the value of {key} in quotes.") from None
        if value is not None and value != "":
            found[key.removeprefix("ortperf_")] = value.strip("\"'") if isinstance(value, str) else value
    return found
