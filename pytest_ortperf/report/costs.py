"""Notes and hints that go with an explanation."""

from collections.abc import Mapping

from ..errors import OrtPerfError
from ..results import Result
from ..settings import Settings
from ..units import listed

NO_OPENVINO_LAYERS = "this OpenVINO build gives no per-layer counters, so each partition is one row"
TIMES_ON_A_DEVICE = "on a device, a node's time may be only that of queueing its work"
PEAK_IS_ESTIMATED = (
    "tensors at the peak are estimated from the optimised graph and the shapes of a real run; kernels' scratch "
    "memory, packed copies of weights and activations inside subgraphs are not in the list"
)
NO_PEAK = "no tensors at the peak: the optimised graph cannot be read back"


def out_of_time(seconds: float) -> str:
    return f"the search for a cause was stopped after {seconds:.0f} s. With profile=True it has no time limit"


def other_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Each input has its type and shape."""
    names = [name for name in {**after, **before} if before.get(name) != after.get(name)]
    texts = [f"{name} {before.get(name, 'none')} to {after.get(name, 'none')}" for name in names]
    return [f"the two models take other inputs, so each ran on its own: {listed(texts, 3)}"] if texts else []


def not_profiled(error: Exception) -> str:
    why = str(error) if isinstance(error, OrtPerfError) else f"{type(error).__name__}: {error}"
    return f"could not be profiled: {why}"


def other_options(before: Mapping[str, str], after: Mapping[str, str], of_model: str = "") -> list[str]:
    owner = f" of {of_model}" if of_model else ""
    keys = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return [f"{key}{owner} {before.get(key, 'default')} to {after.get(key, 'default')}" for key in keys]


def deployment_hints(result: Result, settings: Settings) -> list[str]:
    """What a profile of single calls cannot show."""
    failed = {check.metric: check for check in result.checks if check.verdict in ("regressed", "over-limit")}
    has_callers = (settings.callers or 1) > 1
    if has_callers and "throughput" in failed and "wall time" in failed["throughput"].message:
        return ["a call takes no more CPU time, so the callers wait for one another: look for a lock, or for the GIL"]
    if failed.keys() & {"cpu", "max_cpu_percent"} and settings.rate and result.min_ms and result.cpu_percent:
        percent_in_calls = result.min_ms * settings.rate / 10
        if result.cpu_percent > 3 * percent_in_calls:
            return [
                f"its calls fill {percent_in_calls:.2g}% of the time, so most of the CPU goes to what runs between "
                'them, such as a pool that spins. To stop that: "session.intra_op.allow_spinning": "0"'
            ]
    return []
