"""Packing a twin, and unpacking one that may come from a stranger."""

import lzma

from google.protobuf.message import DecodeError

from ..baseline.file import MOST_TWIN_BYTES
from ..errors import OrtPerfError
from ..units import size
from ..workload import proto
from ..workload.model import Model

MOST_GRAPH_BYTES = 64 * 2**20
_MOST_NODES = 1_000_000
_LEAST_GRAPH_LIMIT = 8 * 2**20
# These can hold source paths, stack traces and vocabularies, and do no work.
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
_ANNOTATED = ("Function", "Graph", "Node", "Attribute", "Tensor", "ValueInfo", "Type")


class NoTwin(OrtPerfError):
    """The reason why a model has no usable twin."""


def invalid(cause: str) -> OrtPerfError:
    return OrtPerfError(
        f"the twin is not valid: {cause}. Restore it from git, or record it again with --ortperf-update."
    )


def pack(skeleton: proto.ModelProto) -> bytes:
    require_small(skeleton.ByteSize(), MOST_GRAPH_BYTES)
    packed = lzma.compress(skeleton.SerializeToString(deterministic=True))
    require_small(len(packed), MOST_TWIN_BYTES)
    return packed


def unpack(twin: bytes, beside: Model) -> proto.ModelProto:
    """Parsing can take many times a graph's size in memory, so the twin of a small model may be only small."""
    most = min(MOST_GRAPH_BYTES, max(_LEAST_GRAPH_LIMIT, 2 * beside.file_bytes))
    skeleton = proto.ModelProto()
    try:
        unpacker = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=2 * MOST_GRAPH_BYTES)
        data = unpacker.decompress(twin, most + 1)
        if len(data) > most:
            raise NoTwin(f"its twin's graph is over the limit of {size(most)}")
        if not unpacker.eof:
            raise invalid("it is cut short")
        skeleton.ParseFromString(data)
    except (lzma.LZMAError, DecodeError):
        raise invalid("it is not a compressed model") from None
    if len(skeleton.graph.node) + len(skeleton.graph.initializer) > _MOST_NODES:
        raise invalid(f"it has over {_MOST_NODES:,} nodes and tensors")
    return skeleton


def strip_annotations(model: proto.ModelProto) -> None:
    model.DiscardUnknownFields()
    model.ClearField("domain")
    for field in _annotations_of(model):
        model.ClearField(field)
    for kind in (*(f"{name}Proto" for name in _ANNOTATED), "Dimension"):
        parts = list(proto.messages(model, kind))
        for field in _annotations_of(parts[0]) if parts else ():
            for part in parts:
                part.ClearField(field)
    for graph in proto.graphs(model):
        graph.name = "twin"


def _annotations_of(message: proto.ModelProto) -> list[str]:
    return [field for field in _ANNOTATIONS if field in message.DESCRIPTOR.fields_by_name]


def require_plain(model: proto.ModelProto) -> None:
    """Refuse nodes that hold compiled code or name files."""
    if any(node.op_type in ("EPContext", "Snpe", "PyOp") for node in proto.nodes(model)):
        raise NoTwin("it holds precompiled code")


def require_small(count: int, most: int) -> None:
    if count > most:
        raise NoTwin(f"even without its weights it is {size(count)}, over the limit of {size(most)}")
