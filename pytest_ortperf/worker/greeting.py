"""What a worker can tell of itself without importing the runtime."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES

from .clocks import FINE
from .messages import Hello
from .system import SYSTEM

# Other distributions of that family, such as onnxruntime-genai, have modules of other names.
_BUILD = re.compile(r"(onnxruntime(?:_(?!genai|extensions|tools|ep_)[a-z_]+)?)-([^-]+)\.dist-info")


def is_a_runtime(distribution: str) -> bool:
    return bool(_BUILD.fullmatch(f"{distribution.replace('-', '_')}-0.dist-info"))


def describe_this_process(paths: list[str]) -> Hello:
    """The runtime is that of the first of `paths` which has one."""
    builds: dict[str, str] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found = filter(None, map(_BUILD.fullmatch, sorted(os.listdir(path))))
            builds = builds or {match[1].replace("_", "-"): match[2] for match in found}
    package = max(builds, default="onnxruntime")
    return Hello(
        pid=os.getpid(),
        package=package,
        version=builds.get(package, "0"),
        providers=[],
        installed=list(builds),
        python=[*sys.version_info[:2]],
        fine_clock=FINE,
        sees_children=SYSTEM.sees_threads,
        abi=f"{EXTENSION_SUFFIXES[0].split('.')[1]}-{platform.machine()}",
    )
