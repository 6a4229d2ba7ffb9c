"""Every figure, declared once. Limits, columns and reports follow from this table."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, get_type_hints

import msgspec


@dataclass(frozen=True)
class Metric:
    unit: str = ""
    noun: str = ""  # fits "has ... of 5 ms"
    limit: str | None = None  # the setting that bounds it
    column: str | None = None  # its header in the summary
    higher_is_better: bool = False
    needs: str | None = None  # the setting without which it is not measured
    runs: int = 0  # A limit on it is judged on at least this many timed calls.
    table: str = "on this machine"  # that has its column

    def breaks(self, value: float, limit: float) -> bool:
        return value < limit if self.higher_is_better else value > limit


Figure = float | None
_generating = partial(Metric, needs="generate", table="generating here")
_serving = partial(Metric, needs="callers", table="serving here")


class Metrics(msgspec.Struct, frozen=True, kw_only=True):
    load_ms: Annotated[Figure, Metric("ms", "a load time", "load_ms", "load")] = None
    compile_ms: Annotated[Figure, Metric("ms", "a compile time", "compile_ms", "compile")] = None
    first_run_ms: Annotated[Figure, Metric("ms", "a first run", "first_run_ms", "first run")] = None
    min_ms: Annotated[Figure, Metric("ms")] = None
    mean_ms: Annotated[Figure, Metric("ms")] = None
    p50_ms: Annotated[Figure, Metric("ms", "a p50", "p50_ms", "p50")] = None
    p90_ms: Annotated[Figure, Metric("ms")] = None
    # With log(0.01) / log(percentile) runs, the true percentile lies below the slowest run 99 times in 100.
    # For lower percentiles, the default min_runs is more than that.
    p95_ms: Annotated[Figure, Metric("ms", "a p95", "p95_ms", "p95", runs=90)] = None
    p99_ms: Annotated[Figure, Metric("ms", "a p99", "p99_ms", runs=459)] = None
    max_ms: Annotated[Figure, Metric("ms")] = None
    runs: Annotated[int | None, Metric()] = None
    cpu_ms: Annotated[Figure, Metric("ms")] = None
    ram_mb: Annotated[Figure, Metric("MB", "peak RAM", "max_ram_mb", "RAM")] = None
    serving_mb: Annotated[Figure, Metric("MB", "RAM while serving")] = None
    total_ram_mb: Annotated[Figure, Metric("MB", "total RAM", "max_total_ram_mb")] = None
    vram_mb: Annotated[Figure, Metric("MB", "peak VRAM", "max_vram_mb", "VRAM", table="on its device")] = None
    leak_mb: Annotated[Figure, Metric("MB", "a leak", "max_leak_mb", "leak", needs="max_leak_mb")] = None
    cpu_nodes: Annotated[int | None, Metric()] = None
    first_token_ms: Annotated[Figure, _generating("ms", "a first token", "first_token_ms", "first token")] = None
    tokens_per_s: Annotated[Figure, _generating("tokens/s", "a speed", "min_tokens_per_s", "speed", True)] = None
    token_kb: Annotated[Figure, _generating("KB", column="cache for a token")] = None
    calls_per_s: Annotated[Figure, _serving("calls/s", "a throughput", "min_calls_per_s", "served", True)] = None
    cpu_percent: Annotated[Figure, _serving("%", "a CPU use", "max_cpu_percent", "CPU use", needs="rate")] = None
    size_mb: Annotated[Figure, Metric("MB", "a size", "max_size_mb")] = None
    score: Annotated[Figure, Metric("", "a score", column="score", higher_is_better=True, needs="score")] = None


_HINTS = get_type_hints(Metrics, include_extras=True)
METRICS: dict[str, Metric] = {name: _HINTS[name].__metadata__[0] for name in Metrics.__struct_fields__}
LIMITS: dict[str, str] = {metric.limit: name for name, metric in METRICS.items() if metric.limit}
COLUMNS: dict[str, str] = {metric.column: name for name, metric in METRICS.items() if metric.column}


@dataclass(frozen=True)
class Quantity:
    """A cost that is held against a reference."""

    name: str
    unit: str
    setting: str  # that holds its tolerance
    floor: float  # a change of less than this never counts
    label: str = ""  # says in the summary what was compared, unless that is the time of a call

    def allowed(self, tolerance: float, reference: float) -> float:
        """The largest ratio that passes."""
        return 1 + max(tolerance, self.floor / max(reference, 1e-9))


INFER = Quantity("infer", "ms", "tolerance", 0.001)
STARTUP = Quantity("startup", "ms", "startup_tolerance", 10, "start-up")
FIRST_RUN = Quantity("first_run", "ms", "startup_tolerance", 2, "first run")
RAM = Quantity("ram", "MB", "memory_tolerance", 4, "RAM")
SERVING_RAM = Quantity("serving_ram", "MB", "memory_tolerance", 4, "serving RAM")
VRAM = Quantity("vram", "MB", "memory_tolerance", 16, "VRAM")
FIRST_TOKEN = Quantity("first_token", "ms", "tolerance", 0.001, "token 1")
DECODE = Quantity("decode", "ms", "tolerance", 0.001, "decode")
THROUGHPUT = Quantity("throughput", "ms", "tolerance", 0.001, "callers")
CPU_USE = Quantity("cpu", "%", "tolerance", 0.5, "CPU")
QUANTITIES = {
    each.name: each
    for each in (INFER, STARTUP, FIRST_RUN, RAM, SERVING_RAM, VRAM, FIRST_TOKEN, DECODE, THROUGHPUT, CPU_USE)
}


# A measurement has one of these for its calls, by the way in which it is called.
COSTS_OF_A_CALL = (INFER.name, DECODE.name, THROUGHPUT.name, CPU_USE.name)
