"""What a plan left uncovered, in sentences that name the change and the remedy."""

from ..judge.plan import STORED_ONLY, Change, Means, Plan

_ACCEPT = "accept it with --ortperf-update"


def unread_vram(has_remedy: bool) -> str:
    if not has_remedy:
        return "VRAM was not compared, since it cannot be read for this device"
    return (
        "VRAM was not compared, since the driver does not list this process. Give the container the host's PID "
        f"namespace (--pid=host), set memory=False, or {_ACCEPT}"
    )


def plan_notes(plan: Plan) -> list[str]:
    return (
        [f"compared with the {plan.source}, since {' and '.join(plan.reasons)}"] if plan.source and plan.reasons else []
    )


def unchecked(plan: Plan, means: Means) -> list[str]:
    return [f"{_what(change)}, and {_why(change, plan, means)}" for change in plan.uncovered]


def crowded(why: str) -> str:
    return f"{why}, so they ran one after the other and time was judged at stored_tolerance only. Free some memory"


def other_runtime(recorded: str, today: str, ran: str) -> str:
    return (
        f"the runtime changed from {recorded} to {today}, and the reference ran under {ran}. "
        f"Give --ortperf-reference-python an environment with {recorded}"
    )


def _what(change: Change) -> str:
    return {"runtime": "the runtime changed from {}", "content": "{} changed"}.get(change.kind, "changed: {}").format(
        change.text
    )


def _why(change: Change, plan: Plan, means: Means) -> str:
    if STORED_ONLY in plan.reasons:
        return f"{STORED_ONLY} found no figures for this work and machine class. Record them here with --ortperf-update"
    if change.why_fixed:
        joint = ", or" if change.kind == "dependency" else ", then"
        return f"it was not paired: {change.why_fixed}. {change.remedy}{joint} {_ACCEPT}"
    if change.kind == "runtime" and not means.old_runtime:
        return "the two were not paired. To pair them, pass --ortperf-fetch or --ortperf-reference-python"
    if change.kind == "dependency" and not means.old_dependencies:
        return f"the two were not paired. Pass --ortperf-fetch, list it in ignore_dependencies, or {_ACCEPT}"
    remedy = "Run it where there is more memory" if means.no_room else means.remedy
    why = ". ".join(filter(None, [" and ".join(plan.reasons), remedy]))
    return f"nothing could be paired with it: {why}, or {_ACCEPT}"
