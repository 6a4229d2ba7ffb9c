"""What a change in some parts does to the whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..samples import Offset

_LEAST_REST = 0.01  # Shares are measured, so together they may seem to be more than the whole.


@dataclass(frozen=True)
class PartChange:
    share: float  # of the whole, today
    log: float  # of its ratio, today over before
    margin: float  # half the 95% interval of that


def offset_of_the_whole(parts: Sequence[PartChange]) -> Offset:
    """How the whole with the old parts stands to the whole with today's."""
    scale = 1 / max(1, sum(part.share for part in parts))
    old_shares = [scale * part.share * math.exp(-part.log) for part in parts]
    old_whole = max(1 - scale * sum(part.share for part in parts) + sum(old_shares), _LEAST_REST)
    margin = math.hypot(*(share * part.margin for share, part in zip(old_shares, parts))) / old_whole
    return Offset(math.log(old_whole), margin)
