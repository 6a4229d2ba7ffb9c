"""The rule for naming a cause: a difference is one only if the measured cost moved where that difference is."""

import enum
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .differences import Difference

# A place is whatever a profile can tell apart, such as the added nodes of one operator, or a line of code.
Place = Hashable
Shares = Mapping[Any, float]  # Each place has its share of the measured change, which is 1 in all.

# Two profiles of the same work can differ by a tenth of a small change, and no cause is better than a wrong one.
LEAST_SHARE = 0.3


class Rank(enum.IntEnum):
    """A difference can account only for what those of the ranks above it have left."""

    LOCAL = enum.auto()  # It is in certain nodes, or in one model or process.
    CALLER = enum.auto()  # It is in a line of code, which answers for all that it calls.
    GLOBAL = enum.auto()  # It can make anything slower, as a session option can.
    SYMPTOM = enum.auto()  # It was seen in a profile, and may follow from another difference.


@dataclass(frozen=True)
class Suspect:
    difference: Difference
    places: frozenset[Place] | None  # where its cost would show. None is everywhere.
    rank: Rank = Rank.LOCAL


@dataclass(frozen=True)
class Cause:
    suspect: Suspect
    share: float


def find_causes(suspects: Sequence[Suspect], shares: Shares | None) -> list[Cause]:
    """The suspects that account for enough of the change, the largest first. No cost is counted twice.

    `shares` is None if there is no profile. Then a global difference is named, unless there is a local one too.
    """
    if shares is None:
        has_others = any(suspect.rank is Rank.LOCAL for suspect in suspects)
        return [Cause(suspect, 1) for suspect in suspects if suspect.places is None and not has_others]
    causes: list[Cause] = []
    unclaimed = dict(shares)
    for rank in Rank:
        candidates = [suspect for suspect in suspects if suspect.rank is rank]
        while candidates:
            unexplained = 1 - sum(cause.share for cause in causes)
            claims = [Cause(suspect, min(unexplained, share_of(suspect.places, unclaimed))) for suspect in candidates]
            # Among equal claims, the earlier suspect wins.
            best = max(claims, key=lambda claim: round(claim.share, 1))
            candidates.remove(best.suspect)
            if best.share >= LEAST_SHARE:
                causes.append(best)
                for place in best.suspect.places or ():
                    unclaimed.pop(place, None)
    return sorted(causes, key=lambda cause: -cause.share)


def share_of(places: Iterable[Place] | None, shares: Shares) -> float:
    if places is None:
        return 1
    return sum(shares.get(place, 0) for place in places)
