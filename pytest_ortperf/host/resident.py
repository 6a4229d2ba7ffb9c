"""What is read of the RAM of a worker and its descendants, from outside them. Each system has its reader."""

from typing import NamedTuple, Protocol


class Reading(NamedTuple):
    """In bytes."""

    resident: int
    peak: int  # since the reading before, as far as the system tells
    committed: int | None = None


class RamReader(Protocol):
    @property
    def needs_sampling(self) -> bool:
        """Whether a peak can be missed unless it is read often."""

    def read(self) -> Reading | None:
        """None if the process has ended."""

    def forget_peaks(self) -> None:
        """Until now a child has counted with its highest size, since it is luck whether children's peaks coincide."""

    def code_bytes(self) -> int:
        """How much of its size is the machine code of programs and libraries, or 0 if that cannot be told."""
