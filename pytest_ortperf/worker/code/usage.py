"""From the journal's records to what a side has used."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Sequence

from .. import messages as m
from ..system import SYSTEM

_NATIVE_RUNTIME = re.compile(rb"/libonnxruntime(-[0-9a-f]+)?\.so")
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "")


def usage_of(records: list[tuple[str, ...]]) -> m.Used:
    by_kind: dict[str, list[tuple[str, ...]]] = {}
    for kind, *fields in records:
        by_kind.setdefault(kind, []).append(tuple(fields))
    written = [path for (path,) in by_kind.get("written", ())]
    own_making = set(written)
    return m.Used(
        code=[path for (path,) in by_kind.get("code", ())],
        opened=[path for (path,) in by_kind.get("read", ()) if path not in own_making],
        written=written,
        points_at_the_work_tree="work tree" in by_kind,
        paths=[path for path in sys.path if isinstance(path, str)],
        sessions=_sessions(by_kind),
        ports=[int(port) for host, port in by_kind.get("connect", ()) if host in _LOOPBACK and port.isdecimal()],
    )


def native_runtimes(pids: Sequence[int] = ()) -> set[bytes]:
    """The copies of the runtime's C library that those processes have loaded, or else this tree. Only Linux tells."""
    pids = pids or (os.getpid(), *SYSTEM.descendants_of(os.getpid()))
    return {
        path for pid in pids for path in SYSTEM.mapped_files(pid, b"libonnxruntime") if _NATIVE_RUNTIME.search(path)
    }


def _sessions(by_kind: dict[str, list[tuple[str, ...]]]) -> list[m.SessionUse]:
    uses: dict[tuple[str, str], m.SessionUse] = {}
    first_uses: dict[str, m.SessionUse] = {}  # What is known of a model goes with the first line that loads it.
    for key, pid, model, digest, line, *settings in by_kind.get("session", ()):
        given = dict(setting.split("=", 1) for setting in settings)
        use = uses.setdefault((key, line), m.SessionUse(model, line, given, digest))
        use.processes += 1
        use.in_a_child = use.in_a_child or int(pid) != os.getpid()
        first_uses.setdefault(key, use)

    def about(kind: str) -> list[tuple[m.SessionUse, list[str]]]:
        return [(first_uses[key], rest) for key, *rest in by_kind.get(kind, ()) if key in first_uses]

    for use, (cpu_ns, _) in about("ran"):
        use.runs += 1
        use.cpu_ms += int(cpu_ns) / 1e6
    for use, (shapes, file) in about("feed"):
        use.feeds.setdefault(shapes, file)
    for use, (shapes,) in about("shapes"):
        use.shapes = json.loads(shapes)
    for use, (file,) in about("copy"):
        use.copy = file
    for use, (file,) in about("trace"):
        use.trace = file
    return list(uses.values())
