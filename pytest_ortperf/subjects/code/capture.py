"""Running a user's code once more, to learn how it uses each model that git does not keep."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ... import settings as declared
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...measure.job import NO_SPINNING
from ...measure.measurement import Measurement
from ...measure.workers import started
from ...settings import Settings
from ...settings.runtime import CPU
from ...sides.inventory import UntrackedModel
from ...worker import messages as m
from .job import code_job
from .today import Today

_SECONDS = 0.3  # of calls, over which the models' shares are taken
_MOST_CALLS = 100
_INHERITED = ("tolerance", "startup_tolerance", "memory_tolerance", "max_time", "timeout", "memory", "twin", "python")
_WORDS = {"True": True, "False": False}


@dataclass(frozen=True)
class Captured:
    path: Path
    settings: Settings  # that give it the code's feeds and options
    share: float  # of a call
    processes: int  # that hold it
    is_watched: bool  # Otherwise native code runs it, and its feeds and share are guesses.
    is_run: bool  # Otherwise the code only reads the file.


def capture_models(today: Today, now: Measurement, space: Workspace) -> dict[str, Captured]:
    space.progress("looking at its models")
    job = code_job(now.job).within(capture=str(space.new_folder())).for_comparing(NO_SPINNING)
    with started(job, space) as group:
        (worker,) = group
        loaded = today.inventory_of(worker.ask(m.Usage()))
        group.warm_up()  # The feeds are saved meanwhile.
        before = today.inventory_of(worker.ask(m.Usage()))
        taken = worker.ask(m.Run([0], calls=_MOST_CALLS, seconds=_SECONDS, paced=False)).taken
        used = worker.ask(m.Usage())
        models = today.inventory_of(used).models
    found = {}
    for name, model in models.items():
        in_place = model.path if name.startswith("(") else today.project.root / name
        path = next((Path(use.copy) for use in model.sessions if use.copy), in_place)
        if path is None:
            continue
        spent_ms = _cpu_ms(model) - _cpu_ms(before.models.get(name))
        is_watched = bool(model.sessions)
        found[name] = Captured(
            path=path,
            settings=_settings_for(model, now.job.settings),
            share=min(1, spent_ms / max(taken.cpu_ms + taken.waited_ms, 1e-6)) if is_watched else 1,
            processes=max([1, *(use.processes for use in loaded.models.get(name, model).sessions)]),
            is_watched=is_watched,
            is_run=is_watched or model.is_declared or used.has_a_native_runtime or not used.sessions,
        )
    return found


def _cpu_ms(model: UntrackedModel | None) -> float:
    return sum(use.cpu_ms for use in model.sessions) if model else 0


def _settings_for(model: UntrackedModel, of_the_code: Settings) -> Settings:
    given: dict[str, Any] = {}
    if model.sessions:
        options = dict(model.sessions[0].settings)
        given["threads"] = options.pop("intra_op_num_threads", 0)
        given["providers"] = [name for name in options.pop("providers", CPU).split() if not name.startswith("Azure")]
        given["options"] = _known_options(options)
        given["inputs"] = [file for use in model.sessions for file in use.feeds.values()] or None
        given["shapes"] = model.sessions[0].shapes
    settings = declared.resolve(declared.parse(given, "its session"))
    return replace(settings, **{name: getattr(of_the_code, name) for name in _INHERITED})


def _known_options(as_text: dict[str, str]) -> dict[str, Any]:
    """The runtime ignores an entry that it does not know, where our settings would refuse it."""
    found = {}
    for key, text in as_text.items():
        value = text if "." in key else _WORDS.get(text, int(text) if text.isdecimal() else text)
        with contextlib.suppress(OrtPerfError):
            declared.parse({"options": {key: value}}, "its session")
            found[key] = value
    return found
