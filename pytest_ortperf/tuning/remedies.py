"""The table of remedies: when each applies, what it changes, and why it may help."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..settings.runtime import short_name

SAVE_OPTIMISED = "save_optimised"  # The runtime itself does this. Every other tool is in worker/rewrites.py.
DISABLED_OPTIMIZERS = "disabled_optimizers"
FLUSH_DENORMALS = "session.set_denormal_as_zero"

_LEVEL = "graph_optimization_level"
_ARENA = "enable_cpu_mem_arena"
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"

# Sets of goals.
_SPEED = ("time", "cpu")
_WHILE_SERVING = (*_SPEED, "ram")
_ANY = (*_WHILE_SERVING, "startup")

# Shares of a call's time. Operators that take less cannot give a gain worth a trial.
_WORTH_A_REWRITE = 0.1
_WORTH_UNFUSING = 0.05
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Attention", "LSTM")
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcFusedConv")
# By fused operator, the runtime's optimisers that make it. Those that only append an activation are never dear.
_FUSIONS = {
    "SkipLayerNormalization": ["SkipLayerNormFusion"],
    "EmbedLayerNormalization": ["EmbedLayerNormFusion"],
    "Attention": ["AttentionFusion"],
    "BiasGelu": ["BiasGeluFusion"],
    "FastGelu": ["FastGeluFusion"],
    "QuickGelu": ["QuickGeluFusion"],
    "FusedMatMul": ["MatmulTransposeFusion", "MatMulScaleFusion"],
    "DynamicQuantizeMatMul": ["DynamicQuantizeMatMulFusion"],
}


@dataclass(frozen=True)
class Situation:
    """What is known before anything is tried. The fields with defaults say nothing of a user's code."""

    goal: str
    threads: Sequence[int]  # of each session, with the runtime's own choice as a number
    usable_cpus: int
    options: Sequence[Mapping[str, Any]]  # of each session
    can_be_rewritten: bool = False
    shares: Mapping[str, float] = field(default_factory=dict)  # of the time, by the optimised graph's operators
    operators_in_the_file: frozenset[str] = frozenset()
    run_options: Mapping[str, str] = field(default_factory=dict)
    other_providers: Sequence[str] = ()
    shapes_vary: bool = False
    has_free_dims: bool = False  # that could be fixed
    weights_are_inputs: bool = False
    has_real_inputs: bool = False
    has_denormal_weights: bool = False

    def sets(self, key: str, *values: Any) -> bool:
        """Whether a session has that option at one of the values."""
        return any(str(options.get(key)) in map(str, values) for options in self.options)

    def spends_on(self, *operators: str) -> bool:
        return sum(self.shares.get(kind, 0) for kind in operators) >= _WORTH_A_REWRITE


@dataclass(frozen=True)
class Adjustment:
    """One way to apply a remedy."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # keywords of the fixture. A dict or list is added to.
    tool: str = ""  # rewrites the model
    keywords: dict[str, Any] = field(default_factory=dict)  # of the tool
    label: str = ""  # tells a remedy's adjustments apart
    milder: "Adjustment | None" = None  # is tried if this one gains, but moves the outputs too far


@dataclass(frozen=True)
class Remedy:
    name: str
    why: str
    goals: Sequence[str]  # for which it is tried: some of "time", "cpu", "ram" and "startup"
    adjustments: Callable[[Situation], list[Adjustment]]  # none if it cannot help
    lossy: bool = False
    local: bool = False  # Its result holds only for this kind of machine.
    group: str = ""  # Remedies of one group exclude each other.
    adds_up: bool = False  # Its own adjustments do not exclude each other.
    needs_quiet: bool = False  # It acts on how threads share the cores, which shows only in wall time.


def _option(key: str, value: Any, label: str = "") -> list[Adjustment]:
    return [Adjustment({"options": {key: value}}, label=label)]


def _switch(now: Situation, key: str, on: Any, off: Any, may_help_off: bool) -> list[Adjustment]:
    """Something that the runtime does by default. If it has been turned off, it is tried on again."""
    if now.sets(key, off):
        return _option(key, on, "on")
    return _option(key, off, "off") if may_help_off else []


def _rewrite(tool: str, applies: bool, *milder_forms: tuple[str, dict[str, Any]]) -> list[Adjustment]:
    """Each milder form is a label and the tool's keywords. They are tried in their order."""
    if not applies:
        return []
    milder = None
    for label, keywords in reversed(milder_forms):
        milder = Adjustment(tool=tool, keywords=keywords, label=label, milder=milder)
    return [Adjustment(tool=tool, milder=milder)]


_BUT_THE_LAST_LAYER = ("but the last layer", {"spare": 0})
_BUT_THE_LAST_QUARTER = ("but the last quarter", {"spare": 0.25})


