"""A call may return with its work still to do. That work is then done, so that it is timed."""

from __future__ import annotations

import inspect
import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

_MOST_ITEMS = 10**6
_LOOKED_AT = 4  # items of a list
_DEEPEST = 2


def kind_of_unfinished(value: Any, depth: int = 0) -> str:
    """Empty if `value` is plain data."""
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise TypeError("the call returned a generator, which has done no work yet; consume it, as with list()")
    if inspect.isawaitable(value):
        return "coroutines"
    if hasattr(type(value), "__anext__") or (isinstance(value, Iterator) and not isinstance(value, io.IOBase)):
        return "an iterator"
    if _is_future(value):
        return "a future"
    items = itertools.islice(_items(value), _LOOKED_AT if depth < _DEEPEST else 0)
    return next(filter(None, (kind_of_unfinished(item, depth + 1) for item in items)), "")


def finish(value: Any, awaited: Callable[[Any], Any], depth: int = 0) -> None:
    if inspect.isawaitable(value):
        awaited(value)
    elif _is_future(value):
        value.result()
    elif hasattr(type(value), "__anext__"):
        awaited(_drained(value))
    elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        items = enumerate(itertools.islice(value, _MOST_ITEMS), 1)
        for count, item in items:
            if count == _MOST_ITEMS:
                raise TypeError("the call returned an iterator with no end in sight; take from it what is to be timed")
            finish(item, awaited, _DEEPEST)
    elif depth < _DEEPEST:
        for item in _items(value):
            finish(item, awaited, depth + 1)


async def _drained(iterator: Any) -> None:
    async for _ in iterator:
        pass


def _is_future(value: Any) -> bool:
    return hasattr(type(value), "add_done_callback") and hasattr(type(value), "result")


def _items(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple, set)) else ()
