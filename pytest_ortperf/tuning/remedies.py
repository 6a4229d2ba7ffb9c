"""The table of remedies: when each applies, what it changes, and why it may help."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..settings.runtime import short_name

_WORTH_A_TRY = 0.1  # of the time
_LEVEL, _SPINNING = "graph_optimization_level", "session.intra_op.allow_spinning"
_ARENA, _PATTERN, _FLUSH = "enable_cpu_mem_arena", "enable_mem_pattern", "session.set_denormal_as_zero"
_SHRINKAGE, _NO_PREPACKING = "memory.enable_memory_arena_shrinkage", "session.disable_prepacking"
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Attention", "LSTM")
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcFusedConv")
_CALLS = ("time", "cpu")
GOALS = ("time", "ram", "cpu", "startup")


@dataclass(frozen=True)
class Case:
    """What is known before anything is tried. The fields with defaults say nothing of a pipeline."""

    goal: str
    threads: Sequence[int]  # of each session, with the runtime's own choice as a number
    usable_cpus: int
    options: Sequence[Mapping[str, Any]]  # of each session
    can_be_rewritten: bool = False
    shares: Mapping[str, float] = field(default_factory=dict)  # of the time, by the optimised graph's operators
    run_options: Mapping[str, str] = field(default_factory=dict)
    other_providers: Sequence[str] = ()
    shapes_vary: bool = False
    has_free_dims: bool = False  # that could be fixed
    weights_are_inputs: bool = False
    has_real_inputs: bool = False

    def sets(self, key: str, *values: Any) -> bool:
        """Whether a session has that option at one of the values."""
        return any(str(options.get(key)) in map(str, values) for options in self.options)

    def spends_on(self, *operators: str) -> bool:
        return sum(self.shares.get(kind, 0) for kind in operators) >= _WORTH_A_TRY


@dataclass(frozen=True)
class Change:
    settings: Mapping[str, Any] = field(default_factory=dict)  # keywords of the fixture. A dict is added to
    tool: str | None = None  # of worker/rewrites.py
    value: str = ""  # tells a remedy's changes apart


@dataclass(frozen=True)
class Remedy:
    name: str
    why: str
    goals: Sequence[str]
    changes: Callable[[Case], list[Change]]  # none if it cannot help
    lossy: bool = False
    local: bool = False  # its result holds only for this kind of machine
    group: str = ""  # of remedies that exclude each other


def _option(key: str, value: Any, label: str = "") -> Change:
    return Change({"options": {key: value}}, value=label)


def _tool(name: str, applies: Callable[[Case], bool], **settings: Any) -> Callable[[Case], list[Change]]:
    return lambda case: [Change(settings, name)] * (case.can_be_rewritten and applies(case))


def _threads(case: Case) -> list[Change]:
    counts = {1, max(1, case.usable_cpus // 2), case.usable_cpus} if case.goal == "time" else {1}
    return [Change({"threads": count}, value=str(count)) for count in sorted(counts) if set(case.threads) != {count}]


def _spinning(case: Case) -> list[Change]:
    on = case.sets(_SPINNING, 0)
    return [_option(_SPINNING, "1" if on else "0", "on" if on else "off")] * (max(case.threads) > 1)


def _switch(key: str, off_may_help: Callable[[Case], bool]) -> Callable[[Case], list[Change]]:
    return lambda case: (
        [_option(key, True, "on")] if case.sets(key, False) else [_option(key, False, "off")] * off_may_help(case)
    )


def _level(case: Case) -> list[Change]:
    if case.goal == "startup" and not case.sets(_LEVEL, "ORT_DISABLE_ALL", "ORT_ENABLE_BASIC"):
        return [_option(_LEVEL, "ORT_ENABLE_BASIC", "basic")]
    if case.sets(_LEVEL, "ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT"):
        return [_option(_LEVEL, "ORT_ENABLE_ALL", "all")]
    return [_option(_LEVEL, "ORT_ENABLE_EXTENDED", "extended")] * any("Reorder" in kind for kind in case.shares)


REMEDIES = (
    Remedy("threads", "too few leave cores idle, and too many wait for one another", GOALS[:3], _threads, local=True),
    Remedy("spinning", "a pool that spins starts sooner, and burns CPU between calls", _CALLS, _spinning, local=True),
    Remedy(
        "sequential",
        "running branches in parallel costs a hand-over for each node",
        GOALS,
        lambda case: [_option("execution_mode", "ORT_SEQUENTIAL")] * case.sets("execution_mode", "ORT_PARALLEL"),
    ),
    Remedy("optimisation", "fused nodes run faster, and take time to find", GOALS, _level),
    Remedy(
        "arena",
        "the arena saves allocations, and keeps what it once needed",
        GOALS,
        _switch(_ARENA, lambda case: case.goal == "ram"),
    ),
    Remedy(
        "arena-shrinkage",
        "it hands back what a larger input needed",
        ["ram"],
        lambda case: (
            [Change({"run_options": {_SHRINKAGE: "cpu:0"}})]
            * (case.shapes_vary and _SHRINKAGE not in case.run_options and not case.sets(_ARENA, False))
        ),
        group="arena",
    ),
    Remedy(
        "memory-pattern",
        "a plan of all allocations is reused only while the shapes stay the same",
        GOALS[:3],
        _switch(_PATTERN, lambda case: case.goal == "ram" or case.shapes_vary),
    ),
    Remedy(
        "prepacking",
        "weights that are laid out for the kernel beforehand multiply faster, and take time and memory to make",
        GOALS,
        lambda case: (
            [_option(_NO_PREPACKING, "0", "on")]
            if case.sets(_NO_PREPACKING, 1)
            else [_option(_NO_PREPACKING, "1", "off")] * (case.goal not in _CALLS)
        ),
    ),
    Remedy(
        "static-shapes",
        "with fixed sizes, the nodes that compute shapes are folded away",
        GOALS[:3],
        lambda case: [Change({"static_shapes": True})] * case.has_free_dims,
    ),
    Remedy(
        "denormals",
        "some CPUs are many times slower on numbers too small for a float's exponent",
        _CALLS,
        lambda case: [_option(_FLUSH, "1", "flushed")] * (not case.sets(_FLUSH, 1)),
        local=True,
    ),
    Remedy(
        "weights-as-inputs",
        "a weight that is listed as an input may be overridden, so nothing is folded into it",
        GOALS,
        lambda case: [Change(tool="drop_weights_from_inputs", value="removed")] * case.weights_are_inputs,
    ),
    Remedy(
        "provider",
        "another provider has other kernels",
        GOALS,
        lambda case: [Change({"providers": short_name(name)}, value=short_name(name)) for name in case.other_providers],
        local=True,
    ),
    Remedy(
        "transformers",
        "the runtime's offline optimiser fuses attention that a session does not",
        GOALS,
        _tool("fuse_transformer", lambda case: "Softmax" in case.shares and case.spends_on(*_PRODUCTS)),
        lossy=True,
    ),
    Remedy(
        "int8",
        "products of 8-bit integers are faster, and their weights a quarter of the size",
        GOALS,
        _tool("quantise_products", lambda case: case.spends_on(*_PRODUCTS)),
        lossy=True,
        local=True,
        group="precision",
    ),
    Remedy(
        "int8-conv",
        "convolutions get 8-bit weights too, though ConvInteger is often slower",
        GOALS,
        _tool("quantise_convolutions_too", lambda case: case.spends_on(*_CONVOLUTIONS)),
        lossy=True,
        local=True,
        group="precision",
    ),
    Remedy(
        "int8-static",
        "with ranges from real inputs, activations stay in 8 bits from node to node",
        GOALS,
        _tool("quantise_statically", lambda case: case.has_real_inputs and case.spends_on(*_PRODUCTS, *_CONVOLUTIONS)),
        lossy=True,
        local=True,
        group="precision",
    ),
    Remedy(
        "float16",
        "weights take half the room, and some devices compute faster with them",
        GOALS,
        _tool("halve", lambda case: case.spends_on(*_PRODUCTS, *_CONVOLUTIONS)),
        lossy=True,
        local=True,
        group="precision",
    ),
    Remedy(
        "accuracy-level",
        "at level 4, 4-bit weights are multiplied as 8-bit integers",
        _CALLS,
        _tool("compute_4_bits_in_int8", lambda case: case.spends_on("MatMulNBits")),
        lossy=True,
        local=True,
    ),
    # Last, since it fixes all that came before.
    Remedy(
        "saved-graph",
        "a graph that was optimised beforehand need not be optimised at each start",
        ["startup"],
        _tool("save_optimised", lambda case: True, options={_LEVEL: "ORT_DISABLE_ALL"}),
        local=True,
        group="optimisation",
    ),
)
