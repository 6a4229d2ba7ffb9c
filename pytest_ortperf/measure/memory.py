"""Peak and kept memory of each phase, on one zero: the worker with the runtime imported and no model."""

from ..errors import OrtPerfError
from ..host import vram
from ..host.machine import Machine
from ..host.resident import RamReader, Reading
from ..results import PHASES, PhaseMemory, PhaseVram
from ..units import MB, round_mb

_VRAM_INTERVAL = 0.05  # a driver query takes milliseconds
_TIMELINE_POINTS = 120


class MemoryWatch:
    def __init__(self, machine: Machine, reader: RamReader, pid: int, on_device: bool, lifetime_peak: int) -> None:
        self._now, self._pid, self._on_device = machine.now, pid, on_device
        self._reader = reader
        self._reader.reset_peak()
        self._zero = self.read()
        self._vram_zero = (vram.read_vram(pid) if on_device else None) or vram.VramReading(0, 0)
        self._began = self._vram_read_at = self._now()
        self._points: list[tuple[float, float, str]] = []
        self._phase = PHASES[0]
        self._peak = self._mark = 0
        self._vram_samples: list[vram.VramReading] = []
        self.ram: dict[str, PhaseMemory] = {}
        self.vram: dict[str, PhaseVram] = {}
        self._begin_phase(lifetime_peak)

    @property
    def exact(self) -> bool:
        """Whether the kernel tracks each phase's peak, so that sampling only draws the timeline."""
        return self._reader.exact and not self._on_device

    @property
    def idle_mb(self) -> float:
        return round_mb(self._zero.resident / MB)

    @property
    def ram_mb(self) -> float | None:
        return max((phase.peak_mb for phase in self.ram.values()), default=None)

    @property
    def vram_mb(self) -> float | None:
        # An integrated GPU has shared memory only.
        return max((phase.peak_mb or phase.shared_mb or 0 for phase in self.vram.values()), default=0) or None

    @property
    def timeline(self) -> list[tuple[float, float, str]]:
        """(seconds, MB, phase), thinned within each phase so that the highest points stay."""
        kept = []
        for phase in PHASES:
            points = [point for point in self._points if point[2] == phase]
            step = len(points) * len(PHASES) // _TIMELINE_POINTS + 1
            kept += [max(points[at : at + step], key=lambda point: point[1]) for at in range(0, len(points), step)]
        return kept

    def read(self) -> Reading:
        reading = self._reader.read()
        if reading is None:
            raise OrtPerfError("the worker's memory cannot be read here. Pass memory=False to go without.")
        return reading

    def sample(self) -> None:
        if reading := self._reader.read():
            self._peak = max(self._peak, reading.resident)
            self._points.append((round(self._now() - self._began, 4), self._mb(reading.resident), self._phase))
        if self._now() - self._vram_read_at > _VRAM_INTERVAL:
            self._sample_vram()

    def end_phase(self, lifetime_peak: int) -> None:
        self.sample()
        now = self.read()
        # A high-water mark that rose during the phase is the phase's true peak, whatever the samples missed.
        mark = now.peak or lifetime_peak
        peak = max(self._peak, now.resident, mark if mark > self._mark else 0)
        committed = None if now.committed is None else round_mb((now.committed - (self._zero.committed or 0)) / MB)
        self.ram[self._phase] = PhaseMemory(self._mb(peak), self._mb(now.resident), committed)
        last = self._sample_vram()
        if last and self._vram_samples:
            shared = [item.shared for item in self._vram_samples if item.shared is not None]
            self.vram[self._phase] = PhaseVram(
                round_mb((max(item.dedicated for item in self._vram_samples) - self._vram_zero.dedicated) / MB),
                round_mb((last.dedicated - self._vram_zero.dedicated) / MB),
                round_mb((max(shared) - (self._vram_zero.shared or 0)) / MB) if shared else None,
            )
        self._phase = PHASES[min(len(self.ram), len(PHASES) - 1)]
        self._reader.reset_peak()
        self._begin_phase(lifetime_peak)

    def count_what_is_kept(self) -> None:
        """Memory that later calls have left behind belongs to the last phase."""
        last, kept = self.ram[PHASES[-1]], self._mb(self.read().resident)
        self.ram[PHASES[-1]] = PhaseMemory(max(last.peak_mb, kept), kept, last.committed_mb)

    def _begin_phase(self, lifetime_peak: int) -> None:
        self._peak = 0
        self._mark = self.read().peak or lifetime_peak
        self._vram_samples = []
        if len(self.ram) < len(PHASES):
            self.sample()

    def _sample_vram(self) -> vram.VramReading | None:
        reading = vram.read_vram(self._pid) if self._on_device else None
        self._vram_read_at = self._now()
        if reading:
            self._vram_samples.append(reading)
        return reading

    def _mb(self, resident: int) -> float:
        return round_mb((resident - self._zero.resident) / MB)
