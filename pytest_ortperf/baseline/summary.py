"""The lines in which an update tells what it did to the baseline."""

from ..units import listed, percent
from .replay import differences
from .schema import CodeEntry, Entry, MeasuredEntry, ModelEntry, ScalingEntry


def title(entry: Entry) -> str:
    return f"{entry.test} ({entry.name}, {entry.provider})"


def added_or_changed(old: Entry | None, new: Entry) -> str:
    if old is None:
        return f"added {title(new)}"
    summary = ", ".join(_differences(old, new)) or "measured again"
    return "\n  ".join([f"changed {title(new)}: {summary}", *_accepted(old, new)])


def _differences(old: Entry, new: Entry) -> list[str]:
    found = []
    if old.key != new.key:
        found.append(f"renamed from {old.test}")
    if old.runtime != new.runtime:
        found.append(f"{old.runtime} to {new.runtime}")
    if isinstance(old, ScalingEntry) and isinstance(new, ScalingEntry):
        found.append(f"exponent {old.exponent:g} to {new.exponent:g}")
    if isinstance(old, ModelEntry) and isinstance(new, ModelEntry):
        found += _model_differences(old, new)
    if isinstance(old, CodeEntry) and isinstance(new, CodeEntry):
        found += _code_differences(old, new)
    if isinstance(old, MeasuredEntry) and isinstance(new, MeasuredEntry):
        if None not in (old.score, new.score) and old.score != new.score:
            found.append(f"score {old.score:.4g} to {new.score:.4g}")
        found += [f"first figures for {machine}" for machine in new.machines if machine not in old.machines]
    return found


def _model_differences(old: ModelEntry, new: ModelEntry) -> list[str]:
    found = _differing_fields(old, new, "model", "inputs", "input_shapes", "libraries", "twin")
    if old.model == new.model and old.twin_known != new.twin_known:
        found.append("the twin's margin")
    found += differences(old.setup, new.setup).values()
    return found


def _code_differences(old: CodeEntry, new: CodeEntry) -> list[str]:
    used_before = old.files | old.untracked | old.distributions
    used_now = new.files | new.untracked | new.distributions
    changed = [name for name in used_before | used_now if used_before.get(name) != used_now.get(name)]
    found = [listed(changed)] if changed else []
    return found + _differing_fields(old, new, "threads")


def _differing_fields(old: Entry, new: Entry, *fields: str) -> list[str]:
    return [field.replace("_", " ") for field in fields if getattr(old, field) != getattr(new, field)]


def _accepted(old: Entry, new: Entry) -> list[str]:
    """List the ratios that pairs measured. Two stored timings would differ by whatever the machine was doing."""
    if not isinstance(new, MeasuredEntry):
        return []
    if getattr(old, "trend", None) == new.trend:  # Its ratios are those that an earlier update accepted.
        return []
    lines = []
    if new.not_compared:
        lines.append(f"not compared: {new.not_compared}")
    for name, ratio in new.accepted.items():
        low, high = new.intervals.get(name, (ratio, ratio))
        lines.append(f"accepted: {name} {percent(ratio)} (95% interval {percent(low)} to {percent(high)})")
    return lines
