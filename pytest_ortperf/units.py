"""Rounding and display. A figure is rounded once, so that what is judged is what is shown."""

from collections.abc import Sequence

MB = 2**20
MANIFOLD = 3  # From this ratio on, a change is told as a multiple, and not as a percentage.


def round_ms(value: float) -> float:
    """Keep at least three significant digits."""
    if abs(value) < 1:
        return float(f"{value:.3g}")
    return round(value, 2 if abs(value) < 100 else 1)


def round_mb(value: float) -> float:
    return round(value, 1) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def number(value: float | None) -> str:
    """Write a plain decimal. An unknown figure is a question mark, and never 0."""
    if value is None:
        return "?"
    return f"{value:.6f}".rstrip("0").rstrip(".")


def percent(ratio: float) -> str:
    """Write a ratio as a change: 1.05 gives "+5.0%"."""
    percentage = round((ratio - 1) * 100, 1) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    return f"{percentage:+.1f}%"


def change(ratio: float, low: float | None = None, high: float | None = None) -> str:
    """Write a ratio as a change. If it has an interval, half of that follows as its margin."""
    is_manifold = ratio >= MANIFOLD
    text = f"{ratio:.1f}x" if is_manifold else percent(ratio)
    if low is None or high is None:
        return text
    margin = (high - low) / 2
    if is_manifold:
        return f"{text} ± {margin:.1f}"
    if margin < 1:
        return f"{text} ± {margin:.1%}"
    return f"{text} ± over 100%"


def with_unit(value: float | None, unit: str) -> str:
    if value is None:
        return "?"
    if unit in ("%", ""):
        return f"{number(value)}{unit}"
    return f"{number(value)} {unit}"


def size(count: float) -> str:
    """Write a count of bytes in the unit that suits it."""
    for unit, scale in (("GB", 2**30), ("MB", MB), ("KB", 2**10)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def rounded(value: float, unit: str) -> float:
    return round_mb(value) if unit == "MB" else round_ms(value)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names, and say how many more there are."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text
