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
from ...judge.differences import changed_values
from ...measure import trace
from ...measure.job import Job, Observed
from ...measure.workers import started
from ...notes import Note
from ...request import Request
from ...results import InputInfo
from ...samples import Part
from ...settings import Settings
from ...settings.runtime import CPU, OPENVINO
from ...settings.setup import setup_of
from ...worker import messages as m
from ...workload import advice, recurrence, sizes
from ...workload.inputs import Workload, build_workload, given_feeds
from ...workload.model import Model, open_model
from ...workload.signature import Port, Signature, from_runtime
from .tracing import take_traces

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

    @property
    def signature(self) -> Signature:
        assert self.model.signature
        return self.model.signature

    def load(self) -> m.Load:
        setup = self.setup
        providers = dict(setup.providers)
        if OPENVINO in providers and setup.threads and not setup.on_device:  # It has a pool of its own.
            providers[OPENVINO] = {"num_of_threads": str(setup.threads), **providers[OPENVINO]}
        spec = m.ModelSpec(
            path=str(self.model.path),
            providers=providers,
            threads=setup.threads,
            options=self._session_options(),
            io_binding=setup.io_binding,
            fixed_dims=self.workload.dims if setup.static_shapes else {},
            external=[str(path) for path in self.model.external],
            recurrence=self.workload.recurrence,
            run_options=setup.run_options,
            pace=self.scenario.pace,
            engines=self.engines_folder(self.scratch, self.model.path, setup),
        )
        return m.Load(spec)

    def _session_options(self) -> dict[str, Any]:
        options = {**self.setup.options, **self.extra_options}
        if self.setup.provider != CPU:
            options.setdefault("session.record_ep_graph_assignment_info", "1")
        if self.compared:  # The user's own files must not be overwritten with those of a twin or a candidate.
            for key in (_WRITTEN_FILES & options.keys()) - self.extra_options.keys():
                options[key] = os.path.join(tempfile.mkdtemp(dir=self.scratch), os.path.basename(options[key]))
        return options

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
        """A model whose state is fed back, or that runs in a browser, gives the outputs of its first feed only."""
        if self.workload.recurrence.feedback or not self.backend.own_processes:
            return 1
        return len(self.workload.feeds)

    def parts(self) -> list[Part]:
        if self.generates:
            return recurrence.generation_parts(len(self.workload.steps))
        return self.scenario.parts(sizes.parts_of(self.feeds()))

    def token_figures(self, step_ms: Sequence[float]) -> dict[str, float]:
        if not self.generates:
            return {}
        first_ms, *later_ms = step_ms
        tokens = self.workload.sizes["batch"] * len(later_ms)
        figures = {"first_token_ms": first_ms, "tokens_per_s": tokens / sum(later_ms) * 1e3}
        if token_bytes := recurrence.token_bytes(self.workload):
            figures["token_kb"] = token_bytes / 1024
        return figures

    def notes(self) -> list[str]:
        notes = advice.empty_inputs(self.workload)
        is_one_call = not self.generates and len(self.workload.feeds) == 1
        if is_one_call and recurrence.has_cache(self.workload):
            notes.append(recurrence.decoder_note(self.workload))
        return notes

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

    def signatures(self) -> dict[str, str]:
        return {name: info.signature for name, info in self.inputs().items()}

    def file_bytes(self) -> int:
        return self.model.file_bytes

    def advice(self, phase: str, error_text: str) -> str:
        if phase in ("first run", "warm-up"):
            suspects = advice.feeders_of_the_failing_node(self.model, error_text)
            return advice.on_refusal(self.workload, error_text, suspects)
        steps = (step for pattern, step in _NEXT_STEPS if re.search(pattern, error_text))
        return next(steps, "Check the providers and options, and the model with onnx.checker.")

    def check_outputs(self, shapes: Mapping[str, Any]) -> None:
        advice.check_cache(self.workload, shapes)
        recurrence.check_feedback(self.workload, self.signature, shapes)

    def nodes_by_provider(self, space: Workspace) -> dict[str, int]:
        (path,) = take_traces([self.only([0])], self.model.node_count, space)
        events = trace.read_events(path)
        nodes = trace.node_runs(trace.split_runs(events))
        return Counter(node.provider for node in trace.merge_openvino(nodes, events, path.parent) or nodes)

    def fed(self, settings: Settings, space: Workspace) -> "ModelJob":
        """The same job, with the inputs that `settings` give."""
        signature = self.signature
        facts = self.model.facts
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


