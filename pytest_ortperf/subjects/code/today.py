"""Today's side of one test: what is known of it beforehand, and what its run turns out to use."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar, cast

import psutil

from ...backends import backend_for
from ...backends.python import PythonBackend
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.code_changes import State
from ...notes import Note
from ...request import Request
from ...settings.runtime import CPU
from ...settings.setup import Setup
from ...sides import distributions
from ...sides.blueprints import Origin
from ...sides.inventory import Inventory, declared_paths, take_inventory
from ...worker import messages as m
from ...worker.family import family_of
from .job import ONE_PORT, CodeJob
from .suite import Suite

Value = TypeVar("Value")


class Today:
    def __init__(self, target: m.Target, request: Request, space: Workspace) -> None:
        self.target = target
        self.request = request
        self.suite = Suite.of(request, space)
        self.project = self.suite.project
        self.declared = declared_paths(request.settings.uses, request.folders)
        self._backend = backend_for(request.settings, request.folders)
        self.installation = self.suite.blueprints.installation(cast(PythonBackend, self._backend).python)
        self._machine = space.machine.kind(None)
        self.used = Inventory()  # It is empty until it has run.
        self.ran: m.Used | None = None
        self.must_run_alone = request.tuning is not None
        self.runs_apart = False

    def job(self) -> CodeJob:
        request = self.request
        settings = request.settings
        project = self.project
        assert request.invocation
        bytecode = self.suite.space.once("bytecode", self.suite.space.new_folder)
        files = self.suite.space.once((Origin, project), lambda: frozenset(project.tree.items()))
        required = tuple(filter(None, map(project.name_of, self.declared)))
        leaves_threads_alone = (
            self.target.form == "factory" and settings.session_threads is None and settings.threads_ignored
        )
        return CodeJob(
            settings=settings,
            setup=Setup({CPU: {}}, 0),  # until it has run
            backend=self._backend,
            repeats=None,
            runs_apart=self.runs_apart,
            suite=self.suite,
            origin=Origin(files, project.head, self.installation.python, required=required),
            spec=m.SideSpec(
                invocation=request.invocation,
                root=str(project.root),
                bytecode=str(bytecode),
                writable=str(self.suite.space.folder),
                threads=settings.session_threads,
            ),
            target=self.target,
            must_run_alone=self.must_run_alone,
            remarks=(Note("threads_left_alone"),) if request.verbose and leaves_threads_alone else (),
        )

    def has_run(self, used: m.Used | None) -> None:
        assert used and self.request.invocation
        if used is self.ran:
            return
        if not self.target.factory:
            _refuse_a_shared_server(used.ports, self.request.invocation.pid)
        self.ran = used
        self.used = self.inventory_of(used)

    def inventory_of(self, used: m.Used) -> Inventory:
        return take_inventory(self.project, used, self.project.tree, self.declared)

    @property
    def state(self) -> State:
        used = self.used
        return State(
            tree=self.project.tree | used.files,
            used=used.files,
            untracked=used.untracked,
            distributions=used.distributions,
            installed=distributions.InstalledVersions(self.installation.records | used.records),
            threads=self.request.settings.session_threads,
            python=".".join(map(str, self.installation.version)),
            systems=[self._machine.partition(", ")[0]],
            unused_untracked=self.project.untracked - used.files.keys(),
        )

    @property
    def has_an_unseen_model(self) -> bool:
        if self.ran is None:
            return False
        has_node_sessions = any(use.in_a_child and use.line.endswith(":0") for use in self.ran.sessions)
        return self.ran.has_a_native_runtime and not (self.used.has_unwatched_models or has_node_sessions)

    def by_own_names(self, stored: Mapping[str, Value]) -> dict[str, Value]:
        """A baseline names files from its own folder."""
        return {name: value for path, value in stored.items() if (name := self.project.own_name(path))}

    def name_of(self, file: str) -> str:
        return self.project.name_of(Path(file).resolve()) or file


def _refuse_a_shared_server(ports: list[int], pytest_pid: int) -> None:
    """A side whose own server could not take its port would talk to the test's, and so measure nothing of it."""
    if not (ports and pytest_pid):
        return
    for process in set(family_of(pytest_pid)) - set(family_of(os.getpid())):
        with contextlib.suppress(psutil.Error):
            for socket in process.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN and socket.laddr.port in ports:
                    raise OrtPerfError(
                        f"it talks to port {socket.laddr.port}, which the test's own run holds. {ONE_PORT}"
                    )
