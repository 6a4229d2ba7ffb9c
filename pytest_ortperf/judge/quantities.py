"""The four things that are held against a reference, each with its tolerance, floor and wording."""

from dataclasses import dataclass

from ..settings import Settings
from ..units import number, round_mb, round_ms, unit_of


@dataclass(frozen=True)
class Quantity:
    metric: str
    setting: str
    floor: float  # a change of less than this never counts
    worse: str
    better: str

    def tolerance(self, settings: Settings) -> float:
        return float(getattr(settings, self.setting))

    def allowed(self, tolerance: float, reference: float) -> float:
        """The largest ratio that passes."""
        return 1 + max(tolerance, self.floor / max(reference, 1e-9))

    def rounded(self, value: float) -> float:
        return round_ms(value) if unit_of(self.metric) == "ms" else round_mb(value)

    def sentence(self, ratio: float, before: float, after: float, than: str, *facts: str) -> str:
        change = (self.worse if ratio >= 1 else self.better).format(f"{abs(ratio - 1):.1%}")
        figures = f"{number(self.rounded(before))} to {number(self.rounded(after))} {unit_of(self.metric)}"
        return f"{change} than {than} ({'; '.join([figures, *facts])})"


INFER = Quantity("infer", "tolerance", 0.001, "is {} slower", "takes {} less time")
STARTUP = Quantity("startup", "startup_tolerance", 10, "starts {} slower", "takes {} less time to start")
RAM = Quantity("ram", "memory_tolerance", 4, "uses {} more RAM", "uses {} less RAM")
VRAM = Quantity("vram", "memory_tolerance", 16, "uses {} more VRAM", "uses {} less VRAM")
