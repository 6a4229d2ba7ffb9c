"""What a measurement was compared with, and what that left uncovered, with the remedy."""

from collections.abc import Sequence

from ..judge.plan import STORED_ONLY, AvailableReferences, Change, Plan
from ..redaction import without_secrets
from ..results import Check
from ..units import listed

_ACCEPT = "accept it with --ortperf-update"
OTHER_VALUES = "its stored figures were not used, since they were recorded on other input values"


def unread_vram(has_remedy: bool) -> str:
    if not has_remedy:
        return "VRAM was not compared, since it cannot be read for this device"
    return (
        "VRAM was not compared, since the driver does not list this process. Give the container the host's PID "
        f"namespace (--pid=host), set memory=False, or {_ACCEPT}"
    )


def plan_notes(plan: Plan) -> list[str]:
    if not (plan.source and plan.reasons):
        return []
    return [f"compared with the {plan.source}, since {' and '.join(plan.reasons)}"]


def without_the_base(ref: str, why: str) -> str:
    return f"it was not compared with {ref}: {why}"


def baseline_in_place_of(ref: str, why: str) -> str:
    return f"compared with its baseline, not with {ref}: {why}"


def former_test(test: str, is_update: bool) -> str:
    note = f"compared with the entry of {without_secrets(test)}, which no longer exists"
    return note if is_update else f"{note}; --ortperf-update moves the entry"


def in_place_of(gone: list[str]) -> str:
    return f"it is recorded afresh, and nothing was compared with the vanished {without_secrets(listed(gone))}"


def not_for_this_machine(release: str) -> str:
    return f"{release} was recorded elsewhere and cannot be installed here, so both sides run today's"


def several_former_tests(names: list[str]) -> str:
    return (
        f"it may be any of these entries, whose tests no longer exist: {without_secrets(listed(names))}. "
        'Nothing was compared. To choose, edit that entry\'s "test"'
    )


def unchecked(plan: Plan, available: AvailableReferences) -> list[str]:
    """Changes that share their reason share a sentence."""
    by_reason: dict[str, list[Change]] = {}
    for change in plan.uncovered:
        by_reason.setdefault(_why(change, plan, available), []).append(change)
    return [f"{'; '.join(_what(changes))}, and {why}" for why, changes in by_reason.items()]


def crowded(why: str) -> str:
    return f"{why}, so they ran one after the other and time was judged at stored_tolerance only. Free some memory"


def worse_on_other_values(check: Check) -> str:
    return f"was recorded on other input values, which may be why it {check.message}"


def slower_on_a_busy_machine(check: Check) -> str:
    return f"it {check.message}, but nothing changed and the machine was busy"


def without_figures(machine: str) -> str:
    return f"has nothing to pair with, and no current figures for this machine class ({machine})"


def other_inputs(changes: Sequence[Change]) -> str:
    return f"has other inputs: {', '.join(change.text for change in changes[:3])}"


def reference_under(ran: str, recorded: str) -> str:
    return f"the reference ran under {ran}, but the baseline was recorded under {recorded}"


def other_runtime(recorded: str, today: str, ran: str) -> str:
    return (
        f"the runtime changed from {recorded} to {today}, and the reference ran under {ran}. "
        f"Give --ortperf-reference-python an environment with {recorded}"
    )


def _what(changes: Sequence[Change]) -> list[str]:
    found = [f"the runtime changed from {change.text}" for change in changes if change.kind == "runtime"]
    found += [f"{change.text} changed" for change in changes if change.kind == "content"]
    others = [change.text for change in changes if change.kind not in ("runtime", "content")]
    return [*found, f"changed: {', '.join(others)}"] if others else found


def _why(change: Change, plan: Plan, available: AvailableReferences) -> str:
    if STORED_ONLY in plan.reasons:
        return f"{STORED_ONLY} found no figures for this work and machine class. Record them here with --ortperf-update"
    if change.why_fixed:
        joint = ", or" if change.kind == "dependency" else ", then"
        return f"it was not paired: {change.why_fixed}. {change.remedy}{joint} {_ACCEPT}"
    if change.kind == "runtime" and not available.old_runtime:
        return "the two were not paired. To pair them, pass --ortperf-fetch or --ortperf-reference-python"
    if change.kind == "dependency" and not available.old_dependencies:
        return f"the two were not paired. Pass --ortperf-fetch, list it in ignore_dependencies, or {_ACCEPT}"
    remedy = "Run it where there is more memory" if available.no_room else available.remedy
    why = ". ".join(filter(None, [" and ".join(plan.reasons), remedy]))
    return f"nothing could be paired with it: {why}, or {_ACCEPT}"
