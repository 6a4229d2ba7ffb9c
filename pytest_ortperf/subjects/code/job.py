"""The job that runs a user's code on one side."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ...backends.protocol import Connection, Start
from ...backends.python import PythonBackend
from ...host.workspace import Workspace
from ...measure.job import Connections, Job, Observed, Sharing
from ...metrics import LIMITS, METRICS
from ...notes import Note
from ...settings.runtime import CPU
from ...sides.blueprints import Origin
from ...sides.side import Side
from ...worker import addresses
from ...worker import messages as m
from ...worker.greeting import describe_this_process
from .suite import Suite

_PORT_IN_USE = re.compile(r"address already in use|EADDRINUSE|usage of each socket address", re.IGNORECASE)
_NO_DEVICE = (CPU, "AzureExecutionProvider")
# These end the error of a side that fails.
ONE_PORT = "Two sides run at once, beside the test itself, so have the fixture take a free port, such as port 0."
_NOT_REPEATABLE = (
    "It passed once, and fails when it is run again with new fixtures. Have it leave global state and wider fixtures "
    "as it found them, or measure a part that can be repeated with ortperf.call."
)


@dataclass(frozen=True, kw_only=True)
class CodeJob(Job):
    suite: Suite = field(repr=False)
    origin: Origin
    spec: m.SideSpec
    target: m.Target
    must_run_alone: bool = False
    remarks: tuple[Note, ...] = ()

    @property
    def is_code(self) -> bool:
        return True

    @property
    def needs_its_own_process(self) -> bool:
        """Only there is its memory its own."""
        has_a_limit = any(
            LIMITS[name] in ("load_ms", "compile_ms", "first_run_ms") or METRICS[LIMITS[name]].unit == "MB"
            for name in self.settings.limits
        )
        return has_a_limit or self.must_run_alone or self.target.is_read or self.settings.compare == "stored"

    @property
    def tail_seconds(self) -> float:
        """A whole suite cannot wait as long as a call that was picked by hand."""
        if self.target.form != "body":
            return 1.5
        return 0.1 if self.target.is_auto else 0.3

    @property
    def brief_seconds(self) -> tuple[float, float]:
        return 0.01, 0.05 if self.target.is_auto else self.tail_seconds

    def hello(self) -> m.Hello:
        installation = self.suite.blueprints.installation(self.origin.python)
        hello = describe_this_process(list(map(str, installation.sites)))
        return replace(hello, python=list(installation.version), abi=installation.abi)

    def load(self) -> m.Load:
        engines = self.engines_folder(self.suite.space.folder, self.origin, self.spec.overrides)
        spec = replace(self.spec, options=dict(self.extra_options), engines=engines)
        return m.Load(m.CodeSpec(spec, self.target, self.scenario.pace))

    @contextlib.contextmanager
    def connect(self, jobs: Sequence[Job], space: Workspace, sharing: Sharing) -> Iterator[Connections]:
        sides = list(map(code_job, jobs))
        key = repr([(job.origin, job.start, cast(m.CodeSpec, job.load().spec).side) for job in sides])
        test = repr([(each.file, each.names, each.name, each.is_against) for each in (job.target for job in sides)])
        pages = random.randrange(1, addresses.MOST_PAGES)
        space.progress("starting")
        with self.suite.pool.lease(
            test,
            None if sharing is Sharing.NONE else key,
            [job.origin for job in sides],
            lambda index, side: sides[index]._start_on(side, pages),
            reuse=sharing is Sharing.FULL,
        ) as group:
            for connection in group.connections:
                connection.timeout = self.settings.timeout
            each = [
                cast(Connection, _OnASide(*pair, sharing is Sharing.NONE))
                for pair in zip(group.connections, group.sides)
            ]
            yield Connections(each, have_a_past=bool(group.tests))

    def _start_on(self, side: Side, pages: int) -> Connection:
        backend = replace(cast(PythonBackend, self.backend), python=side.python, runtime_folders=())
        ours = {"ORTPERF_SERVER": "code.side", "ORTPERF_PLUGINS": " ".join(self.spec.invocation.plugins)}
        start = Start({**side.variables, **self.start.environment, **ours, addresses.VARIABLE: str(pages)})
        with addresses.fixed_for_new_processes():
            return backend.start(start, self.settings.timeout, self.suite.space)

    def observe(self, ask: Callable[[m.Command[Any]], Any]) -> Observed:
        used: m.Used = ask(m.Usage())
        providers = [name for use in used.sessions for name in use.settings.get("providers", "").split()]
        pools = [int(use.settings.get("intra_op_num_threads", 0)) for use in used.sessions]
        notes = []
        if used.finished:
            notes.append(Note("work_finished", returned=used.finished))
        if used.idle_sessions:
            notes.append(Note("no_model_ran"))
        if left_behind := self.suite.blueprints.left_behind:
            notes.append(Note("left_behind", names=left_behind))
        return Observed(
            provider=next((name for name in providers if name not in _NO_DEVICE), CPU),
            threads=0 if 0 in pools else max(pools, default=1),
            runs_branches_in_parallel=any(
                use.settings.get("execution_mode") == "ORT_PARALLEL" for use in used.sessions
            ),
            used=used,
            notes=notes,
        )

    def does_the_same_as(self, other: Job) -> bool:
        return self.origin == code_job(other).origin and super().does_the_same_as(other)

    def on_one_thread(self) -> "CodeJob":
        return self.within(threads=1, overrides={**self.spec.overrides, "execution_mode": "ORT_SEQUENTIAL"})

    def notes(self) -> Sequence[Note]:
        return self.remarks

    def answer_count(self) -> int:
        return int(self.target.form != "body")

    def advice(self, phase: str, error_text: str) -> str:
        if _PORT_IN_USE.search(error_text):
            return ONE_PORT
        if "which is in the work tree" in error_text:
            return "Each side runs in a checkout of its own, so find that file relative to __file__."
        return _NOT_REPEATABLE if phase in ("warm-up", "infer") else ""

    def within(self, **changes: Any) -> "CodeJob":
        return replace(self, spec=replace(self.spec, **changes))


class _OnASide:
    """A connection that adds what only its side knows: where that lies, and what native code has read there."""

    def __init__(self, connection: Connection, side: Side, is_for_one_test: bool) -> None:
        self._connection = connection
        self._is_for_one_test = is_for_one_test
        self._side = side

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def send(self, request: m.Command[Any]) -> None:
        if isinstance(request, m.Load) and isinstance(request.spec, m.CodeSpec):
            side = self._side
            request.spec.side = replace(
                request.spec.side, tree=str(side.tree), scratch=str(side.scratch), package_paths=side.package_paths
            )
            if self._is_for_one_test:  # Other files would bring their conftest.py along.
                spec = request.spec.side
                spec.invocation = replace(spec.invocation, files=[request.spec.target.file])
        self._connection.send(request)

    def receive(self, request: m.Command[Any], *rest: Any) -> Any:
        answer = self._connection.receive(request, *rest)
        if isinstance(answer, m.Used):
            answer.opened += self._side.used_files()
        return answer


def code_job(job: Job) -> CodeJob:
    assert isinstance(job, CodeJob)
    return job
