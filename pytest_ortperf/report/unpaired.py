"""Changes that a pair does not show, each with the reason and the remedy."""

from collections.abc import Sequence
from dataclasses import replace

from ..judge.plan import Change
from ..units import listed

_NEEDS_A_BUILD = "git does not keep it, so the old side had today's"
_PREPARE = "Give --ortperf-reference-python the recorded environment"

UNSEEN_MODEL = Change(
    "fixed",
    "perhaps its model",
    "it loads the runtime from native code, and no model was seen",
    remedy="Name the model with uses=",
)

# These say why a recorded distribution was not fetched.
NOT_DECLARED = "it is neither installed nor in the old commit's dependency files, so it is not fetched"
FROM_NO_INDEX = "it came from no index, so it is not fetched"


def commit_not_declared(commit: str) -> str:
    return f"the old commit's dependency files do not name {commit[:7]}, so it is not fetched"


def spinning(text: str) -> Change:
    return Change("fixed", text, "pairs run with spinning off", remedy="Check it yourself; a test with rate= pairs it")


def not_replayed(text: str) -> Change:
    why = "a baseline may not choose providers, libraries or files, so the reference runs with today's"
    return Change("fixed", text, why)


def not_installed(name: str, pin: str, version: str) -> Change:
    why = f"{name} {version} is installed, which both sides then ran"
    return Change("fixed", f"the pin of {name}, to {pin}", why, remedy="Install what the project's files ask for")


def pinned_file(name: str, pins: Sequence[str]) -> Change:
    why = f"git does not keep it, so both sides read today's, and {listed(pins)} says that it was another"
    return Change("fixed", name, why, remedy="Record a baseline before the change, or check it yourself")


def todays_files_loaded(files: Sequence[str]) -> Change:
    why = f"the old side loaded today's {listed(files)}"
    return Change("fixed", listed(files), why, remedy="Find files relative to __file__")


def untracked_model(change: Change, obstacle: str | None) -> Change:
    """`obstacle` is why it was not compared with its twin, if that was tried."""
    if obstacle is None:
        obstacle = "the old side did not have the recorded one"
    return replace(change, why_fixed=f"git does not keep it, and {obstacle}")


def unbuilt_program(change: Change, has_a_build: bool) -> Change:
    if change.key.startswith("(") and "/" not in change.key and not change.key.endswith((".so)", ".pyd)")):
        return replace(change, why_fixed="it lies outside the repository, so the old side had today's")
    if has_a_build:
        return replace(change, why_fixed=_NEEDS_A_BUILD, remedy="Have the command in build make it")
    return replace(change, why_fixed=_NEEDS_A_BUILD, remedy="Give the command that makes it as build=")


def reference_lacks(dependency: Change) -> Change:
    return replace(dependency, why_fixed="the reference lacks it", remedy=_PREPARE)


def reference_ran_with(dependency: Change, version: str | None) -> Change:
    if version is None:
        version = "none"
    return replace(dependency, why_fixed=f"the reference ran with {version}", remedy=_PREPARE)


def fetch_failed(dependency: Change, why: str) -> Change:
    return replace(dependency, why_fixed=why, remedy=_PREPARE)


def fetched_in_vain(dependency: Change) -> Change:
    return replace(dependency, why_fixed="the old side found today's in spite of that", remedy=_PREPARE)


def not_fetched(dependency: Change) -> Change:
    why = "the old side did not have the recorded version"
    return replace(dependency, why_fixed=why, remedy="Pass --ortperf-fetch, list it in ignore_dependencies")
