"""Holding a measurement against another job: in pairs, or one after the other if both do not fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from ..host.system import HOST
from ..host.workspace import Workspace
from ..judge import paired, stored
from ..judge.checks import checks_of
from ..judge.series import View, series_of
from ..measure.job import Job
from ..measure.measurement import Measurement, measure
from ..measure.pairs import Paired, Pairing, take_pairs
from ..measure.solo import steady_ram
from ..notes import Note
from ..results import Check, Reference
from ..samples import Pair
from ..subjects.protocol import Comparison, OldSide
from .stored import unpaired_memory_checks


def in_pairs(
    old_side: OldSide, now: Measurement, space: Workspace, reference: Reference, via: str, for_an_update: bool = False
) -> Comparison:
    """`via` says what stands for the old side. An update's ratios go into the baseline, and so must be precise."""
    need = paired.need_for_an_update if for_an_update else paired.need_for_a_verdict

    def judge(pairing: Pairing, how: str = "") -> tuple[Paired, list[Check]]:
        def findings(pairs: Sequence[Pair]) -> list[paired.Finding]:
            # The offsets are read anew each time, since a user's code learns its own as the first pair starts.
            return paired.findings(pairs, pairing.after.settings, old_side.offsets)

        pairing = replace(pairing, needs_no_past=lambda pairs: paired.needs_no_past(findings(pairs)))
        taken = take_pairs(pairing, space, lambda pairs: need(findings(pairs)))
        return taken, checks_of(findings(taken.pairs), old_side.than, via, how)

    today = old_side.today or now.job
    pairing = now.pairing(replace(old_side.job, settings=today.settings), today)
    first, checks = judge(replace(pairing, compare_answers=old_side.compare_answers, check_start=old_side.check_start))
    last = first
    for settings in today.scenario.also_paired():
        pairing = now.pairing(replace(old_side.job, settings=settings), replace(today, settings=settings))
        last, more = judge(pairing)
        known = {check.metric for check in checks}
        checks += [check for check in more if check.metric not in known]
    if not last.pairs[0].same_threads:
        # More threads would hide more work, and a busy machine blurs what they gain, so the rest is judged alone.
        alike = replace(pairing, before=pairing.before.on_one_thread(), after=pairing.after.on_one_thread())
        if not alike.before.does_the_same_as(alike.after):
            _, on_one_thread = judge(alike, "on one thread")
            checks = _worse_times(on_one_thread, last.pairs[0]) + checks

    repeats = last.pairs[-1].repeats
    comparison = Comparison(
        reference=reference,
        checks=checks,
        notes=[*_coarse_view(last.pairs, today.settings.tolerance), *old_side.notes],
        before=replace(old_side.job, repeats=repeats),
        after=replace(today, repeats=repeats),
        pairs=last.pairs,
        observed_before=first.before,
        todays_figures=first.today,
        answers=first.answers,
        other_side=Note("other_side", source=via, name=old_side.commit[:7] or old_side.name),
    )
    if now.seen.on_device and today.settings.memory and not any(check.metric == "vram" for check in checks):
        if now.on_nvidia and HOST.lists_processes_on_devices():
            comparison.unchecked.append(Note("unlisted_vram"))
        else:
            comparison.notes.append(Note("unreadable_vram"))
    pair = first.pairs[0]
    if pair.before.runtime != pair.after.runtime:
        comparison.changes = [f"{pair.before.runtime} to {pair.after.runtime}"]
    return comparison


def _worse_times(checks: list[Check], pair: Pair) -> list[Check]:
    timed = {timing.part.quantity for timing in pair.timings}
    return [check for check in checks if check.metric in timed and check.verdict in ("regressed", "inconclusive")]


def _coarse_view(pairs: Sequence[Pair], tolerance: float) -> list[Note]:
    least = max((each.least_tolerance for each in series_of(pairs) if each.view is View.ELAPSED), default=0)
    return [Note("coarse_view", least=least)] if least > tolerance else []


def against_another_job(
    before: Job, now: Measurement, space: Workspace, than: str, today: Job | None = None
) -> Comparison:
    other_alone = cache(lambda: measure(before, space))
    if crowded := now.no_room_for_two(space, before.file_bytes()):
        now = now.completed(None, space)
        then = other_alone()
        checks = stored.part_checks(then.figures.parts, now.figures.parts, before.settings, than)
        checks += stored.time_checks(then.seen, now.seen, before.settings, than)
        checks += unpaired_memory_checks(then.seen, partial(steady_ram, before, space), now, space, than)
        unchecked = [Note("one_after_the_other", why=crowded)]
        comparison = Comparison("model", checks=checks, unchecked=unchecked, after=today)
    else:
        comparison = in_pairs(OldSide(before, than, today, compare_answers=True), now, space, "model", via="")
    comparison.against = before
    if now.seen.cpu_nodes is not None:
        comparison.checks += stored.placement_checks(other_alone().seen.cpu_nodes, now.seen.cpu_nodes, than)
    return comparison
