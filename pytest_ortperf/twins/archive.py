"""Packing a twin, and unpacking one that may come from a stranger."""

import lzma

from google.protobuf.message import DecodeError

from ..baseline.file import MOST_TWIN_BYTES
from ..errors import OrtPerfError
from ..units import size
from ..workload import proto
from ..workload.model import Model

MOST_GRAPH_BYTES = 64 * 2**20
_ALWAYS_ALLOWED_GRAPH_BYTES = 8 * 2**20
_MOST_NODES = 1_000_000
# These fields can hold source paths, stack traces and vocabularies, and do no work.
_ANNOTATIONS = (
    "doc_string",
    "metadata_props",
    "denotation",
    "producer_name",
    "producer_version",
    "model_version",
    "training_info",
    "quantization_annotation",
    "configuration",
    "device_configurations",
)
# These operators hold compiled code, or name files that do.
_OPERATORS_WITH_CODE = ("EPContext", "Snpe", "PyOp")


class NoTwin(OrtPerfError):
    """A model has no usable twin. The message says why."""


def invalid(cause: str) -> OrtPerfError:
    """Make the error for a twin that no update can have written."""
    return OrtPerfError(
        f"the twin is not valid: {cause}. Restore it from git, or record it again with --ortperf-update."
    )


def pack(stripped: proto.ModelProto) -> bytes:
    require_small(stripped.ByteSize(), MOST_GRAPH_BYTES)
    packed = lzma.compress(stripped.SerializeToString(deterministic=True))
    require_small(len(packed), MOST_TWIN_BYTES)
    return packed


def unpack(twin: bytes, beside: Model) -> proto.ModelProto:
    """Return the twin's graph. `beside` is the model under test.

    Parsing can take many times a graph's size in memory, so the twin of a small model may only be small.
    """
    most_bytes = min(MOST_GRAPH_BYTES, max(_ALWAYS_ALLOWED_GRAPH_BYTES, 2 * beside.file_bytes))
    stripped = proto.ModelProto()
    try:
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=2 * MOST_GRAPH_BYTES)
        data = decompressor.decompress(twin, most_bytes + 1)
        if len(data) > most_bytes:
            raise NoTwin(f"its twin's graph is over the limit of {size(most_bytes)}")
        if not decompressor.eof:
            raise invalid("it is cut short")
        stripped.ParseFromString(data)
    except (lzma.LZMAError, DecodeError):
        raise invalid("it is not a compressed model") from None
    if len(stripped.graph.node) + len(stripped.graph.initializer) > _MOST_NODES:
        raise invalid(f"it has over {_MOST_NODES:,} nodes and tensors")
    return stripped


def strip_annotations(model: proto.ModelProto) -> None:
    """Remove all that only describes the model to people, wherever it stands."""
    model.DiscardUnknownFields()
    model.ClearField("domain")
    for message in proto.messages(model):
        for field in _ANNOTATIONS:  # Under protobuf 4.21, a loop over fields_by_name misses some.
            if field in message.DESCRIPTOR.fields_by_name:
                message.ClearField(field)
    for graph in proto.graphs(model):
        graph.name = "twin"


def require_no_compiled_code(model: proto.ModelProto) -> None:
    if any(node.op_type in _OPERATORS_WITH_CODE for node in proto.nodes(model)):
        raise NoTwin("it holds precompiled code")


def require_small(byte_count: int, most_bytes: int) -> None:
    if byte_count > most_bytes:
        raise NoTwin(f"even without its weights it is {size(byte_count)}, over the limit of {size(most_bytes)}")
