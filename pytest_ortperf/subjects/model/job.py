"""From a model and settings to a job."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...backends import backend_for
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...measure.job import Job, Observed
from ...measure.workers import started
from ...request import Request
from ...results import InputInfo
from ...samples import Part
from ...settings import Settings
from ...settings.runtime import CPU, OPENVINO
from ...settings.setup import setup_of
from ...units import listed
from ...worker import messages as m
from ...workload import advice, recurrence, sizes
from ...workload.inputs import Workload, build_workload, given_feeds
from ...workload.model import Model, open_model
from ...workload.signature import from_runtime

_LEAK_SEEDS = 3
_NEXT_STEPS = (
    (r"IR version|[Oo]pset", "Upgrade onnxruntime, or export the model with an older opset and IR version."),
    (r"not a registered|No Op registered", 'Load a custom operator with options={"custom_op_libraries": [...]}.'),
    (r"Could not find an implementation", "This provider has no kernel for that operator with those types."),
)
_WRITTEN_FILES = {"optimized_model_filepath", "ep.context_file_path"}  # These options name them.
_NO_WORK = Workload([], {}, {}, frozenset(), {}, {})


@dataclass(frozen=True, kw_only=True)
class ModelJob(Job):
    model: Model
    folders: tuple[Path, ...]
    scratch: Path
    workload: Workload = _NO_WORK

    @property
    def generates(self) -> bool:
        return bool(self.settings.generate)

    def load(self) -> m.Load:
        setup, providers = self.setup, dict(self.setup.providers)
        if OPENVINO in providers and setup.threads and not setup.on_device:  # it has a pool of its own
            providers[OPENVINO] = {"num_of_threads": str(setup.threads), **providers[OPENVINO]}
        placement = {"session.record_ep_graph_assignment_info": "1"} if setup.provider != CPU else {}
        options = {**placement, **setup.options, **self.extra_options}
        if self.compared:  # The user's own files must not be overwritten with those of a twin or a candidate.
            for key in _WRITTEN_FILES & options.keys() - self.extra_options.keys():
                options[key] = os.path.join(tempfile.mkdtemp(dir=self.scratch), os.path.basename(options[key]))
        external = list(map(str, self.model.external))
        fixed = self.workload.dims if setup.static_shapes else {}
        spec = m.ModelSpec(str(self.model.path), providers, setup.threads, options, setup.io_binding, fixed, external)
        spec = replace(
            spec, recurrence=self.workload.recurrence, run_options=setup.run_options, pace=self.scenario.pace
        )
        return m.Load(replace(spec, engines=self.engines_folder(self.scratch, self.model.path, setup)))

    def observe(self, ask: Callable[[m.Command[Any]], Any]) -> Observed:
        in_parallel = self.setup.options.get("execution_mode") == "ORT_PARALLEL"
        return Observed(self.setup.provider, self.setup.threads, in_parallel)

    def on_one_thread(self) -> "ModelJob":
        options = {key: value for key, value in self.setup.options.items() if key != "execution_mode"}
        return replace(self, setup=replace(self.setup, threads=1, options=options))

    def may_be_forked(self) -> bool:
        """Another provider might open its device before the fork."""
        return self.setup.provider == CPU

    def leak_cycles(self) -> dict[str, m.Command[Any]]:
        return {"new session": m.Recreate()}

    def model_path(self) -> str:
        return str(self.model.path)

    def feeds(self) -> list[m.Feed]:
        return self.workload.feeds + self.workload.steps

    def answer_count(self) -> int:
        """State that is fed back, and a browser's page, give only the first."""
        return len(self.workload.feeds) if self.backend.own_processes and not self.workload.recurrence.feedback else 1

    def parts(self) -> list[Part]:
        if self.generates:
            return recurrence.generation_parts(len(self.workload.steps))
        return self.scenario.parts(sizes.parts_of(self.feeds()))

    def token_figures(self, step_ms: Sequence[float]) -> dict[str, float]:
        if not self.generates:
            return {}
        speed = self.workload.sizes["batch"] * len(step_ms[1:]) / sum(step_ms[1:]) * 1e3
        added = {"token_kb": count / 1024} if (count := recurrence.token_bytes(self.workload)) else {}
        return {"first_token_ms": step_ms[0], "tokens_per_s": speed, **added}

    def notes(self) -> list[str]:
        single = not self.generates and len(self.workload.feeds) == 1
        decoder = [recurrence.decoder_note(self.workload)] if single and recurrence.has_cache(self.workload) else []
        return advice.empty_inputs(self.workload) + decoder

    def largest_feed(self) -> int:
        counts = list(map(sizes.elements, self.workload.feeds))
        return counts.index(max(counts))

    def only(self, feeds: Sequence[int]) -> "ModelJob":
        if self.generates:
            return replace(self, workload=replace(self.workload, steps=self.workload.steps[: max(feeds)]))
        return replace(self, workload=replace(self.workload, feeds=[self.feeds()[feed] for feed in feeds]))

    def varied_feeds(self, space: Workspace) -> list[m.Feed]:
        if self.generates:
            return self.feeds()
        seeds = range(self.settings.seed, self.settings.seed + _LEAK_SEEDS)
        return [feed for seed in seeds for feed in self.fed(replace(self.settings, seed=seed), space).feeds()]

    def inputs(self) -> dict[str, InputInfo]:
        return self.workload.infos

    def file_bytes(self) -> int:
        return self.model.file_bytes

    def advice(self, phase: str, complaint: str) -> str:
        if phase in ("first run", "warm-up"):
            return advice.on_refusal(
                self.workload, complaint, advice.feeders_of_the_failing_node(self.model, complaint)
            )
        steps = (step for pattern, step in _NEXT_STEPS if re.search(pattern, complaint))
        return next(steps, "Check the providers and options, and the model with onnx.checker.")

    def check_outputs(self, shapes: Mapping[str, Any]) -> None:
        assert self.model.signature
        advice.check_cache(self.workload, shapes)
        recurrence.check_feedback(self.workload, self.model.signature, shapes)

    def nodes_by_provider(self, space: Workspace) -> dict[str, int]:
        from .profiling import take_profiles

        (profiled,) = take_profiles([self.only([0])], space, peak=False)
        return Counter(operator.provider for operator in profiled.profile.operators)

    def fed(self, settings: Settings, space: Workspace) -> "ModelJob":
        """With the inputs that `settings` give."""
        signature, facts = self.model.signature, self.model.facts
        assert signature
        workload = build_workload(signature, facts, settings, self.folders, space.machine.free_memory())
        workload = recurrence.with_feedback(workload, signature, settings.feedback)
        if settings.generate:
            if settings.static_shapes:
                raise OrtPerfError("static_shapes= fixes the lengths that generate= must grow. Leave one out.")
            workload = recurrence.with_generation(workload, signature, facts, settings.generate, settings.seed)
        varies = len(workload.feeds) > 1 or workload.recurrence.feedback
        if varies and (key := self.setup.replays_a_graph):
            raise OrtPerfError(
                f"{key} replays the first call without looking at later inputs, so a list of inputs, generate= and "
                "feedback= would all time that call. Measure each shape in a call of its own, or leave it out."
            )
        return replace(self, workload=workload)


