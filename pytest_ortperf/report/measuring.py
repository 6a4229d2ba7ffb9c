"""Notes on what happened while a side was measured."""

from collections.abc import Sequence

from ..units import MB, plural, size

EMPTY_OUTPUTS = "all its outputs are empty, so part of it may have had no work; give real inputs="
VARYING_WORK = (
    "its work varies between calls: the same inputs gave outputs of other shapes. "
    "If an input controls the randomness, fix it with inputs="
)


def not_finite(outputs: Sequence[str]) -> str:
    names = ", ".join(map(repr, outputs[:3]))
    return f"output {names} is not finite, which may change the timing; give real values with inputs="


def too_few_runs(max_time: float, done: int, wanted: int) -> str:
    return f"max_time={max_time:g} allowed {done} of the {wanted} runs wanted"


def fell_back(why: str) -> str:
    return f"fell back: {why.splitlines()[0]}"


def fell_back_from(provider: str, error: Exception) -> str:
    return fell_back(f"with {provider}, {error}")


def nodes_left_on_the_cpu(count: int) -> str:
    return f"{plural(count, 'node')} left on the CPU"


def leak(mb: float, step: str) -> str:
    return f"memory grows by {size(mb * MB)} with every {step}"


def no_vram_for_two(needed_bytes: float, free_bytes: float) -> str:
    return f"two copies need {size(needed_bytes)} of VRAM and {size(free_bytes)} is free"


def no_memory_for_two(needed_bytes: float, free_bytes: float) -> str:
    return f"two copies need {size(needed_bytes)} of memory and {size(free_bytes)} is free"
