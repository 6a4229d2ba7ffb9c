"""What is read of the RAM of a worker and its descendants, from outside them. Each system has its reader."""

from typing import NamedTuple


class Reading(NamedTuple):
    """In bytes."""

    resident: int
    peak: int  # since the reading before, as far as the system tells
    committed: int | None = None


class RamReader:
    needs_sampling = False  # A peak can be missed unless it is read often.

    def read(self) -> Reading | None:
        """None if the process has ended."""
        raise NotImplementedError

    def forget_peaks(self) -> None:
        """Until now a child has counted with its highest size, since it is luck whether children's peaks coincide."""

    def code_bytes(self) -> int:
        """How much of its size is the machine code of programs and libraries, or 0 if that cannot be told."""
        return 0
