"""The user's pytest command, as a side runs it."""

from __future__ import annotations

import os
from typing import Any

from .. import messages as m
from .tree import moved

# These options are turned off, and all others stay. A miss here is loud or harmless, and never hides a change.
_TURNED_OFF: dict[str, Any] = {
    # Reports, which may name a place outside the checkout:
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "allure_report_dir", "pastebin", "debug"), None),
    **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare"), None),
    **dict.fromkeys(("json_report", "store_durations", "codspeed", "memray", "profile", "profile_svg"), False),
    # Coverage, and other processes:
    "no_cov": True,
    "cov_source": [],
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    # Whatever picks tests by an earlier run, or waits for a person:
    **dict.fromkeys(("lf", "failedfirst", "stepwise", "testmon", "doctestmodules", "usepdb", "trace", "pyargs"), False),
}


def arguments_for(spec: m.SideSpec) -> list[str]:
    invocation = spec.invocation
    given = [_moved_argument(word, spec) for word in invocation.arguments if not word.startswith("--ortperf")]
    settings = {
        "cache_dir": os.path.join(spec.scratch, "cache"),
        "log_file": os.devnull,
        "tmp_path_retention_policy": "failed",
    }
    ours = [f"--override-ini={key}={value}" for key, value in settings.items()]
    ours += [f"--rootdir={moved(invocation.rootdir, spec.root, spec.tree)}", "--assert=plain", "--capture=no"]
    ours += [f"--basetemp={os.path.join(spec.scratch, 'pytest')}", "--tb=no"]
    ours += ["-p", "no:unraisableexception"]  # It would collect all garbage several times on the way out.
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], *ours, *given[end:]]


def turn_options_off(options: Any) -> None:
    for name, value in _TURNED_OFF.items():
        if hasattr(options, name):
            setattr(options, name, value)
    if getattr(options, "log_file", None):
        options.log_file = os.devnull


def _moved_argument(word: str, spec: m.SideSpec) -> str:
    """A path may stand by itself or after an equals sign, and may have a test's name after it."""
    before, sign, value = word.rpartition("=")
    path, colons, test = value.partition("::")
    folder = spec.invocation.folder
    starts_outside = moved(folder, spec.root, spec.tree) == folder
    if path and (starts_outside or path.startswith(os.pardir)) and os.path.exists(os.path.join(folder, path)):
        path = os.path.abspath(os.path.join(folder, path))
    return before + sign + moved(path, spec.root, spec.tree) + colons + test
