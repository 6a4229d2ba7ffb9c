"""Whether a remedy has kept the outputs close enough, and if not, which limit it missed."""

import math
from dataclasses import dataclass

from ..settings import Settings
from .agreement import Agreements, least_top1
from .score import score_verdict

DEFAULT_MIN_COSINE = 0.99
_LOSSLESS_COSINE = 0.9999  # Fused nodes round otherwise.
# An output that has only shrunk or grown keeps its cosine. It counts as far off from this relative error on.
_RESCALED = 0.5
_LEAST_OFFERED = 0.9  # A lower limit on the cosine would let nearly anything pass.


@dataclass(frozen=True)
class Miss:
    setting: str
    limit: float
    enough: float | None = None  # a limit that it would keep, if there is one that we would offer


def missed_limit(
    found: Agreements | None, scores: tuple[float, float] | None, lossy: bool, settings: Settings
) -> Miss | None:
    """`found` is None if the outputs are random. `scores` are the old and the new one, if the user gave a function."""
    if scores and score_verdict(*scores, settings.max_score_drop) == "regressed":
        return Miss("max_score_drop", settings.max_score_drop, enough=_rounded_up(scores[0] - scores[1]))
    min_cosine = settings.min_cosine if lossy else None
    if min_cosine is None and not scores:  # The user's own score says more than our default.
        min_cosine = DEFAULT_MIN_COSINE if lossy else _LOSSLESS_COSINE
    if found is None:
        return Miss("min_cosine", min_cosine) if lossy and min_cosine is not None else None

    close = closeness(found, with_labels=settings.min_top1 is None)
    if min_cosine is not None and close < min_cosine:
        is_whole = close > _LEAST_OFFERED and not any(each.part for each in found.values())
        return Miss("min_cosine", min_cosine, enough=1 - _rounded_up(1 - close) if lossy and is_whole else None)
    top1 = least_top1(found)
    if settings.min_top1 is not None and top1 and top1[0] < settings.min_top1:
        return Miss("min_top1", settings.min_top1, enough=1 - _rounded_up(1 - top1[0]))
    return None


def closeness(found: Agreements, with_labels: bool = True) -> float:
    """The least cosine. For an output that has none, a figure that is likewise 1 when nothing has moved."""
    figures = [1.0]
    for each in found.values():
        if each.mismatch:
            return -1
        figures += [figure for figure in (each.cosine, each.part_similarity) if figure is not None]
        figures.append(1 - each.error_outside_rows)
        if each.relative_error > _RESCALED and (each.cosine or 0) > DEFAULT_MIN_COSINE:
            figures.append(1 - each.relative_error)
        if with_labels and each.same_labels is not None:
            figures.append(each.same_labels)
    return min(figures)


def _rounded_up(value: float) -> float:
    """To two digits, and strictly above."""
    step = 10.0 ** (math.floor(math.log10(max(value, 1e-9))) - 1)
    return (math.floor(value / step + 1e-6) + 1) * step
