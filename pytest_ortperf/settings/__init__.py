"""Every setting, declared once. Marker keywords, flags, ini keys and the command line follow from this table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ..errors import OrtPerfError, unknown_name
from ..metrics import LIMITS, METRICS, Quantity
from . import runtime, values


@dataclass(frozen=True)
class Declaration:
    default: Any  # as a user would write it
    parse: Callable[[Any], Any]
    help: str
    suite: bool = False  # It is also a flag and an ini key.
    models_only: bool = False  # It means nothing for a user's code.


def _setting(default: Any, parse: Callable[[Any], Any], help: str, *, suite: bool = False, model: bool = False) -> Any:
    declaration = Declaration(default, parse, help, suite, model)
    return field(default_factory=lambda: None if default is None else parse(default), metadata={"as": declaration})


@dataclass(frozen=True)
class Settings:
    limits: dict[str, float] = field(default_factory=dict)  # by the names in metrics.LIMITS
    own_timing: bool = False  # The user gave warmup, min_runs or min_time.
    session_threads: int | None = None  # For a user's code: `threads`, if its own call gave that.
    floor_ms: float = 0  # A smaller change of a time never counts.
    threads_ignored: bool = False  # For a user's code: something else gave `threads`, and it is ignored.

    tolerance: float = _setting("5%", values.share, "How much slower inference may get.", suite=True)
    startup_tolerance: float = _setting("25%", values.share, "The same for load + compile + first run.", suite=True)
    memory_tolerance: float = _setting("5%", values.share, "The same for RAM and VRAM.", suite=True)
    stored_tolerance: float = _setting("100%", values.share, "The same for time against a stored figure.", suite=True)
    compare: str = _setting(
        "auto", values.choice("auto", "stored"), "stored holds p50 and p95 against stored figures.", suite=True
    )
    baseline: bool = _setting(True, values.flag, "Compare with the baseline, and record into it.")
    twin: bool | str = _setting(True, values.twin, "Store and use a weightless twin.", suite=True)
    ignore_dependencies: tuple[str, ...] = _setting(
        "", values.names, "Distributions, such as acme-*, whose changes are only noted.", suite=True
    )
    build: str | None = _setting(None, values.command, "A command that builds the old code's programs.", suite=True)
    uses: tuple[str, ...] = _setting((), values.paths, "Models and programs that git does not keep, if unseen.")

    inputs: tuple[Mapping[str, Any] | str, ...] | None = _setting(
        None, values.feeds, "Values by input name, an .npz path, or a list used in turn. May be partial.", model=True
    )
    shapes: dict[str, tuple[int, ...]] = _setting(
        {}, values.by_name(values.shape, '{"x": (1, 3, 224, 224)}'), "Shapes by input name.", model=True
    )
    dims: dict[str, int | tuple[int, ...]] = _setting(
        {},
        values.by_name(values.size_or_sizes, '{"sequence_length": 64}'),
        "Sizes by dimension name; lists are used in turn.",
        model=True,
    )
    generate: int | None = _setting(None, values.whole(2, 10**5), "Tokens to generate after the prompt.", model=True)
    feedback: dict[str, str] = _setting(
        {},
        values.by_name(values.text, '{"state_out": "state_in"}'),
        "Inputs, by the output that feeds each.",
        model=True,
    )
    callers: int | None = _setting(None, values.whole(1, 1024), "Threads that call at once.")
    rate: float | None = _setting(None, values.positive, "Calls a second, on schedule.")
    past: int | None = _setting(
        None, values.whole(0), "Cached tokens: 0 for a prompt; more, for what follows.", model=True
    )
    seed: int = _setting(0, values.whole(0), "Seed of the generated values.", suite=True, model=True)

    providers: runtime.Providers = _setting(
        "cpu", runtime.providers, "Execution providers, in order.", suite=True, model=True
    )
    threads: int = _setting(
        1, values.whole(0, 1024), "Intra-op threads; 0 lets the runtime choose.", suite=True, model=True
    )
    options: dict[str, Any] = _setting({}, runtime.options, "SessionOptions attributes and config entries.", model=True)
    run_options: dict[str, str] = _setting(
        {},
        values.by_name(values.text, '{"memory.enable_memory_arena_shrinkage": "cpu:0"}'),
        "RunOptions entries.",
        model=True,
    )
    io_binding: bool = _setting(False, values.flag, "Keep inputs and outputs on the device.", suite=True, model=True)
    static_shapes: bool = _setting(False, values.flag, "Fix named dimensions before compiling.", suite=True, model=True)
    allow_fallback: bool = _setting(
        False, values.flag, "Measure even if a provider is missing.", suite=True, model=True
    )
    python: str | None = _setting(None, values.path, "Interpreter of the workers.", suite=True)
    browser: str | None = _setting(
        None, values.path, "Run in this browser: a Playwright name or channel, or a path.", suite=True, model=True
    )
    web_runtime: str | None = _setting(None, values.path, "The folder of onnxruntime-web.", suite=True, model=True)
    web_bundle: str | None = _setting(
        None, values.web_bundle, "What the page imports, such as onnxruntime-web/wasm.", suite=True, model=True
    )
    browser_args: tuple[str, ...] = _setting("", values.words, "More switches for the browser.", suite=True, model=True)

    warmup: int = _setting(3, values.whole(0), "Untimed runs after the first.", suite=True)
    min_runs: int = _setting(30, values.whole(1), "Fewest timed runs.", suite=True)
    min_time: float = _setting(0.5, values.non_negative, "Fewest seconds of timed runs.", suite=True)
    max_time: float = _setting(30, values.positive, "Seconds after which timing or pairing winds up.", suite=True)
    timeout: float = _setting(300, values.positive, "Seconds after which a silent worker is ended.", suite=True)
    memory: bool = _setting(True, values.flag, "Read memory.", suite=True)
    validate: dict[str, float] | None = _setting(
        False, values.closeness, "Check outputs. Tolerances are written rtol=0.01,atol=0.001.", suite=True
    )
    min_cosine: float | None = _setting(None, values.fraction, "Limit on the outputs' least cosine.")
    min_top1: float | None = _setting(None, values.fraction, "Limit on the share of rows that keep their top.")
    score: Callable[[Any], Any] | None = _setting(
        None, values.function, "A function from the outputs to a number, such as an accuracy. Higher is better."
    )
    max_score_drop: float = _setting(0.01, values.non_negative, "How far the score may fall, in its own unit.")
    profile: bool = _setting(False, values.flag, "Fill result.profile.")

    @property
    def calling(self) -> dict[str, str]:
        """The way of calling, in words. It is part of the workload."""
        feedback = ", ".join(f"{output} into {fed}" for output, fed in sorted(self.feedback.items()))
        given = {"generate": self.generate, "feedback": feedback, "callers": self.callers, "rate": self.rate}
        return {
            name: f"{value:g}" if isinstance(value, float) else str(value) for name, value in given.items() if value
        }

    @property
    def needs_steady_figures_only(self) -> bool:
        """Whether nothing but pairs and coarse stored figures will judge the time."""
        limited = any(METRICS[LIMITS[name]].unit != "MB" for name in self.limits)
        paced = self.callers or self.rate
        return not (limited or self.own_timing or paced or self.browser or self.compare == "stored")

    def tolerance_of(self, quantity: Quantity) -> float:
        return float(getattr(self, quantity.setting))


def _declarations() -> dict[str, Declaration]:
    """Each limit follows from its metric, and every other setting from its field."""
    found = {}
    for limit, name in LIMITS.items():
        unit = METRICS[name].unit.replace("%", "percent of one core")
        about = f"Limit on {METRICS[name].noun}, in {unit}."
        found[limit] = Declaration(None, values.positive, about, models_only=name == "size_mb")
    return found | {item.name: item.metadata["as"] for item in fields(Settings) if item.metadata}


DECLARED = _declarations()

# Callers would share one state or one binding, and a page has one thread.
_EXCLUSIVE = [("callers", other) for other in ("generate", "feedback", "io_binding", "browser")]
_EXCLUSIVE += [("rate", "generate"), ("rate", "browser")]


def parse(given: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Check one layer of settings. None restores a setting's default."""
    parsed: dict[str, Any] = {}
    for name, value in given.items():
        if name not in DECLARED:
            raise OrtPerfError(f"{source}: {unknown_name('setting', name, DECLARED, listed=0)}")
        value = DECLARED[name].default if value is None else value
        parsed[name] = values.checked(f"{source}: {name}", value, DECLARED[name].parse)
    if parsed.get("min_time", 0) > parsed.get("max_time", float("inf")):
        raise OrtPerfError(f"{source}: min_time is above max_time. Lower the one or raise the other.")
    return parsed


