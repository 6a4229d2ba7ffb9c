"""The exponent k in figure = fixed + scale * size**k, with an interval.

A straight line on log axes would let a large fixed cost hide a quadratic term.
"""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from ..judge.stats import Interval, t_quantile
from ..judge.verdict import FAILING
from ..results import Check, Scaling, Verdict

FEWEST_SIZES = 3
_EXPONENTS = np.arange(0.05, 5.001, 0.01)
_LEAST_NOISE = 0.03  # real costs follow no power law more closely than this
_UNKNOWN_NOISE = 0.1
_Z = 1.96
_STEADY = 1.3
_FLAT = 1.15
_CLEARLY = 0.25
_CONFIRMING = 3  # repeats of every size


def fit(samples: Mapping[int, Sequence[float]], floor: float) -> Interval:
    """`floor` is the least growth that can be told from noise, in the figures' unit."""
    sizes = np.array(sorted(samples), float)
    values = np.array([max(typical(samples[size]), floor / 10) for size in sorted(samples)])
    if values[-1] <= max(values[0] * _FLAT, values[0] + floor):
        slope = max(0.0, math.log(values[-1] / values[0]) / math.log(sizes[-1] / sizes[0]))
        slope = slope if values[-1] <= values[0] * _FLAT else 0.0
        return Interval(slope, 0.0, slope)

    kept = [_faster_half(samples[size]) for size in sorted(samples)]
    noise, freedom = _noise(kept)
    spare = max(1, len(sizes) - 3)
    noise *= t_quantile(freedom + spare) / _Z  # it is itself an estimate; the least noise is not
    errors = np.array([max(noise / math.sqrt(len(repeats)), _LEAST_NOISE) for repeats in kept])
    weights = 1 / (errors * values)
    misfits = np.array([_misfit((sizes / sizes[-1]) ** power, values, weights) for power in _EXPONENTS])
    best = misfits.min()
    # Every exponent that fits nearly as well as the best; a poor best fit widens the interval.
    plausible = _EXPONENTS[misfits <= best + _Z**2 * max(1.0, best / spare)]
    return Interval(float(_EXPONENTS[misfits.argmin()]), float(plausible[0]), float(plausible[-1]))


def typical(values: Sequence[float]) -> float:
    return statistics.median_low(_faster_half(values))


def against_limit(now: Interval, limit: float, slack: float = 0) -> Verdict:
    """`slack` is how far the interval may reach across the limit, once every size has been repeated."""
    if now.estimate <= limit and now.high <= limit + slack:
        return "pass"
    clearly_over = now.estimate > limit + slack and now.low > limit - slack
    return "over-limit" if now.low > limit or clearly_over else "inconclusive"


def against_baseline(now: Interval, then: Interval) -> Verdict:
    if now.low > then.high and _clearly_steeper(now, then):
        return "regressed"
    return "improved" if now.high < then.low and now.estimate < then.estimate - _CLEARLY else "pass"


def settled(samples: Mapping[int, Sequence[float]], floor: float, limit: float | None, then: Interval | None) -> bool:
    """Whether more repeats would add nothing. A slow spell during the largest size must not fail a test."""
    now = fit(samples, floor)
    confirmed = min(map(len, samples.values())) >= _CONFIRMING
    verdicts = {against_limit(now, limit, _CLEARLY if confirmed else 0) if limit else "pass"}
    if then and _clearly_steeper(now, then):
        verdicts.add("regressed" if against_baseline(now, then) == "regressed" else "inconclusive")
    steady = all(max(values) <= min(values) * _STEADY + floor for values in samples.values())
    return "inconclusive" not in verdicts and ((confirmed and steady) or verdicts.isdisjoint(FAILING))


def growth_checks(scaling: Scaling, limit: float | None, then: Interval | None) -> list[Check]:
    now = Interval(scaling.exponent, scaling.low, scaling.high)
    text = (
        f"has {scaling.metric} growing with exponent {now.estimate:.2f} (95% interval {now.low:.2f} to {now.high:.2f})"
    )
    found: list[tuple[str, Verdict, str, float]] = []
    if limit is not None:
        verdict = against_limit(now, limit, slack=_CLEARLY)
        where = {"pass": "within", "over-limit": "over"}.get(verdict, "across")
        found.append(("max_exponent", verdict, f"{text}, {where} the limit max_exponent={limit:g}", limit))
    if then is not None:
        message = f"{text}; its baseline has {then.estimate:.2f}"
        found.append(("exponent", against_baseline(now, then), message, then.estimate))
    return [Check(*check[:3], low=now.low, high=now.high, value=now.estimate, against=check[3]) for check in found]


def _clearly_steeper(now: Interval, then: Interval) -> bool:
    return now.estimate > max(then.estimate + _CLEARLY, 1.0)


def _faster_half(values: Sequence[float]) -> list[float]:
    """A busy neighbour can nearly double even CPU time, but never shortens it. Two are kept, to show the noise."""
    return sorted(values)[: len(values) // 2 + 1]


def _noise(repeats: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The relative deviation between repeats, pooled over the sizes, and its degrees of freedom."""
    groups = [[math.log(max(value, 1e-6)) for value in values] for values in repeats if len(values) > 1]
    freedom = sum(len(group) - 1 for group in groups)
    if not freedom:
        return _UNKNOWN_NOISE, 30
    return math.sqrt(sum(statistics.variance(group) * (len(group) - 1) for group in groups) / freedom), freedom


def _misfit(term: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
    """Weighted squared error of the best fit whose two coefficients are not negative."""
    errors = []
    for columns in ([np.ones_like(term), term], [term]):
        design = np.column_stack(columns) * weights[:, None]
        coefficients = np.linalg.lstsq(design, values * weights, rcond=None)[0]
        if (coefficients >= 0).all():
            errors.append(float(((design @ coefficients - values * weights) ** 2).sum()))
    return min(errors)
