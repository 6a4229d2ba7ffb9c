"""Reading a large model's graph without copying its weights.

The weights are turned into external data that names the model's own file, so they can still be read where needed.
"""

import mmap
from pathlib import Path

from . import proto

_LEAST_SKIPPED_BYTES = 2**12
# A protobuf field starts with a tag: its number, and in the lowest three bits its wire type.
_LENGTH_DELIMITED = 2
_BYTES_OF_FIXED_WIRE_TYPES = {1: 8, 5: 4}
# These fields lead from a model to the bytes of its weights.
_PATH_TO_WEIGHTS = (
    proto.ModelProto.GRAPH_FIELD_NUMBER,
    proto.GraphProto.INITIALIZER_FIELD_NUMBER,
    proto.TensorProto.RAW_DATA_FIELD_NUMBER,
)


def read_skeleton(path: Path) -> bytes:
    """Return a serialised ModelProto. Raises ValueError or IndexError if the file is damaged."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _without_weights(data, 0, len(data), _PATH_TO_WEIGHTS, path.name)


def field_start(number: int, length: int) -> bytes:
    """Return the tag and the length that come before `length` bytes of the protobuf field with that number."""
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def _without_weights(data: mmap.mmap, start: int, end: int, path: tuple[int, ...], file_name: str) -> bytes:
    """Copy the message between `start` and `end`, with a reference in place of each large field that `path` ends at."""
    pieces = []
    while start < end:
        number, content_start, field_end = _field_at(data, start)
        if field_end > end or number == 0:
            raise ValueError("a field runs past its message")
        if number != path[0] or field_end - content_start < _LEAST_SKIPPED_BYTES:
            pieces.append(data[start:field_end])
        elif len(path) > 1:
            inner = _without_weights(data, content_start, field_end, path[1:], file_name)
            pieces += [field_start(number, len(inner)), inner]
        else:
            reference = proto.TensorProto()
            proto.set_external(reference, location=file_name, offset=content_start)
            pieces.append(reference.SerializeToString())
        start = field_end
    return b"".join(pieces)


def _field_at(data: mmap.mmap, start: int) -> tuple[int, int, int]:
    """Return the field's number, and where its content starts and ends."""
    tag, content_start = _read_varint(data, start)
    number, wire_type = divmod(tag, 8)
    if wire_type in _BYTES_OF_FIXED_WIRE_TYPES:
        return number, content_start, content_start + _BYTES_OF_FIXED_WIRE_TYPES[wire_type]
    value, value_end = _read_varint(data, content_start)
    if wire_type == _LENGTH_DELIMITED:
        return number, value_end, value_end + value
    return number, content_start, value_end


def _read_varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """Return the number and where it ends. Each byte has seven of its bits, and a high bit that says more follow."""
    value = 0
    for place in range(10):
        byte = data[start + place]
        value |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return value, start + place + 1
    raise ValueError("a number is too long")


def _varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
