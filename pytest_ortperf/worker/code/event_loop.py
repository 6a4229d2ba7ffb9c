"""Waiting for a user's coroutines: on the loop of an async test, or else on one loop of our own."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

_inside_an_async_test: list[object] = []


def around(test: Callable[..., Any], run: Callable[[Callable[[], Any]], Any]) -> Callable[..., Any]:
    """A test function that gives its body to `run`. If it is async, plain code within can wait on its event loop."""
    if not inspect.iscoroutinefunction(test):
        return functools.wraps(test)(lambda *given, **fixtures: run(functools.partial(test, *given, **fixtures)))
    import greenback

    @functools.wraps(test)
    async def async_test(*given: Any, **fixtures: Any) -> Any:
        _inside_an_async_test.append(test)
        try:
            return await greenback.with_portal_run_sync(run, functools.partial(test, *given, **fixtures))
        finally:
            _inside_an_async_test.pop()

    return async_test


class EventLoop:
    def __init__(self) -> None:
        self._loop: Any = None
        self._is_shared = False

    def wait_for(self, value: Any) -> Any:
        """The result of `value` if it can be awaited, and else `value` itself."""
        if not inspect.isawaitable(value):
            return value
        if _inside_an_async_test:
            return sys.modules["greenback"].await_(_awaiting(lambda: value))
        import asyncio

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        if self._is_shared:
            return asyncio.run_coroutine_threadsafe(_awaiting(lambda: value), self._loop).result()
        return self._loop.run_until_complete(value)

    def run(self, value: Any) -> Any:
        """The same, on a loop that is then closed."""
        try:
            return self.wait_for(value)
        finally:
            if self._loop:
                self._loop.close()
                sys.modules["asyncio"].set_event_loop(None)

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
