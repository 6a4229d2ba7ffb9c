"""A plan in sentences."""

from ..judge.plan import Plan


def plan_notes(plan: Plan) -> list[str]:
    notes = [
        f"the runtime changed from {change.text}, which only stored figures check. "
        "To pair the two, pass --ortperf-fetch-runtime or --ortperf-reference-python"
        for change in plan.uncovered
        if change.kind == "runtime"
    ]
    if plan.reasons:
        used = f"the {plan.source}" if plan.source else "stored figures only"
        notes.append(f"compared with {used}, since {' and '.join(plan.reasons)}")
    return notes