def resolve(*layers: Mapping[str, Any]) -> Settings:
    """Merge parsed layers key by key; later ones win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= layer
    if "max_time" not in merged:
        merged["max_time"] = max(DECLARED["max_time"].default, 2 * merged.get("min_time", 0))
    limits = {name: merged[name] for name in LIMITS if merged.get(name) is not None}
    others = {name: value for name, value in merged.items() if name not in LIMITS}
    for first, second in _EXCLUSIVE:
        if merged.get(first) and merged.get(second):
            raise OrtPerfError(
                f"{first}= and {second}= cannot be measured together. Measure each in a call of its own."
            )
    own_timing = any(name in merged for name in ("warmup", "min_runs", "min_time"))
    return Settings(limits=limits, own_timing=own_timing, **others)


def for_code(layers: Sequence[Mapping[str, Any]], call: Mapping[str, Any]) -> Settings:
    """A setting of models is refused in the call, and ignored where it may be meant for other tests too."""
    for name in call:
        if DECLARED[name].models_only and name != "threads":
            raise OrtPerfError(
                f"{name}= means nothing for a pipeline or a test, whose own code makes its sessions and inputs."
            )
    applying = [{name: value for name, value in layer.items() if not DECLARED[name].models_only} for layer in layers]
    found = resolve(*applying, call)
    return replace(
        found, session_threads=call.get("threads"), threads_ignored=any("threads" in each for each in layers)
    )


def command_line_flags(prefix: str) -> dict[str, dict[str, Any]]:
    """Keywords for argparse, by flag. Each defaults to None so that it does not hide a value from elsewhere."""
    flags = {}
    for name, declared in DECLARED.items():
        if declared.suite:
            flag = name.replace("_", "-")
            if declared.default is True:
                flag = f"no-{flag}"
            flags[f"--{prefix}{flag}"] = {
                "dest": prefix.replace("-", "_") + name,
                "default": None,
                **_keywords(declared),
            }
    return flags


def _keywords(declared: Declaration) -> dict[str, Any]:
    about = declared.help
    if declared.default is True:
        return {"action": "store_const", "const": False, "help": f"Do not {about[0].lower()}{about[1:]}"}
    if declared.default is False:
        return {"action": "store_const", "const": True, "help": about}
    if declared.default not in (None, ""):
        about += f" Default: {declared.default}.".replace("%", "%%")  # argparse formats the help with %.
    return {"metavar": "VALUE", "help": about}
