"""From the journal's records to what a side has used."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence

from .. import messages as m
from ..system import SYSTEM

_NATIVE_RUNTIME = re.compile(rb"/libonnxruntime(-[0-9a-f]+)?\.so")
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "")

ByKind = defaultdict[str, list[list[str]]]  # the other fields of the records of each kind


def usage_of(records: list[tuple[str, ...]]) -> m.Used:
    by_kind: ByKind = defaultdict(list)
    for kind, *fields in records:
        by_kind[kind].append(fields)
    written = [path for (path,) in by_kind["written"]]
    own_making = set(written)
    return m.Used(
        code=[path for (path,) in by_kind["code"]],
        opened=[path for (path,) in by_kind["read"] if path not in own_making],
        written=written,
        points_at_the_work_tree="work tree" in by_kind,
        paths=[path for path in sys.path if isinstance(path, str)],
        sessions=_sessions(by_kind),
        ports=[int(port) for host, port in by_kind["connect"] if host in _LOOPBACK and port.isdecimal()],
    )


def native_runtimes(pids: Sequence[int] = ()) -> set[bytes]:
    """The copies of the runtime's C library that those processes have loaded, or else this tree. Only Linux tells."""
    pids = pids or (os.getpid(), *SYSTEM.descendants_of(os.getpid()))
    return {
        path for pid in pids for path in SYSTEM.mapped_files(pid, b"libonnxruntime") if _NATIVE_RUNTIME.search(path)
    }


def _sessions(by_kind: ByKind) -> list[m.SessionUse]:
    uses: dict[tuple[str, str], m.SessionUse] = {}
    # What is known of a model goes with the first line that loads it. Of an earlier test's model it is dropped.
    first_uses: dict[str, m.SessionUse] = defaultdict(lambda: m.SessionUse("", "", {}))
    for key, pid, model, digest, line, *settings in by_kind["session"]:
        given = dict(setting.split("=", 1) for setting in settings)
        use = uses.setdefault((key, line), m.SessionUse(model, line, given, digest))
        use.processes += 1
        use.in_a_child |= int(pid) != os.getpid()
        first_uses.setdefault(key, use)
    for key, cpu_ns, _ in by_kind["ran"]:
        first_uses[key].runs += 1
        first_uses[key].cpu_ms += int(cpu_ns) / 1e6
    for key, shapes, file in by_kind["feed"]:
        first_uses[key].feeds.setdefault(shapes, file)
    for key, shapes in by_kind["shapes"]:
        first_uses[key].shapes = json.loads(shapes)
    for key, file in by_kind["copy"]:
        first_uses[key].copy = file
    for key, file in by_kind["trace"]:
        first_uses[key].trace = file
    return list(uses.values())