def _threads(now: Situation) -> list[Adjustment]:
    counts = {1, max(1, now.usable_cpus // 2), now.usable_cpus} if now.goal == "time" else {1}
    others = [count for count in sorted(counts) if set(now.threads) != {count}]
    return [Adjustment({"threads": count}, label=str(count)) for count in others]


def _spinning(now: Situation) -> list[Adjustment]:
    if max(now.threads) == 1:
        return []
    return _switch(now, "session.intra_op.allow_spinning", on="1", off="0", may_help_off=True)


def _sequential(now: Situation) -> list[Adjustment]:
    return _option("execution_mode", "ORT_SEQUENTIAL") if now.sets("execution_mode", "ORT_PARALLEL") else []


def _optimisation(now: Situation) -> list[Adjustment]:
    if now.goal == "startup" and not now.sets(_LEVEL, "ORT_DISABLE_ALL", "ORT_ENABLE_BASIC"):
        return _option(_LEVEL, "ORT_ENABLE_BASIC", "basic")
    if now.sets(_LEVEL, "ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT"):
        return _option(_LEVEL, "ORT_ENABLE_ALL", "all")
    converts_layouts = any("Reorder" in kind for kind in now.shares)
    return _option(_LEVEL, "ORT_ENABLE_EXTENDED", "extended") if converts_layouts else []


def _fusions(now: Situation) -> list[Adjustment]:
    found = []
    for operator, optimisers in _FUSIONS.items():
        if now.shares.get(operator, 0) >= _WORTH_UNFUSING and operator not in now.operators_in_the_file:
            found += _option(DISABLED_OPTIMIZERS, optimisers, f"without {operator}")
    return found


def _arena(now: Situation) -> list[Adjustment]:
    return _switch(now, _ARENA, on=True, off=False, may_help_off=now.goal == "ram")


def _arena_shrinkage(now: Situation) -> list[Adjustment]:
    if not now.shapes_vary or _SHRINKAGE in now.run_options or now.sets(_ARENA, False):
        return []
    return [Adjustment({"run_options": {_SHRINKAGE: "cpu:0"}})]


def _memory_pattern(now: Situation) -> list[Adjustment]:
    return _switch(now, "enable_mem_pattern", on=True, off=False, may_help_off=now.goal == "ram" or now.shapes_vary)


def _prepacking(now: Situation) -> list[Adjustment]:
    return _switch(now, "session.disable_prepacking", on="0", off="1", may_help_off=now.goal not in _SPEED)


def _static_shapes(now: Situation) -> list[Adjustment]:
    return [Adjustment({"static_shapes": True})] if now.has_free_dims else []


def _denormals(now: Situation) -> list[Adjustment]:
    """The runtime's option reaches only some threads of a process, so it serves only where the file cannot."""
    if now.has_denormal_weights:
        return [Adjustment(tool="zero_denormal_weights", label="zeroed")]
    return [] if now.sets(FLUSH_DENORMALS, 1) else _option(FLUSH_DENORMALS, "1", "flushed")


def _weights_as_inputs(now: Situation) -> list[Adjustment]:
    return [Adjustment(tool="drop_weights_from_inputs", label="removed")] if now.weights_are_inputs else []


def _providers(now: Situation) -> list[Adjustment]:
    return [Adjustment({"providers": name}, label=name) for name in map(short_name, now.other_providers)]


def _transformers(now: Situation) -> list[Adjustment]:
    return _rewrite("fuse_transformer", "Softmax" in now.shares and now.spends_on(*_PRODUCTS))


def _int8(now: Situation) -> list[Adjustment]:
    # On x86 without VNNI, sums of 8-bit products overflow, and the runtime's answer is weights of 7 bits.
    in_7_bits = ("with 7-bit weights", {"spare": 0, "reduce_range": True})
    milder_forms = (_BUT_THE_LAST_LAYER, _BUT_THE_LAST_QUARTER, in_7_bits)
    return _rewrite("quantise_products", now.spends_on(*_PRODUCTS), *milder_forms)


def _int8_convolutions(now: Situation) -> list[Adjustment]:
    milder_forms = (_BUT_THE_LAST_LAYER, _BUT_THE_LAST_QUARTER)
    return _rewrite("quantise_convolutions_too", now.spends_on(*_CONVOLUTIONS), *milder_forms)


def _int8_static(now: Situation) -> list[Adjustment]:
    applies = now.has_real_inputs and now.spends_on(*_PRODUCTS, *_CONVOLUTIONS)
    layers_only = ("of products only", {"spare": 0.25, "layers_only": True})
    return _rewrite("quantise_statically", applies, _BUT_THE_LAST_LAYER, layers_only)


def _float16(now: Situation) -> list[Adjustment]:
    return _rewrite("halve", now.spends_on(*_PRODUCTS, *_CONVOLUTIONS), _BUT_THE_LAST_LAYER)


def _accuracy_level(now: Situation) -> list[Adjustment]:
    return _rewrite("compute_4_bits_in_int8", now.spends_on("MatMulNBits"))


def _saved_graph(now: Situation) -> list[Adjustment]:
    return [Adjustment({"options": {_LEVEL: "ORT_DISABLE_ALL"}}, tool=SAVE_OPTIMISED)]


def _lowers_precision(name: str, why: str, adjustments: Callable[[Situation], list[Adjustment]]) -> Remedy:
    return Remedy(name, why, _ANY, adjustments, lossy=True, local=True, group="precision")


# Remedies that are combined are applied in this order.
REMEDIES = (
    Remedy(
        "threads",
        "too few leave cores idle, and too many wait for one another",
        _WHILE_SERVING,
        _threads,
        local=True,
        needs_quiet=True,
    ),
    Remedy(
        "spinning",
        "a pool that spins starts sooner, and burns CPU between calls",
        _SPEED,
        _spinning,
        local=True,
        needs_quiet=True,
    ),
    Remedy("sequential", "running branches in parallel costs a hand-over for each node", _ANY, _sequential),
    Remedy("optimisation", "fused nodes run faster, and take time to find", _ANY, _optimisation),
    Remedy(
        "fusion", "a fused kernel can be slower than the nodes it replaces", _SPEED, _fusions, local=True, adds_up=True
    ),
    Remedy("arena", "the arena saves allocations, and keeps what it once needed", _ANY, _arena),
    Remedy("arena-shrinkage", "it hands back what a larger input needed", ["ram"], _arena_shrinkage, group="arena"),
    Remedy(
        "memory-pattern",
        "a plan of all allocations is reused only while the shapes stay the same",
        _WHILE_SERVING,
        _memory_pattern,
    ),
    Remedy(
        "prepacking",
        "weights that are laid out for the kernel beforehand multiply faster, and take time and memory to make",
        _ANY,
        _prepacking,
    ),
    Remedy(
        "static-shapes",
        "with fixed sizes, the nodes that compute shapes are folded away",
        _WHILE_SERVING,
        _static_shapes,
    ),
    Remedy(
        "denormals",
        "some CPUs are many times slower on numbers too small for a float's exponent",
        _SPEED,
        _denormals,
        local=True,
    ),
    Remedy(
        "weights-as-inputs",
        "a weight that is listed as an input may be overridden, so nothing is folded into it",
        _ANY,
        _weights_as_inputs,
    ),
    Remedy("provider", "another provider has other kernels", _ANY, _providers, local=True),
    Remedy(
        "transformers",
        "the runtime's offline optimiser fuses attention that a session does not",
        _ANY,
        _transformers,
        lossy=True,
    ),
    _lowers_precision("int8", "products of 8-bit integers are faster, and their weights a quarter of the size", _int8),
    _lowers_precision(
        "int8-conv", "convolutions get 8-bit weights too, though ConvInteger is often slower", _int8_convolutions
    ),
    _lowers_precision(
        "int8-static", "with ranges from real inputs, activations stay in 8 bits from node to node", _int8_static
    ),
    _lowers_precision("float16", "weights take half the room, and some devices compute faster with them", _float16),
    Remedy(
        "accuracy-level",
        "at level 4, 4-bit weights are multiplied as 8-bit integers",
        _SPEED,
        _accuracy_level,
        lossy=True,
        local=True,
    ),
    # This comes last, since it fixes all that came before.
    Remedy(
        "saved-graph",
        "a graph that was optimised beforehand need not be optimised at each start",
        ["startup"],
        _saved_graph,
        local=True,
        group="optimisation",
    ),
)


@dataclass(frozen=True)
class Candidate:
    remedy: Remedy
    adjustment: Adjustment

    @property
    def label(self) -> str:
        return f"{self.remedy.name} {self.adjustment.label}".strip()

    @property
    def group(self) -> str:
        """Of the candidates in one group, only one can be applied."""
        return self.label if self.remedy.adds_up else self.remedy.group or self.remedy.name

    @property
    def milder(self) -> "Candidate | None":
        return replace(self, adjustment=self.adjustment.milder) if self.adjustment.milder else None


def candidates_for(now: Situation) -> list[Candidate]:
    return [
        Candidate(remedy, adjustment)
        for remedy in REMEDIES
        if now.goal in remedy.goals
        for adjustment in remedy.adjustments(now)
        if now.can_be_rewritten or not adjustment.tool
    ]
