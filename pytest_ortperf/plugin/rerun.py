"""The command that records a measurement again, into the same baseline and with the same settings."""

from pathlib import Path

import pytest

from .. import settings
from ..worker.system import SYSTEM
from .collected import has_an_unfit_id, key_of
from .handover import relative

# They decide what an entry holds.
_RECORDED = (
    "providers",
    "threads",
    "io_binding",
    "static_shapes",
    "allow_fallback",
    "python",
    "twin",
    "compare",
    "seed",
    "browser",
    "web_runtime",
    "web_bundle",
    "browser_args",
    "ignore_dependencies",
    "build",
)
_CONFIG_FILES = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
    "setup.py",
)


def update_command(config: pytest.Config, baseline: Path, item: pytest.Item) -> str:
    given = config.option
    here = config.invocation_params.dir
    words = ["pytest", "--ortperf-update"]
    # Named alone, a test makes pytest look for its configuration from that test's folder.
    between = [folder for folder in item.path.parents if config.rootpath in folder.parents]
    nested = any((folder / name).exists() for folder in between for name in _CONFIG_FILES)
    elsewhere = nested or not item.path.is_relative_to(config.rootpath)
    if config.inipath and (given.inifilename or elsewhere):
        words += ["-c", relative(config.inipath, here)]
    if given.rootdir or (not config.inipath and (elsewhere or config.rootpath != here)):
        words.append(f"--rootdir={relative(config.rootpath, here)}")
    if given.ortperf_baseline or (nested and not config.inipath):
        words.append(f"--ortperf-baseline={relative(baseline, here)}")
    for setting in given.override_ini or ():
        if not setting.startswith("strict"):  # pytest turns its own --strict flags into these.
            words += ["-o", setting]
    if given.ortperf_fetch:
        words.append("--ortperf-fetch")
    words += [f"--ortperf-{name}" for name in ("auto", "benchmarks") if getattr(given, f"ortperf_{name}")]
    for flag, keywords in settings.command_line_flags("ortperf-").items():
        value = getattr(given, keywords["dest"])
        if value is not None and keywords["dest"].removeprefix("ortperf_") in _RECORDED:
            words.append(flag if "const" in keywords else f"{flag}={value}")
    test = key_of(item, here)
    return SYSTEM.command_line([*words, test.rpartition("[")[0] if has_an_unfit_id(item) else test])
