"""Peak and kept memory of each phase, on one zero: the worker with the runtime imported and no model."""

from collections.abc import Callable
from typing import NoReturn

from ..host import vram
from ..host.resident import RamReader, Reading
from ..host.system import HOST
from ..results import PHASES, PhaseMemory, PhaseVram
from ..units import MB, round_mb
from ..worker.family import descendants_of

_VRAM_INTERVAL = 0.05  # seconds. A driver query takes milliseconds.
_TIMELINE_POINTS = 120


class MemoryWatch:
    """Watches one worker through its phases. `fail` says why its memory cannot be read."""

    def __init__(
        self, reader: RamReader, pid: int, on_device: bool, now: Callable[[], float], fail: Callable[[], NoReturn]
    ) -> None:
        self._reader = reader
        self._pid = pid
        self._on_device = on_device
        self._now = now
        self._fail = fail
        self._zero = reader.read() or fail()
        self._code_at_zero = reader.code_bytes()
        self._vram_zero = self._read_vram() or vram.VramReading(0, 0)
        self._began = self._vram_read_at = now()
        self._points = [(0.0, 0.0, PHASES[0])]
        self._peak = self._zero.resident
        self._serving_peak: int | None = None
        self._command_peak = 0
        self._vram_samples: list[vram.VramReading] = []
        self.ram: dict[str, PhaseMemory] = {}
        self.vram: dict[str, PhaseVram] = {}

    @property
    def needs_sampling(self) -> bool:
        return self._reader.needs_sampling or self._on_device

    @property
    def idle_mb(self) -> float:
        """A command needs no worker when it is deployed."""
        return 0 if self._command_peak else round_mb(self._zero.resident / MB)

    @property
    def ram_mb(self) -> float | None:
        return max((phase.peak_mb for phase in self.ram.values()), default=None)

    @property
    def serving_mb(self) -> float | None:
        return None if self._serving_peak is None else self._mb(self._serving_peak)

    @property
    def passing_mb(self) -> float:
        """What a call needs and frees again, if that is known to be in the worker itself."""
        if self._reader.needs_sampling or self._command_peak:
            return 0
        return max(0, (self.serving_mb or 0) - self.ram[PHASES[-1]].kept_mb)

    @property
    def vram_mb(self) -> float | None:
        """An integrated GPU has shared memory only."""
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

    def sample(self) -> Reading | None:
        reading = self._reader.read()
        if reading and len(self.ram) < len(PHASES):
            self._peak = max(self._peak, reading.peak)
            if self._serving_peak is not None:
                self._serving_peak = max(self._serving_peak, reading.peak)
            seconds = round(self._now() - self._began, 4)
            self._points.append((seconds, self._mb(reading.resident), PHASES[len(self.ram)]))
        if self._now() - self._vram_read_at > _VRAM_INTERVAL:
            self._sample_vram()
        return reading

    def read(self) -> Reading:
        return self.sample() or self._fail()

    def read_code_mb(self) -> float:
        """The machine code that has been mapped since the zero."""
        return round_mb(max(0, self._reader.code_bytes() - self._code_at_zero) / MB)

    def count_a_command(self, peak: int) -> None:
        """Sampling can miss a command's peak, so the kernel's own figure counts too. The command has just ended."""
        self._command_peak = peak
        self._peak = max(self.read().resident + peak, self._peak)

    def begin_serving(self) -> None:
        """The worker has just given back what loading freed."""
        self._serving_peak = self.read().resident + self._command_peak
        self._reader.forget_peaks()

    def end_phase(self) -> None:
        now = self.read()
        if len(self.ram) == len(PHASES):  # Its calls have begun again, in another way.
            return
        phase = PHASES[len(self.ram)]
        committed = None
        if now.committed is not None:
            committed = round_mb((now.committed - (self._zero.committed or 0)) / MB)
        self.ram[phase] = PhaseMemory(self._mb(self._peak), self._mb(now.resident), committed)
        self._peak = now.resident
        if last := self._sample_vram():
            self.vram[phase] = self._phase_vram(last)
        self._vram_samples = []

    def count_what_is_kept(self) -> None:
        """Memory that later calls have left behind belongs to the last phase."""
        kept = self.read().resident
        last = self.ram[PHASES[-1]]
        self.ram[PHASES[-1]] = PhaseMemory(max(last.peak_mb, self._mb(kept)), self._mb(kept), last.committed_mb)
        self._serving_peak = max(self._serving_peak or 0, kept)

    def set_aside(self, mb: float) -> None:
        """Raise the zero by so much, in all that has been read."""
        self._zero = self._zero._replace(resident=self._zero.resident + int(mb * MB))

        def lowered(figure: float) -> float:
            return round_mb(max(0, figure - mb)) if mb else figure

        self._points = [(seconds, lowered(held), phase) for seconds, held, phase in self._points]
        for phase, held in self.ram.items():
            self.ram[phase] = PhaseMemory(lowered(held.peak_mb), lowered(held.kept_mb), held.committed_mb)

    def _phase_vram(self, last: vram.VramReading) -> PhaseVram:
        zero = self._vram_zero
        shared = [sample.shared for sample in self._vram_samples if sample.shared is not None]
        return PhaseVram(
            peak_mb=round_mb((max(sample.dedicated for sample in self._vram_samples) - zero.dedicated) / MB),
            kept_mb=round_mb((last.dedicated - zero.dedicated) / MB),
            shared_mb=round_mb((max(shared) - (zero.shared or 0)) / MB) if shared else None,
        )

    def _read_vram(self) -> vram.VramReading | None:
        """Of the worker and its descendants together."""
        if not self._on_device:
            return None
        readings = list(filter(None, map(HOST.read_vram, [self._pid, *descendants_of(self._pid)])))
        if not readings:
            return None
        shared = [reading.shared for reading in readings if reading.shared is not None]
        return vram.VramReading(sum(reading.dedicated for reading in readings), sum(shared) if shared else None)

    def _sample_vram(self) -> vram.VramReading | None:
        reading = self._read_vram()
        self._vram_read_at = self._now()
        if reading:
            self._vram_samples.append(reading)
        return reading

    def _mb(self, resident: int) -> float:
        return round_mb((resident - self._zero.resident) / MB)
