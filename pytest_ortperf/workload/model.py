"""A model as files on disk, checked and described without the runtime."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from google.protobuf.message import DecodeError, EncodeError

from ..errors import OrtPerfError
from ..files import locate, sha256_of
from . import proto
from .facts import Facts, declare_tables, gather_facts
from .signature import Signature, read_signature
from .skeleton import read_skeleton

_LEAST_SKELETON_BYTES = 2**23  # A smaller file is read whole about as quickly.
PROTOBUF_LIMIT = 2**31


@dataclass(frozen=True)
class Model:
    path: Path
    external: tuple[Path, ...] = ()  # These files hold its external data.
    signature: Signature | None = None  # It is None for an .ort file, which only the runtime can read.
    facts: Facts = Facts()
    weight_bytes: int | None = None
    node_count: int = 0
    side_files: tuple[Path, ...] = ()  # These hold the compiled code that its EPContext nodes name.

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.external)

    @property
    def file_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the file. With external data, it is that of the files' own digests, in order."""
        digests = [sha256_of(file) for file in self.files]
        if len(digests) == 1:
            return digests[0]
        return hashlib.sha256("".join(digests).encode()).hexdigest()


def open_model(source: Any, folders: tuple[Path, ...], scratch: Path) -> Model:
    """Open a path, bytes or a ModelProto. A model that has no file is written to `scratch`."""
    if isinstance(source, str | os.PathLike):
        path = locate(source, folders, "model")
        return inspect(path, str(path))
    if hasattr(source, "SerializeToString") and hasattr(source, "graph"):
        try:
            source = source.SerializeToString()
        except (ValueError, EncodeError):
            raise OrtPerfError("the model is over 2 GB. Save it with external data and pass its path.") from None
    if not isinstance(source, bytes | bytearray | memoryview):
        raise OrtPerfError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}.")
    scratch.write_bytes(source)
    path = scratch.rename(scratch.with_suffix(".ort" if is_ort(scratch) else ".onnx"))
    return inspect(path, "the model passed in memory")


def inspect(path: Path, label: str) -> Model:
    """Check a model's files and describe it. `label` names the model in errors."""
    if not path.stat().st_size:
        raise OrtPerfError(f"{label} is empty. Export or download it again.")
    refuse_lfs_pointer(path, label)
    if is_ort(path):
        return Model(path)
    model = parse_skeleton(path, label)
    try:
        declare_tables(model)
        return describe(model, path, _external_files(model, path, label))
    except TypeError:
        raise OrtPerfError(f"{label} is damaged: it has a name that is not text. Export it again.") from None


def describe(model: proto.ModelProto, path: Path, external: tuple[Path, ...]) -> Model:
    """Raises TypeError for a name that is not UTF-8, since protobuf gives bytes for that."""
    return Model(
        path=path,
        external=external,
        signature=read_signature(model.graph),
        facts=gather_facts(model),
        weight_bytes=sum(proto.tensor_bytes(tensor) for _, tensor in proto.tensors(model)),
        node_count=sum(1 for _ in proto.nodes(model)),
        side_files=_side_files(model, path.parent),
    )


def _side_files(model: proto.ModelProto, folder: Path) -> tuple[Path, ...]:
    """Return the files of compiled code that the model names and does not embed, as far as they exist."""
    files = set()
    for node in proto.nodes(model):
        if node.op_type != "EPContext":
            continue
        attributes = proto.attributes_of(node)
        is_embedded = "embed_mode" not in attributes or attributes["embed_mode"].i
        if not is_embedded and "ep_cache_context" in attributes:
            files.add(folder / attributes["ep_cache_context"].s.decode(errors="replace"))
    return tuple(sorted(file for file in files if os.path.isfile(file)))


def parse(path: Path, label: str = "the model") -> proto.ModelProto:
    """Read the graph with its inline weights. External data stays on disk."""
    if path.stat().st_size >= PROTOBUF_LIMIT:
        raise OrtPerfError(f"{label} is over 2 GB, which no ONNX file is. Name the .onnx file, not its data.")
    data = path.read_bytes()
    model = proto.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    if not model.HasField("graph"):
        starts_like_a_model = data.startswith(b"\x08")  # This is the tag of its first field, ir_version.
        cause = "is cut short or damaged" if starts_like_a_model else "is not an ONNX model"
        raise OrtPerfError(f"{label} {cause} ({len(data):,} bytes). Export or download it again.")
    return model


def parse_skeleton(path: Path, label: str = "the model") -> proto.ModelProto:
    """Read the graph. The large weights of a large file stay on disk, as external data that names that file."""
    if not _LEAST_SKELETON_BYTES <= path.stat().st_size < PROTOBUF_LIMIT:
        return parse(path, label)
    model = proto.ModelProto()
    with contextlib.suppress(ValueError, IndexError, DecodeError):
        model.ParseFromString(read_skeleton(path))
        if model.HasField("graph"):
            return model
    return parse(path, label)  # The file is damaged, and this raises the error that says how.


def external_locations(model: proto.ModelProto, label: str) -> dict[str, int]:
    """Return how many bytes each external file must have, by its location relative to the model."""
    needed: dict[str, int] = {}
    for _, tensor in proto.tensors(model):
        info = proto.external_info(tensor)
        if info is None:
            continue
        location = info["location"]
        offset = info.get("offset", "0")
        if not _stays_in_the_folder(location) or not offset.isdecimal():
            raise OrtPerfError(f"{label} names external data outside its folder, or at no valid place: {location!r}.")
        needed[location] = max(needed.get(location, 0), int(offset) + proto.tensor_bytes(tensor))
    return dict(sorted(needed.items()))


def _stays_in_the_folder(location: str) -> bool:
    path = PureWindowsPath(location)  # This class knows both kinds of separator.
    return bool(location) and not path.anchor and ".." not in path.parts


def _external_files(model: proto.ModelProto, path: Path, label: str) -> tuple[Path, ...]:
    files = []
    for location, needed in external_locations(model, label).items():
        file = path.parent / location
        if file == path:  # These are the inline weights that parse_skeleton left on disk.
            continue
        if not file.is_file():
            raise OrtPerfError(
                f"{label} needs the external data file {location!r}, which is missing. "
                "Keep it beside the model, and pass the model by its path."
            )
        refuse_lfs_pointer(file, str(file))
        if file.stat().st_size < needed:
            raise OrtPerfError(f"the external data file {file} is cut short: it should have {needed:,} bytes.")
        files.append(file)
    return tuple(files)


def refuse_lfs_pointer(path: Path, label: str) -> None:
    if _first_bytes(path).startswith(b"version https://git-lfs"):
        raise OrtPerfError(f"{label} is a Git LFS pointer, not the file itself. Run: git lfs pull")


def is_ort(path: Path) -> bool:
    """Whether the file is in the runtime's own format, whatever its name."""
    return _first_bytes(path)[4:8] == b"ORTM"


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(64)
