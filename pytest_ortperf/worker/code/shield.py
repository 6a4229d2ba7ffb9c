"""Keeping a side's own clocks, files and processes out of the reach of the test that it runs.

A test patches a name in a module, such as time.perf_counter or builtins.open. So our modules get copies of the
modules that they use. Tools such as freezegun search sys.modules for more to patch, and no copy is listed there.
"""

from __future__ import annotations

import builtins
import functools
import sys
import types
from typing import Any

_SHARED = ("sys", "builtins", "ortperf_worker", "pytest")  # What these hold now is wanted, and not what they held.


def shield_our_modules() -> None:
    copies: dict[str, Any] = {}

    def copy_of(module: types.ModuleType) -> Any:
        if module.__name__ not in copies:
            copy = copies[module.__name__] = types.SimpleNamespace(**vars(module))
            if module.__name__ == "os":
                copy.path = copy_of(copy.path)
        return copies[module.__name__]

    for name, ours in list(sys.modules.items()):
        if not name.startswith("ortperf_worker."):
            continue
        for key, value in list(vars(ours).items()):
            if isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] not in _SHARED:
                setattr(ours, key, copy_of(value))
        vars(ours)["open"] = functools.partial(builtins.open)
