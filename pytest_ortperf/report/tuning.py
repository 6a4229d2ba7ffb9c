"""What the tuner found, in sentences and tables."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ..judge.accuracy import Miss
from ..notes import Wordings
from ..results import Best, Result, Serving, Throughput, Tuning
from ..units import change, listed, number, percent, rounded
from .table import Table
from .text import plain

TEXT_COLUMNS = (0, 1, 6)

_SHOWN_OPERATORS = 4


class _Goal(NamedTuple):
    column: str
    unit: str
    gain: str  # is formatted with `times` and `less`


_GOALS = {
    "time": _Goal("time", "ms", "be {times:.3g} times as fast"),
    "cpu": _Goal("CPU", "", "use {less:.0%} less CPU"),
    "startup": _Goal("start-up", "ms", "start {times:.3g} times as fast"),
    "ram": _Goal("RAM", "MB", "use {less:.0%} less RAM"),
}


def headline(result: Result) -> str:
    tuning = result.tuning
    assert tuning
    if tuning.throughput:
        return plain(_throughput_headline(result.name, tuning.throughput))
    goal = _GOALS[tuning.goal]
    if best := tuning.best:
        return plain(f"{result.name} can {_gain(best, goal)}{_price(best, result.score)}")
    if near := tuning.trade_off:
        text = f"{result.name} could {_gain(near, goal)} with {near.label}, but that misses {near.missed}"
        return plain(text + _price(near, result.score))
    if tuning.interrupted:
        return f"{plain(result.name)}: interrupted before a gain was confirmed"
    if any(trial.outcome in ("gain", "outputs differ") for trial in tuning.trials):
        return f"{plain(result.name)}: no saving of {goal.column} was confirmed"
    return f"{plain(result.name)}: nothing that was tried saves {goal.column}"


def rows(result: Result) -> Table:
    assert result.tuning
    if result.tuning.throughput:
        return _throughput_rows(result.tuning.throughput)
    return _trial_rows(result.tuning)


def advice(result: Result) -> list[str]:
    """Indented lines are code."""
    assert result.tuning
    labels_by_remark: dict[str, list[str]] = {}
    for trial in result.tuning.trials:
        if trial.remark:
            labels_by_remark.setdefault(f"{trial.outcome}: {trial.remark}", []).append(trial.label)
        elif trial.missed and not result.tuning.trade_off:
            labels_by_remark.setdefault(f"missed {trial.missed}", []).append(trial.label)
    remarks = [f"{', '.join(labels)} {remark}" for remark, labels in labels_by_remark.items()]
    return [plain(line) for line in remarks + result.tuning.advice]


def time_and_ram(tuning: Tuning) -> dict[str, tuple[float, float]]:
    """The two ratios of each remedy that moved its goal."""
    moved = [trial for trial in tuning.trials if trial.outcome != "no gain" and "ram" in trial.costs]
    return {trial.label: (trial.costs["time"], trial.costs["ram"]) for trial in moved}


def _gain(best: Best, goal: _Goal) -> str:
    facts = []
    if goal.unit:
        before, after = (number(rounded(value, goal.unit)) for value in (best.before, best.before * best.ratio))
        facts.append(f"{before} to {after} {goal.unit}")
    if best.low is not None and best.high is not None:
        facts.append(f"95% interval {percent(best.low)} to {percent(best.high)}")
    return f"{goal.gain.format(times=1 / best.ratio, less=1 - best.ratio)} ({'; '.join(facts)})"


def _price(best: Best, old_score: float | None) -> str:
    if best.outputs == "the same":
        return ", with the same outputs"
    score = "" if best.score is None or old_score is None else f"; score {old_score:g} to {best.score:g}"
    return score + (f"; outputs: {best.outputs}" if best.outputs else "")


def _trial_rows(tuning: Tuning) -> Table:
    """The goal's column comes first, with its margin. The others are the price."""
    others = [name for name in _GOALS if name != tuning.goal]
    trials = sorted(tuning.trials, key=lambda trial: (trial.outcome != "gain", trial.ratio is None, trial.ratio))
    if confirmed := tuning.best or tuning.trade_off:
        trials.insert(0, replace(confirmed, label="confirmed"))
    table = [["remedy", "outcome", *(_GOALS[name].column for name in (tuning.goal, *others)), "outputs"]]
    for trial in trials:
        figure = change(trial.ratio, trial.low, trial.high) if trial.ratio else ""
        price = [percent(trial.costs[name]) if name in trial.costs else "" for name in others]
        outputs = trial.outputs if trial.score is None else f"score {trial.score:g}; {trial.outputs}"
        table.append([plain(trial.label), trial.outcome, figure, *price, plain(outputs)])
    return table


