"""What is tuned, a model or a user's code: what is known of it, and its job with some adjustments made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import settings as declared
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..measure.job import Job, SomeJob
from ..measure.measurement import Measurement
from ..settings.setup import setup_of
from ..subjects.code.job import code_job
from ..subjects.model.job import ModelJob
from ..subjects.model.profiling import operator_shares
from ..workload import proto
from ..workload.denormals import count_denormals
from ..workload.model import parse_skeleton
from .remedies import Adjustment, Situation
from .rewriting import rewritten

_NO_KERNELS = ("AzureExecutionProvider",)


def situation_of(now: Measurement, goal: str, space: Workspace) -> Situation:
    job = now.job
    default_threads = space.machine.default_threads()
    if not isinstance(job, ModelJob):
        sessions = sessions_of_code(now)
        threads = [int(options.get("intra_op_num_threads", 0)) or default_threads for options in sessions]
        return Situation(goal, threads, space.machine.usable_cpus(), sessions)
    assert job.model.signature
    can_be_rewritten = job.model.weight_bytes is not None  # It is no .ort file.
    nodes = proto.nodes(parse_skeleton(job.model.path)) if can_be_rewritten else ()
    operators = operator_shares(job.only([now.figures.dearest_feed]), space)
    return Situation(
        goal,
        threads=[job.setup.threads or default_threads],
        usable_cpus=space.machine.usable_cpus(),
        options=[job.setup.options],
        can_be_rewritten=can_be_rewritten,
        shares={kind: share for kind, (_, share) in operators.items()},
        operators_in_the_file=frozenset(node.op_type for node in nodes),
        run_options=job.setup.run_options,
        other_providers=[name for name in now.hello.providers if name not in (job.setup.provider, *_NO_KERNELS)],
        shapes_vary=len(job.feeds()) > 1,
        has_free_dims=bool(job.workload.dims) and not (job.generates or job.setup.static_shapes),
        weights_are_inputs=any(port.name not in job.inputs() for port in job.model.signature.defaulted),
        has_real_inputs=not job.workload.generated and not job.generates,
        has_denormal_weights=count_denormals(job.model) > 0,
    )


def sessions_of_code(now: Measurement) -> list[dict[str, str]]:
    """The settings of each session that a user's code made."""
    used = now.figures.observed.used
    if not (used and used.sessions):
        raise OrtPerfError("it makes no session in its own process, so there is nothing to tune.")
    return [use.settings for use in used.sessions]


def keywords(job: Job, adjustments: Iterable[Adjustment]) -> dict[str, Any]:
    """Those that the adjustments touch, as a test would give them: a dict there replaces the whole of the old one."""
    found: dict[str, Any] = {}
    for adjustment in adjustments:
        for key, value in adjustment.settings.items():
            found[key] = _merged(found.get(key, getattr(job.settings, key)), value)
    options = found.get("options", job.settings.options)
    if "threads" in found and "intra_op_num_threads" in options:  # That option would win over `threads`.
        found["options"] = {key: value for key, value in options.items() if key != "intra_op_num_threads"}
    return found


def _merged(old: Any, new: Any) -> Any:
    if isinstance(new, Mapping):
        return {**old, **{key: _merged(old[key], value) if key in old else value for key, value in new.items()}}
    return [*old, *new] if isinstance(new, list) else new


def adjusted(job: Job, adjustments: Sequence[Adjustment], stem: str, space: Workspace) -> Job:
    """A rewritten model is named `stem`.onnx. Raises NotTried if a tool leaves the graph as it was."""
    if not isinstance(job, ModelJob):
        given = declared.parse(keywords(job, adjustments), "a remedy")
        code = code_job(job).within(overrides=given.get("options", {}))
        return code.within(threads=given.get("threads", code.spec.threads))
    for adjustment in adjustments:
        if adjustment.tool:
            job = rewritten(job, adjustment, stem, space)
        job = with_settings(job, **declared.parse(keywords(job, [adjustment]), "a remedy"))
        job = replace(job, setup=job.backend.adapt(setup_of(job.settings, job.folders)))
    return job


def with_settings(job: SomeJob, **changes: Any) -> SomeJob:
    return replace(job, settings=replace(job.settings, **changes))
