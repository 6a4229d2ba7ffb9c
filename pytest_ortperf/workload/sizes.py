"""A list of feeds: its groups by size, and the digests by which the baseline recognises it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ..samples import Part
from ..worker.channel import Packed
from .convert import shape_of

MOST_PARTS = 4

Feeds = Sequence[Mapping[str, Any]]


def elements(feed: Mapping[str, Any]) -> int:
    return sum(math.prod(shape_of(value)) for value in feed.values())


def parts_of(feeds: Feeds) -> list[Part]:
    """Split a list into the parts that are judged on their own, the smallest first.

    Each feed of a short list is a part. A long list is grouped by size.
    """
    if len(feeds) == 1:
        return [Part()]
    sizes = [max(1, elements(feed)) for feed in feeds]
    smallest_first = sorted(range(len(feeds)), key=lambda index: sizes[index])
    if len(feeds) <= MOST_PARTS:
        return [Part((index,), f"input {index + 1} ({_describe([index], feeds)})") for index in smallest_first]

    distinct = sorted(set(sizes))
    parts = []
    for _, indices in groupby(smallest_first, key=lambda index: _group_of(sizes[index], distinct)):
        group = tuple(indices)
        parts.append(Part(group, f"{len(group)} of {len(feeds)} inputs ({_describe(group, feeds)})"))
    return parts


def _group_of(size: int, distinct: Sequence[int]) -> int:
    """Each size is a group. If there are too many, they are put into ranges that are equally wide on a log scale."""
    if len(distinct) <= MOST_PARTS:
        return size
    share_of_range = math.log(size / distinct[0]) / math.log(distinct[-1] / distinct[0])
    return min(int(share_of_range * MOST_PARTS), MOST_PARTS - 1)


def shapes_digest(feeds: Feeds) -> str:
    """Return a digest of the feeds' shapes. The order of the feeds does not count."""
    shapes = [sorted((name, shape_of(value)) for name, value in feed.items()) for feed in feeds]
    return hashlib.sha256(repr(sorted(shapes)).encode()).hexdigest()[:12]


def values_digest(feeds: Feeds) -> str:
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, list | Packed):
            for item in value:
                add(item)
        elif not isinstance(value, np.ndarray):
            digest.update(ascii(value).encode())
        elif value.dtype == object:  # Its bytes are pointers to strings.
            digest.update(ascii(value.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)

    for feed in feeds:
        for name in sorted(feed):
            add(feed[name])
    return digest.hexdigest()[:12]


def _describe(group: Sequence[int], feeds: Feeds) -> str:
    """Give the group's range of shapes, for the first input whose shape varies within the list."""
    name = _first_varying_input(feeds)
    if name is None:
        return "all of one shape"
    smallest = "x".join(map(str, shape_of(feeds[group[0]][name])))
    largest = "x".join(map(str, shape_of(feeds[group[-1]][name])))
    if smallest == largest:
        return f"{name} {smallest}"
    return f"{name} {smallest} to {largest}"


def _first_varying_input(feeds: Feeds) -> str | None:
    for name in feeds[0]:
        is_in_every_feed = all(name in feed for feed in feeds)
        if is_in_every_feed and len({shape_of(feed[name]) for feed in feeds}) > 1:
            return name
    return None
