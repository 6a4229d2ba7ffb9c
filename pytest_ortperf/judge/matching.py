"""Finding what one side has and the other lacks, where things may have moved or been renamed."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def without_an_equal(
    items: Sequence[Item], others: Sequence[Item], key: Callable[[Item], tuple[str, Hashable]]
) -> list[Item]:
    """`key` gives an item's place and its content. One that stayed in its place has the first claim on an equal."""
    unclaimed = Counter(content for _, content in map(key, others))
    stayed = set(map(key, others))
    found = []
    for item in sorted(items, key=lambda item: key(item) not in stayed):
        _, content = key(item)
        unclaimed[content] -= 1
        if unclaimed[content] < 0:
            found.append(item)
    return found
