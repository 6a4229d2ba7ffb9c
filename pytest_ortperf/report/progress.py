"""A status line that appears on a terminal once a measurement takes a while, and never in a log."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from .text import plain

# Seconds before the line first appears, and between two drawings of it.
_PATIENCE = 1.0
_REDRAW = 0.1


class Progress:
    """Holds its own handle on the terminal, which output capturing does not redirect."""

    def __init__(self, descriptor: int) -> None:
        shown = os.isatty(descriptor) and os.environ.get("TERM") != "dumb"
        self._terminal = os.dup(descriptor) if shown else None

    @contextlib.contextmanager
    def showing(self, name: str) -> Iterator[Callable[[str], None]]:
        began = time.monotonic()
        due = began + _PATIENCE
        drawn = False

        def update(text: str) -> None:
            nonlocal due, drawn
            now = time.monotonic()
            if now >= due:
                due = now + _REDRAW
                drawn = True
                self._draw(f" [{plain(name)}: {plain(text)}, {now - began:.0f} s]")

        try:
            yield update
        finally:
            if drawn:
                self._draw("")

    def close(self) -> None:
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def _draw(self, text: str) -> None:
        if self._terminal is not None:
            with contextlib.suppress(OSError):  # Save the cursor, write without wrapping, and go back.
                os.write(self._terminal, f"\x1b7\x1b[?7l\x1b[K{text}\x1b[?7h\x1b8".encode())
