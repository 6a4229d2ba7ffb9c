"""The one event loop on which a user's coroutines run. It is made when the first of them appears."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from typing import Any


class EventLoop:
    def __init__(self) -> None:
        self._loop: Any = None
        self._is_shared = False

    def wait_for(self, value: Any) -> Any:
        """The result of `value` if it can be awaited, and else `value` itself."""
        if not inspect.isawaitable(value):
            return value
        import asyncio

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        if self._is_shared:
            return asyncio.run_coroutine_threadsafe(_awaiting(lambda: value), self._loop).result()
        return self._loop.run_until_complete(value)

    def share(self) -> None:
        """From now on it runs in a thread of its own, and several callers share it, as in a server."""
        if self._loop:
            self._is_shared = True
            threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def blocking(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """A function that makes an async call and waits for it."""
        if self._is_shared:  # The call itself may need the loop to be running in its thread.
            return lambda: self.wait_for(_awaiting(call))
        return lambda: self.wait_for(call())


async def _awaiting(call: Callable[[], Any]) -> Any:
    return await call()
