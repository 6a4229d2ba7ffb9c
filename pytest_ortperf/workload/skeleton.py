"""Reading a large model's graph without copying its weights.

The weights are turned into external data that names the model's own file, so they can still be read where needed.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path

from . import proto

_LEAST_SKIPPED_BYTES = 2**12
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}  # by protobuf's wire type


def read_skeleton(path: Path) -> bytes:
    """A serialised ModelProto. Raises ValueError or IndexError if the file is damaged."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        route = (
            proto.ModelProto.GRAPH_FIELD_NUMBER,
            proto.GraphProto.INITIALIZER_FIELD_NUMBER,
            proto.TensorProto.RAW_DATA_FIELD_NUMBER,
        )
        return _without(data, 0, len(data), route, path.name)


def field_start(number: int, length: int) -> bytes:
    """What comes before that many bytes of a protobuf field."""
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def _without(data: mmap.mmap, start: int, end: int, route: tuple[int, ...], file_name: str) -> bytes:
    """The message between `start` and `end`, with a reference in place of each large field at the end of `route`."""
    pieces = []
    for number, field_begins, content_begins, field_ends in _fields(data, start, end):
        if number != route[0] or field_ends - content_begins < _LEAST_SKIPPED_BYTES:
            pieces.append(data[field_begins:field_ends])
        elif len(route) > 1:
            inner = _without(data, content_begins, field_ends, route[1:], file_name)
            pieces += [field_start(number, len(inner)), inner]
        else:
            reference = proto.TensorProto(data_location=proto.TensorProto.EXTERNAL)
            reference.external_data.add(key="location", value=file_name)
            reference.external_data.add(key="offset", value=str(content_begins))
            pieces.append(reference.SerializeToString())
    return b"".join(pieces)


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it begins, where its content begins and where it ends."""
    while at < end:
        begins = at
        tag, content = _read_varint(data, at)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            length, content = _read_varint(data, content)
            at = content + length
        elif wire_type in _FIXED_BYTES:
            at = content + _FIXED_BYTES[wire_type]
        else:
            _, at = _read_varint(data, content)
        if at > end or tag < 8:
            raise ValueError("a field runs past its message")
        yield tag >> 3, begins, content, at


def _read_varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return value, at + place + 1
    raise ValueError("a number is too long")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
