"""Keeping a process and all its descendants from changing some folders, with Linux's Landlock.

As a script, it runs its arguments as a command behind the fence.
"""

from __future__ import annotations

import ctypes
import json
import os
import stat
import struct
import sys
from collections.abc import Iterator

VARIABLE = "ORTPERF_FENCE"

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_PR_SET_NO_NEW_PRIVS = 38
_FIRST_VERSION_WITH_TRUNCATE = 3
_WRITE_FILE = 1 << 1
_TRUNCATE = 1 << 14
_CHANGES_OF_A_FILE = _WRITE_FILE | _TRUNCATE
# Bits 4 to 13 are removing, making and moving the entries of a folder.
_ALL_CHANGES = _CHANGES_OF_A_FILE | sum(1 << bit for bit in range(4, 14))


def is_in_the_kernel() -> bool:
    return _system_call(_CREATE_RULESET, None, 0, 1) >= _FIRST_VERSION_WITH_TRUNCATE


def variables(protected: list[str], writable: list[str]) -> dict[str, str]:
    """The environment that has a worker raise the fence. `writable` has folders within the protected ones."""
    return {VARIABLE: json.dumps([protected, writable])}


def raise_as_asked() -> None:
    """Call it before any thread starts, since it binds only the calling thread and what that starts."""
    protected, writable = json.loads(os.environ.pop(VARIABLE))
    ruleset = _checked(_system_call(_CREATE_RULESET, struct.pack("Q", _ALL_CHANGES), 8, 0))
    for path in (*_all_but(protected, os.sep), *writable):
        _allow(ruleset, path)
    _checked(ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_system_call(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _all_but(protected: list[str], folder: str) -> Iterator[str]:
    """Landlock can only allow, so everything is allowed that lies beside the way to a protected folder."""
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        path = os.path.join(folder, name)
        if path in protected:
            continue
        if any(each.startswith(path + os.sep) for each in protected):
            yield from _all_but(protected, path)
        else:
            yield path


def _allow(ruleset: int, path: str) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:  # It has gone meanwhile.
        return
    changes = _ALL_CHANGES if stat.S_ISDIR(os.fstat(descriptor).st_mode) else _CHANGES_OF_A_FILE
    _system_call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", changes, descriptor), 0)
    os.close(descriptor)


def _system_call(number: int, *arguments: bytes | int | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    return int(ctypes.CDLL(None, use_errno=True).syscall(*words))


def _checked(returned: int) -> int:
    if returned < 0:
        raise OSError(ctypes.get_errno(), "Landlock could not protect the work tree")
    return returned


if __name__ == "__main__":
    raise_as_asked()
    os.execvp(sys.argv[1], sys.argv[1:])