def on_the_same_work(model: Model, today: ModelJob, space: Workspace) -> tuple[ModelJob, ModelJob, list[Note]]:
    """Jobs for an old model and for today's, and notes. One that cannot take today's guessed inputs gets its own."""
    if model.signature is None:
        return replace(today, model=model), today, []
    # Guessed values, such as token ids, must be valid for both models.
    facts = today.model.facts.within(model.facts)
    old = replace(today, model=replace(model, facts=model.facts.within(facts)))
    if facts != today.model.facts:
        today = replace(today, model=replace(today.model, facts=facts)).fed(today.settings, space)
    if model.signature.inputs == today.signature.inputs:
        return replace(old, workload=today.workload), today, []
    try:
        old = _fed_like(old, today, space)
    except OrtPerfError:
        old = old.fed(today.settings, space)
    changes = changed_values(old.signatures(), today.signatures())
    return old, today, [Note("own_inputs", changes=changes)] if changes else []


def _fed_like(old: ModelJob, today: ModelJob, space: Workspace) -> ModelJob:
    """Give the old model today's work. It may name its inputs and dimensions otherwise, or take other types."""
    ports = {port.name: port for port in old.signature.inputs}
    renamed = _renamed_inputs(today.signature.inputs, old.signature.inputs)

    def under_old_names(by_name: Mapping[str, Any]) -> dict[str, Any]:
        translated = {renamed.get(name, name): value for name, value in by_name.items()}
        return {name: value for name, value in translated.items() if name in ports}

    workload = today.workload
    dims: Mapping[str, Any] = today.settings.dims
    shapes = {}
    if len(workload.feeds) == 1:  # In a list, generated inputs follow each feed's own shapes.
        dims = workload.dims
        generated = {name: item.shape for name, item in workload.shaped.items() if name in workload.generated}
        for name, shape in under_old_names(generated).items():
            if ports[name].container == "tensor":
                shapes[name] = shape
    settings = replace(
        today.settings,
        inputs=tuple(under_old_names(feed) for feed in given_feeds(today.settings, old.folders)),
        shapes=shapes,
        dims={name: size for name, size in dims.items() if name in old.signature.dim_names},
    )
    return old.fed(settings, space)


def _renamed_inputs(today: Sequence[Port], old: Sequence[Port]) -> dict[str, str]:
    """The old names by today's. Inputs that only one of the models has are matched by type, in their order."""
    todays_names = {port.name for port in today}
    old_names = {port.name for port in old}
    unmatched = [port for port in old if port.name not in todays_names]
    renamed = {}
    for port in today:
        alike = [other for other in unmatched if (other.element, other.container) == (port.element, port.container)]
        if alike and port.name not in old_names:
            renamed[port.name] = alike[0].name
            unmatched.remove(alike[0])
    return renamed


def unfed(source: Any, request: Request, space: Workspace) -> ModelJob:
    """A job that has no inputs yet."""
    settings = request.settings
    folders = request.folders
    scratch = space.new_folder()
    model = open_model(source, folders, scratch / "model")
    backend = backend_for(settings, folders)
    setup = backend.adapt(setup_of(settings, folders))
    job = ModelJob(settings=settings, setup=setup, backend=backend, model=model, folders=folders, scratch=scratch)
    if model.signature is None:  # Only the runtime can read an .ort file.
        anywhere = replace(job, setup=replace(setup, providers={CPU: {}})) if settings.allow_fallback else job
        with started(anywhere, space, until="compile") as (worker,):
            signature = from_runtime(*worker.ask(m.ListPorts(), "load"))
        job = replace(job, model=replace(model, signature=signature))
    return job


def model_job(job: Job) -> ModelJob:
    assert isinstance(job, ModelJob)
    return job
