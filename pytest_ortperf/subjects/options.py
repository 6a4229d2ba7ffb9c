"""Changes of session options, and whether a pair can show them."""

from collections.abc import Mapping
from typing import Any

from ..baseline import replay
from ..baseline.schema import SetupRecord
from ..judge.differences import changed_values
from ..judge.plan import Change
from ..measure.job import NO_SPINNING
from ..notes import Note
from ..scenarios import scenario_of
from ..settings import Settings
from ..settings.setup import Setup


def spinning_differs(key: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """`key` is one of the switches in NO_SPINNING, whose default is the opposite of its value there."""
    default = "1" if NO_SPINNING[key] == "0" else "0"
    return bool(before.get(key, default) != after.get(key, default))


def calling_changes(recorded: Mapping[str, str], settings: Settings) -> list[Change]:
    return [Change("workload", text) for text in changed_values(recorded, settings.calling)]


def option_changes(recorded: SetupRecord, setup: Setup, settings: Settings) -> list[Change]:
    """A change is "fixed" if both sides of a pair would get today's value, so that no pair can show it."""
    today = replay.portable(setup)
    replayed = replay.portable(replay.replay(recorded, setup))
    not_replayed = replay.differences(recorded, replayed)
    pairs_never_spin = not scenario_of(settings).spins
    changes = []
    for key, text in replay.differences(recorded, today).items():
        if key in NO_SPINNING and pairs_never_spin:
            has_a_pool = not setup.serial
            if has_a_pool and spinning_differs(key, recorded.options, today.options):
                changes.append(Change("fixed", text, Note("pairs_do_not_spin")))
        elif key in not_replayed:
            changes.append(Change("fixed", text, Note("not_replayed")))
        else:
            changes.append(Change("options", text))
    return changes


def pin_not_installed(name: str, pin: str, version: str) -> Change:
    return Change("fixed", f"the pin of {name}, to {pin}", Note("pin_not_installed", name=name, version=version))