def _throughput_headline(name: str, found: Throughput) -> str:
    chosen, start = found.chosen, found.start
    if chosen is None:
        if found.unfinished:
            return f"{name}: its throughput was not judged ({found.unfinished})"
        return f"{name}: nothing that was tried keeps the limits"
    unit = "calls" if chosen.batch is None else "items"
    figures = f"{number(chosen.items_per_s)} {unit} a second at a p95 of {number(chosen.p95_ms)} ms"
    if chosen == start:
        text = f"{name} serves {figures} as it is ({chosen.label}), and nothing that was tried serves 10% more"
    else:
        text = f"{name} can serve {figures}, with {chosen.label}"
        if start:
            text += f". As it is, it serves {number(start.items_per_s)}" + (
                f" and {start.fault}" if start.fault else ""
            )
    return text + (f". The search was not finished ({found.unfinished})" if found.unfinished else "")


def _throughput_rows(found: Throughput) -> Table:
    table = [["serving", "outcome", "a second", "p95 in ms", "RAM in MB"]]
    for each in sorted(
        found.tried, key=lambda each: (each != found.chosen, bool(each.fault), -(each.items_per_s or 0))
    ):
        remarks = ["chosen" if each == found.chosen else "", "as it is" if each == found.start else "", each.fault]
        figures = [number(figure) for figure in (each.items_per_s, each.p95_ms, each.ram_mb)]
        table.append([each.label, plain(", ".join(filter(None, remarks))), *figures])
    return table


def _looser_limit(miss: Miss, prefix: str) -> str:
    """Under pytest a setting is a keyword of the test, and on the command line it is a flag."""
    setting = f"--{miss.setting.replace('_', '-')} " if prefix == "--" else f"{miss.setting}="
    return f"If that will do, run it again with {setting}{miss.enough:.9g}."


def _give_a_score(prefix: str) -> str:
    score = "--score module:function" if prefix == "--" else "score=function"
    return f"To judge it by its accuracy on your own data, give {score}."


def _where_the_time_goes(shares: Mapping[str, float]) -> list[str]:
    largest = [f"{kind} {share:.0%}" for kind, share in list(shares.items())[:_SHOWN_OPERATORS] if share >= 0.01]
    return [f"A call's time goes to {', '.join(largest)}."] if largest else []


def _how_to_serve(serving: Serving) -> str:
    callers = "one thread" if serving.callers == 1 else f"{serving.callers} threads at once"
    batches = "" if serving.batch is None else f", with batches of {serving.batch}"
    return f"Call one session from {callers}{batches}. Latency is that of a call, without any wait to fill a batch."


WORDINGS: Wordings = {
    "remedy": "{candidate.label}: {candidate.remedy.why}.",
    "code": lambda lines: [f"  {line}" for line in lines],
    "no_room_to_tune": "remedies are tried in pairs, and {why}.",
    "in_your_code": "In your code:",
    "in_the_test": "In the test, beside its other keywords:",
    "in_each_session": "Give the options of each session:",
    "io_binding": "It was called with session.run_with_iobinding.",
    "tuned_on_guesses": "Its outputs were compared on guessed inputs. Real ones would tell more.",
    "not_confirmed": "What looked like a gain was not confirmed by fresh pairs.",
    "reach_of_flushing": (
        "As was measured here, this must be the first session of its process, and be called from the thread that made "
        "it, or from one that this thread starts afterwards. The runtime flushes denormals in no other calling thread."
    ),
    "lossy_left_out": lambda prefix, names: f"With {prefix}lossy, it would also try {listed(names, 9)}.",
    "how_to_keep": "To keep the rewritten model, run it again with {prefix}write DIR.",
    "local_remedies": "Measured on {machine}. On another kind of machine, try again: {labels:list}.",
    "local_serving": "Measured on {machine}. On another kind of machine, try again.",
    "looser_limit": _looser_limit,
    "give_a_score": _give_a_score,
    "where_the_time_goes": _where_the_time_goes,
    "how_to_serve": _how_to_serve,
    "batch_of_given_inputs": (
        "Your inputs were repeated or cut to batches of {batch}. Give the test inputs of that size."
    ),
}
