"""One list of what all the processes of a side have used.

A record is a line of fields. Each field ends in a NUL, which no path holds. node.cjs writes the same format.
"""

from __future__ import annotations

import os

from .tree import MODEL_SUFFIXES

_END = b"\0\n"
# A program may add a record of these kinds in every call, so they end at that many records, except for models.
_ENDLESS_KINDS = ("read", "written", "ran", "connect")
_MOST_RECORDS = 50_000


class Journal:
    """The worker itself, which is the `reader`, keeps its records in memory. Its descendants append to a file."""

    def __init__(self, folder: str, reader: int) -> None:
        self.path = os.path.join(folder, "journal")
        self._reader = reader
        self._records: dict[tuple[str, ...], None] = {}
        self._read_bytes = 0

    @property
    def in_a_child(self) -> bool:
        return os.getpid() != self._reader

    def note(self, *fields: str) -> None:
        is_endless = fields[0] in _ENDLESS_KINDS and not fields[-1].endswith(MODEL_SUFFIXES)
        if fields in self._records or (is_endless and len(self._records) > _MOST_RECORDS):
            return
        self._records[fields] = None
        if not self.in_a_child:
            return
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0))
        except OSError:  # The child has changed to another user, or the measurement is over.
            return
        try:
            os.write(descriptor, b"\0".join(map(os.fsencode, fields)) + _END)
        finally:
            os.close(descriptor)

    def forget_sessions(self, but_of: list[int]) -> None:
        """The next test has its own, apart from those of processes that live on, such as a server."""
        self.read()
        self._records = {record: None for record in self._records if record[0] != "session" or int(record[2]) in but_of}

    def read(self) -> list[tuple[str, ...]]:
        """Every record so far, each once."""
        if os.path.exists(self.path):
            with open(self.path, "rb") as stream:
                stream.seek(self._read_bytes)
                record = b""
                for line in stream:
                    record += line
                    if record.endswith(_END):
                        self._records[tuple(os.fsdecode(record.removesuffix(_END)).split("\0"))] = None
                        self._read_bytes += len(record)
                        record = b""
        return list(self._records)
