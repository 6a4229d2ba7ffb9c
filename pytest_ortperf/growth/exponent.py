"""Fitting the exponent k in figure = fixed + scale * size**k, and judging it.

A straight line on log axes would be simpler, but there a large fixed cost hides a quadratic term.
"""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from ..judge.stats import Interval, t_quantile
from ..judge.verdict import FAILING
from ..results import Check, Verdict

Samples = Mapping[int, Sequence[float]]  # These are the repeats of a figure, by size.

FEWEST_SIZES = 3
_PARAMETERS = 3  # These are the fixed cost, the scale and the exponent.
_CANDIDATES = np.arange(5, 501) / 100
_Z_95 = 1.96
# Both are relative deviations. Real costs follow no power law more closely than the first.
_LEAST_NOISE = 0.03
_NOISE_WITHOUT_REPEATS = 0.1
_FLAT_RATIO = 1.15  # A figure that grows by less than this over all sizes is not fitted.
_CLEAR_DIFFERENCE = 0.25  # Two exponents that are this far apart differ in more than noise and caches.
# A failure needs this many repeats of every size, and they must agree to within this ratio.
_CONFIRMING_REPEATS = 3
_STEADY_RATIO = 1.3


def fit(samples: Samples, floor: float) -> Interval:
    """Return the exponent with its 95% interval, to two decimals.

    `floor` is the least growth that can be told from noise.
    """
    ordered = sorted(samples)
    sizes = np.array(ordered, float)
    values = np.array([max(typical(samples[size]), floor / 10) for size in ordered])
    if values[-1] <= values[0] * _FLAT_RATIO:
        slope = max(0.0, round(math.log(values[-1] / values[0], sizes[-1] / sizes[0]), 2))
        return Interval(estimate=slope, low=0.0, high=slope)
    if values[-1] <= values[0] + floor:
        return Interval(estimate=0.0, low=0.0, high=0.0)

    fit_freedom = max(1, len(sizes) - _PARAMETERS)
    errors = _relative_errors([_faster_half(samples[size]) for size in ordered], fit_freedom)
    weights = 1 / (errors * values)
    misfits = np.array([_misfit((sizes / sizes[-1]) ** exponent, values, weights) for exponent in _CANDIDATES])
    # The interval has every exponent that fits nearly as well as the best. A poor best fit widens it.
    best = misfits.min()
    plausible = _CANDIDATES[misfits <= best + _Z_95**2 * max(1.0, best / fit_freedom)]
    return Interval(estimate=float(_CANDIDATES[misfits.argmin()]), low=float(plausible[0]), high=float(plausible[-1]))


def typical(values: Sequence[float]) -> float:
    """Return the one figure that stands for a size's repeats."""
    return statistics.median_low(_faster_half(values))


def against_limit(now: Interval, limit: float, slack: float = 0) -> Verdict:
    """`slack` is how far the interval may reach across the limit, and the verdict still be clear."""
    if now.estimate <= limit and now.high <= limit + slack:
        return "pass"
    is_clearly_over = now.estimate > limit + slack and now.low > limit - slack
    if now.low > limit or is_clearly_over:
        return "over-limit"
    return "inconclusive"


def against_baseline(now: Interval, recorded: Interval) -> Verdict:
    if now.low > recorded.high and _looks_steeper(now, recorded):
        return "regressed"
    if now.high < recorded.low and now.estimate < recorded.estimate - _CLEAR_DIFFERENCE:
        return "improved"
    return "pass"


def settled(samples: Samples, floor: float, limit: float | None, recorded: Interval | None) -> bool:
    """Whether more repeats would add nothing.

    A failure needs more evidence than a pass, since one slow spell during the largest size looks like steep growth.
    """
    now = fit(samples, floor)
    is_confirmed = all(len(repeats) >= _CONFIRMING_REPEATS for repeats in samples.values())
    verdicts: list[Verdict] = []
    if limit:
        verdicts.append(against_limit(now, limit, slack=_CLEAR_DIFFERENCE if is_confirmed else 0))
    if recorded and _looks_steeper(now, recorded):
        is_shown = against_baseline(now, recorded) == "regressed"
        verdicts.append("regressed" if is_shown else "inconclusive")

    if "inconclusive" in verdicts:
        return False
    if not any(verdict in FAILING for verdict in verdicts):
        return True
    is_steady = all(max(repeats) <= min(repeats) * _STEADY_RATIO + floor for repeats in samples.values())
    return is_confirmed and is_steady


def growth_checks(metric: str, now: Interval, limit: float | None, recorded: Interval | None) -> list[Check]:
    growth = f"has {metric} growing with exponent {now.estimate:.2f} (95% interval {now.low:.2f} to {now.high:.2f})"

    def check(name: str, verdict: Verdict, message: str, against: float) -> Check:
        return Check(name, verdict, message, low=now.low, high=now.high, value=now.estimate, against=against)

    checks = []
    if limit is not None:
        verdict = against_limit(now, limit, slack=_CLEAR_DIFFERENCE)
        where = {"pass": "within", "over-limit": "over"}.get(verdict, "across")
        checks.append(check("max_exponent", verdict, f"{growth}, {where} the limit max_exponent={limit:g}", limit))
    if recorded is not None:
        message = f"{growth}; its baseline has {recorded.estimate:.2f}"
        checks.append(check("exponent", against_baseline(now, recorded), message, recorded.estimate))
    return checks


def _looks_steeper(now: Interval, recorded: Interval) -> bool:
    """Growth that is no more than linear is never held against a model."""
    return now.estimate > max(recorded.estimate + _CLEAR_DIFFERENCE, 1.0)


def _faster_half(values: Sequence[float]) -> list[float]:
    """Other work can nearly double even CPU time, but never shortens it. Of two, both are kept to show the noise."""
    return sorted(values)[: len(values) // 2 + 1]


def _relative_errors(repeats_by_size: Sequence[Sequence[float]], fit_freedom: int) -> np.ndarray:
    """Return the relative standard error of each size's figure."""
    noise, noise_freedom = _noise(repeats_by_size)
    noise *= t_quantile(noise_freedom + fit_freedom) / _Z_95  # The noise is itself an estimate, so it is widened.
    return np.array([max(noise / math.sqrt(len(repeats)), _LEAST_NOISE) for repeats in repeats_by_size])


def _noise(repeats_by_size: Sequence[Sequence[float]]) -> tuple[float, int]:
    """Return the relative deviation between repeats, pooled over the sizes, and its degrees of freedom."""
    squares = 0.0
    freedom = 0
    for repeats in repeats_by_size:
        if len(repeats) > 1:
            logs = [math.log(max(value, 1e-6)) for value in repeats]
            squares += statistics.variance(logs) * (len(logs) - 1)
            freedom += len(logs) - 1
    if not freedom:
        return _NOISE_WITHOUT_REPEATS, 30  # That guess is cautious already, so it needs hardly any widening.
    return math.sqrt(squares / freedom), freedom


def _misfit(term: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted squared error of the best fit of fixed + scale * term, where neither may be negative."""
    scale, fixed = np.polyfit(term, values, deg=1, w=weights)
    if scale < 0 or fixed < 0:  # The best fit is then taken to have no fixed cost.
        fixed = 0
        scale = np.average(values / term, weights=(term * weights) ** 2)
    residuals = (fixed + scale * term - values) * weights
    return float(residuals @ residuals)
