"""What today's run of a user's code turned out to use."""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...backends.protocol import Backend
from ...errors import OrtPerfError
from ...host.inotify import Opened
from ...host.workspace import Workspace
from ...judge.pipeline import State
from ...measure.measurement import Measurement
from ...request import Request
from ...sides import distributions
from ...sides.inventory import Inventory, take_inventory
from ...sides.project import Project
from ...sides.side import Side, declared_paths
from ...worker.family import family_of
from ...worker.messages import Used
from .job import ONE_PORT, code_job
from .launch import python_backend
from .targets import Target


@dataclass(frozen=True)
class Today:
    target: Target
    project: Project
    side: Side
    python: str  # the user's own, which the side's environment mirrors
    began: float  # by the file system's clock
    opened: Opened
    declared: list[Path]  # by `uses`
    used: Inventory
    records: dict[str, Path]  # of all that is installed
    state: State
    has_an_unseen_model: bool

    def inventory_of(self, again: Used) -> Inventory:
        """Of another run on the same side."""
        return take_inventory(self.project, again, self.opened, self.declared, self.side.tree, self.project.tree)


class TodaysRun:
    """The facts are of the work tree from now until they are first asked for."""

    def __init__(
        self, target: Target, project: Project, side: Side, backend: Backend, request: Request, space: Workspace
    ) -> None:
        self._target = target
        self._project = project
        self._side = side
        self._python = python_backend(backend).python
        self._declared = declared_paths(request.settings.uses, request.folders)
        self._tree = project.tree  # Git opens files to tell this, which must not count as used.
        self._began = time.time()
        self._watch = side.watch()
        space.cleanup.callback(self._watch.close)
        self._facts: Today | None = None

    def facts(self, now: Measurement) -> Today:
        self._facts = self._facts or self._gather(now)
        return self._facts

    def _gather(self, now: Measurement) -> Today:
        project = self._project
        usage = now.figures.observed.used
        assert usage
        opened = _without_what_git_opened(self._watch.opened(), project)
        if self._target.form != "factory":
            _refuse_a_shared_server(usage.ports)
        used = take_inventory(project, usage, opened, self._declared, project.root, self._tree)
        records = distributions.installed(usage.paths)
        state = State(
            tree=self._tree | used.files,
            used=used.files,
            untracked=used.untracked,
            distributions=used.distributions,
            installed=distributions.Versions(records | used.records),
            factory=self._target.code_digest(project),
            args=self._target.args_digest(project.root, {used.untracked.get(name, "") for name in used.models}),
            threads=code_job(now.job).spec.threads,
            python=".".join(map(str, now.hello.python)),
            systems=[now.seen.machine.partition(", ")[0]],
            strays=project.trees.untracked - used.files.keys() if project.in_git else set(),
        )
        has_node_sessions = any(use.in_a_child and use.line.endswith(":0") for use in usage.sessions)
        return Today(
            target=self._target,
            project=project,
            side=self._side,
            python=self._python,
            began=self._began,
            opened=opened,
            declared=self._declared,
            used=used,
            records=records,
            state=state,
            has_an_unseen_model=usage.has_a_native_runtime and not (used.has_unwatched_models or has_node_sessions),
        )


def _without_what_git_opened(opened: Opened, project: Project) -> Opened:
    """Code may ask git for its version. Git then opens every edited file, so those tell nothing about the code."""
    if not any(".git" in path.parts for path in opened.read):
        return opened
    return Opened([path for path in opened.read if project.name_of(path) not in project.tree], opened.written)


def _refuse_a_shared_server(ports: list[int]) -> None:
    """A side whose own server could not take its port would talk to the test's, and so measure nothing of it."""
    if not ports:
        return
    for process in family_of(os.getpid()):
        with contextlib.suppress(psutil.Error):
            for socket in process.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN and socket.laddr.port in ports:
                    raise OrtPerfError(
                        f"it talks to port {socket.laddr.port}, which the test's own run holds. {ONE_PORT}"
                    )
