"""A list of inputs: its identity, and its groups by size."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
    """Each input of a short list on its own; a long one in a few ranges of size. The smallest first."""
    if len(feeds) == 1:
        return [Part()]
    sizes = [max(1, elements(feed)) for feed in feeds]
    order = sorted(range(len(feeds)), key=lambda index: sizes[index])
    if len(feeds) <= MOST_PARTS:
        return [Part((index,), f"input {index + 1} ({_describe([index], feeds)})") for index in order]
    least, few = min(sizes), len(set(sizes)) <= MOST_PARTS
    groups = defaultdict(list)
    for index in order:
        place = 0 if few else math.log(sizes[index] / least) / math.log(max(sizes) / least)
        groups[sizes[index] if few else min(int(place * MOST_PARTS), MOST_PARTS - 1)].append(index)
    return [
        Part(tuple(group), f"{len(group)} of {len(feeds)} inputs ({_describe(group, feeds)})")
        for group in groups.values()
    ]


def shapes_digest(feeds: Feeds) -> str:
    """Their order does not count."""
    shapes = sorted(sorted((name, shape_of(value)) for name, value in feed.items()) for feed in feeds)
    return hashlib.sha256(repr(shapes).encode()).hexdigest()[:12]


def values_digest(feeds: Feeds) -> str:
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, list | Packed):
            for item in value:
                add(item)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            digest.update(ascii(value.tolist() if isinstance(value, np.ndarray) else value).encode())

    add([feed[name] for feed in feeds for name in sorted(feed)])
    return digest.hexdigest()[:12]


def _describe(group: Sequence[int], feeds: Feeds) -> str:
    """By the first tensor whose shape varies within the list."""
    names = [name for name in feeds[0] if all(name in feed for feed in feeds)]
    varying = (name for name in names if len({shape_of(feed[name]) for feed in feeds}) > 1)
    if (name := next(varying, None)) is None:
        return "all of one shape"
    ends = ("x".join(map(str, shape_of(feeds[index][name]))) for index in (group[0], group[-1]))
    return f"{name} {' to '.join(dict.fromkeys(ends))}"
