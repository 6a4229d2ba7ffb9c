"""Giving both sides of a pair their interpreter at the same address.

The processor predicts branches by their addresses. Where the system loads Python at a random one, the same code
runs up to a tenth faster in one process than in the next.
"""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Iterator

from .system import SYSTEM

VARIABLE = "ORTPERF_PAGES"
MOST_PAGES = 2**14
_padding: list[object] = []


@contextlib.contextmanager
def fixed_for_new_processes() -> Iterator[None]:
    usual = SYSTEM.fix_addresses(True)
    try:
        yield
    finally:
        SYSTEM.fix_addresses(usual)


def settle_in() -> bool:
    """Returns whether this process has its interpreter at the fixed address.

    All that comes later is moved, so that one unlucky layout cannot return in every pair: libraries by as much as on
    the other side, and objects by chance. The programs that it starts are loaded as usual.
    """
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * int(os.environ.pop(VARIABLE, "1"))))
    for words, count in enumerate(os.urandom(64)):
        _padding.extend(bytes(16 * words + 2) for _ in range(count % 16))
    return SYSTEM.fix_addresses(False)
