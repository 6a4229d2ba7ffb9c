"""Rounding and display. A figure is rounded once, so that what is judged is what is shown."""

from collections.abc import Sequence

MB = 2**20
MANIFOLD = 3  # from this ratio on, a change is told as a multiple


def round_ms(value: float) -> float:
    if abs(value) < 1:
        return float(f"{value:.3g}")
    return round(value, 2 if abs(value) < 100 else 1)


def round_mb(value: float) -> float:
    return round(value, 1) + 0.0  # adding 0.0 turns -0.0 into 0.0


def number(value: float | None) -> str:
    """A plain decimal; an unknown figure is never shown as 0."""
    return "?" if value is None else f"{value:.6f}".rstrip("0").rstrip(".")


def percent(ratio: float) -> str:
    return f"{round((ratio - 1) * 100, 1) + 0.0:+.1f}%"


def change(ratio: float, low: float | None = None, high: float | None = None) -> str:
    """With half of its interval, where it has one."""
    margin = None if low is None or high is None else (high - low) / 2
    if ratio >= MANIFOLD:
        return f"{ratio:.1f}x" + ("" if margin is None else f" ± {margin:.1f}")
    return percent(ratio) + ("" if margin is None else f" ± {margin:.1%}" if margin < 1 else " ± over 100%")


def with_unit(value: float | None, unit: str) -> str:
    return "?" if value is None else f"{number(value)}{' ' * (unit != '%')}{unit}".strip()


def size(count: float) -> str:
    for unit, scale in (("GB", 2**30), ("MB", MB), ("KB", 2**10)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def rounded(value: float, unit: str) -> float:
    return round_mb(value) if unit == "MB" else round_ms(value)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
