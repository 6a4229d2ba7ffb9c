"""The words for a check. Each is a sentence whose subject is the measurement, and may use the check's figures."""

from collections.abc import Sequence

from ..metrics import LIMITS, METRICS, QUANTITIES
from ..notes import Wordings
from ..results import Check
from ..samples import Clock
from ..units import MANIFOLD, number, percent, plural, rounded, with_unit

_SHOWN_FAULTS = 3
_CLOCKS = {
    Clock.CPU: "CPU time",
    Clock.CPU_AND_WAITING: "CPU time and waiting",
    Clock.WALL: "wall time",
    Clock.UNQUEUED: "wall time without the wait for a CPU",
}
# By quantity: how it is worse, and how it is better.
_CHANGES = {
    "infer": ("is {} slower", "takes {} less time"),
    "startup": ("starts {} slower", "takes {} less time to start"),
    "first_run": ("has a first run {} slower", "takes {} less time in its first run"),
    "ram": ("uses {} more RAM", "uses {} less RAM"),
    "serving_ram": ("uses {} more RAM while serving", "uses {} less RAM while serving"),
    "vram": ("uses {} more VRAM", "uses {} less VRAM"),
    "first_token": ("takes {} longer to its first token", "has its first token {} sooner"),
    "decode": ("takes {} longer for a token", "takes {} less for a token"),
    "throughput": ("serves its callers {} slower", "serves its callers in {} less time"),
    "cpu": ("uses {} more CPU", "uses {} less CPU"),
}


def noun_of(check: Check) -> str:
    """What is checked, such as "time" or "RAM"."""
    if check.metric not in QUANTITIES:
        return check.metric
    return QUANTITIES[check.metric].label or "time"


def change_of(check: Check, *method: str) -> str:
    """How a cost has moved against the other side. How that was found may follow the two figures."""
    unit = QUANTITIES[check.metric].unit
    ratio = check.ratio or 0
    worse, better = _CHANGES[check.metric]
    amount = f"{ratio:.1f} times" if ratio >= MANIFOLD else f"{abs(ratio - 1):.1%}"
    change = (worse if ratio >= 1 else better).format(amount)
    before, after = (number(rounded(side or 0, unit)) for side in (check.against, check.value))
    than = f"{check.than} on {check.part}" if check.part else check.than
    facts = "; ".join([f"{before} to {after} {unit}", *method])
    return f"{change} than {than} ({facts})"


def method_of(
    check: Check, via: Sequence[str], clock: Clock | None = None, is_mean: bool = False, pairs: int = 0
) -> str:
    """`via` says what stood for the other side, and under which conditions."""
    labels = list(filter(None, via))
    if clock:
        labels.append(f"mean {_CLOCKS[clock]}" if is_mean else _CLOCKS[clock])
    if not pairs:
        return f"{_tolerance(check)}; {', '.join(labels)}"
    labels.append(plural(pairs, "pair"))
    interval = f"95% interval {percent(check.low or 0)} to {percent(check.high or 0)}"
    return f"{interval}; {_tolerance(check)}; {', '.join(labels)}"


def _tolerance(check: Check) -> str:
    """If a change beyond the tolerance may pass for being small, that is said too."""
    quantity = QUANTITIES[check.metric]
    floor = check.floor or quantity.floor
    tolerance = check.tolerance or 0
    text = f"tolerance {tolerance * 100:g}%"
    is_beyond_it = (check.high or check.ratio or 0) > 1 + tolerance
    if check.verdict != "regressed" and is_beyond_it and floor > tolerance * (check.against or 0):
        return f"{text} or {with_unit(floor, quantity.unit)}, whichever is more"
    return text


def _limit(check: Check, busy: float) -> str:
    metric = METRICS[LIMITS[check.metric]]
    has = f"has {metric.noun} of {number(check.value)} {metric.unit}"
    limit = f"the limit {check.metric}={number(check.against)}"
    if check.verdict == "pass":
        return f"{has}, within {limit}"
    text = f"{has}, {'under' if metric.higher_is_better else 'over'} {limit}"
    return text if metric.unit == "MB" else f"{text} (measured twice; other work kept the machine {busy:.0%} busy)"


def _agreement(check: Check, than: str, output: str) -> str:
    noun = "a cosine" if check.metric == "min_cosine" else "a top-1 agreement"
    limit = f"{'within' if check.verdict == 'pass' else 'under'} the limit {check.metric}={check.against:g}"
    return f"has {noun} of {check.value:.4f} with {than} in {output!r}, {limit}"


def _invalid(check: Check, than: str, faults: Sequence[str]) -> str:
    lines = [f"gives other outputs than {than}:", *faults[:_SHOWN_FAULTS]]
    if len(faults) > _SHOWN_FAULTS:
        lines.append("and more")
    return "\n  ".join(lines)


def _score(check: Check, than: str, rise: float, max_drop: float) -> str:
    change = f"{abs(rise):.4g} {'less' if rise < 0 else 'more'} than" if rise else "the same as"
    return f"has a score of {check.value:g}, {change} {than} ({check.against:g}, max_score_drop={max_drop:g})"


WORDINGS: Wordings = {
    "method": method_of,
    "limit": _limit,
    "unmeasured_limit": "has the limit {check.metric}={limit:number}, but it was not measured: {why}",
    "needs_a_setting": "it needs {setting}=",
    "loading_not_told": "this runtime does not tell loading from compiling",
    "no_session_at_start": "its process made no session before the first call. Limit first_run_ms instead",
    "memory_is_off": "memory readings are off (memory=False or --ortperf-no-memory)",
    "ran_on_the_cpu": "the model ran on the CPU",
    "process_not_listed": "neither NVML nor PDH lists this process (in a container, try the host's PID namespace)",
    "placement": "leaves {check.value:nodes} on the CPU, and {than} left {check.against}",
    "agreement": _agreement,
    "broken_agreement": "breaks the limit {check.metric}={check.against:g}: {why}",
    "valid": "gives the same outputs as {than}",
    "invalid": _invalid,
    "score": _score,
    "no_entry": "has no entry in the baseline",
    "no_recorded_score": "has no score in the baseline",
    "no_figures": "has nothing to pair with, and no current figures for this machine class ({machine})",
    "other_inputs": "has other inputs: {changes:all}",
    "worse_on_other_values": "was recorded on other input values, which may be why it {worse}",
    "test_does_not_run": "has a {what} that does not run on the code {than}: {why}",
}