def prepare(source: Any, request: Request, space: Workspace) -> ModelJob:
    return unfed(source, request, space).fed(request.settings, space)


def on_the_same_work(model: Model, today: ModelJob, space: Workspace) -> tuple[ModelJob, ModelJob, list[str]]:
    """Jobs for an old model and for today's, and notes. One that cannot take today's guessed inputs gets its own."""
    old = replace(today, model=model)
    if model.signature is None:
        return old, today, []
    if (facts := today.model.facts.within(model.facts)) != today.model.facts:
        today = replace(today, model=replace(today.model, facts=facts)).fed(today.settings, space)
    old = replace(old, model=replace(model, facts=model.facts.within(facts)))
    if today.model.signature and model.signature.inputs == today.model.signature.inputs:
        return replace(old, workload=today.workload), today, []
    try:
        old = _like(old, today, space)
    except OrtPerfError:
        old = old.fed(today.settings, space)
    before, after = ({name: info.signature for name, info in job.inputs().items()} for job in (old, today))
    other = [
        f"{n} {before.get(n, 'none')} to {after.get(n, 'none')}"
        for n in after | before
        if before.get(n) != after.get(n)
    ]
    return old, today, [f"the two models take other inputs, so each ran on its own: {listed(other, 3)}"] * bool(other)


def _like(job: ModelJob, other: ModelJob, space: Workspace) -> ModelJob:
    """A model on another's work. It may name its dimensions otherwise, or take other types."""
    assert job.model.signature
    ports = {port.name: port for port in job.model.signature.inputs}
    renamed = _renamed_inputs(other, job)
    shapes = {}
    for name, item in other.workload.shaped.items():
        port = ports.get(renamed.get(name, name))
        if port and port.container == "tensor" and name in other.workload.generated:
            shapes[port.name] = item.shape
    given = given_feeds(other.settings, job.folders)
    feeds = tuple({renamed.get(k, k): v for k, v in feed.items() if renamed.get(k, k) in ports} for feed in given)
    dims: Mapping[str, Any] = other.workload.dims
    if len(other.workload.feeds) > 1:  # generated inputs follow each feed's own shapes
        shapes, dims = {}, other.settings.dims
    dims = {name: size for name, size in dims.items() if name in job.model.signature.dim_names}
    return job.fed(replace(other.settings, inputs=feeds, shapes=shapes, dims=dims), space)


def _renamed_inputs(today: ModelJob, old: ModelJob) -> dict[str, str]:
    """The old names by today's. Inputs that only one of the models has are matched by type, in their order."""
    assert today.model.signature and old.model.signature
    todays_names = {port.name for port in today.model.signature.inputs}
    old_names = {port.name for port in old.model.signature.inputs}
    unmatched = [port for port in old.model.signature.inputs if port.name not in todays_names]
    renamed = {}
    for port in today.model.signature.inputs:
        alike = [other for other in unmatched if (other.element, other.container) == (port.element, port.container)]
        if alike and port.name not in old_names:
            renamed[port.name] = alike[0].name
            unmatched.remove(alike[0])
    return renamed


def unfed(source: Any, request: Request, space: Workspace) -> ModelJob:
    settings, folders = request.settings, request.folders
    model = open_model(source, folders, (scratch := space.new_folder()) / "model")
    backend = backend_for(settings, folders)
    setup = backend.adapt(setup_of(settings, folders))
    job = ModelJob(settings=settings, setup=setup, backend=backend, model=model, folders=folders, scratch=scratch)
    if model.signature is None:
        anywhere = replace(job, setup=replace(setup, providers={CPU: {}})) if settings.allow_fallback else job
        with started(anywhere, space, until="compile") as (session,):
            job = replace(job, model=replace(model, signature=from_runtime(*session.ask(m.Signature(), "load"))))
    return job


def model_job(job: Job) -> ModelJob:
    assert isinstance(job, ModelJob)
    return job
