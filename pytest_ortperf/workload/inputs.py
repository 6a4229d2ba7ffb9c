"""A workload: the user's inputs, completed with guesses that each carry their reason."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import units
from ..errors import OrtPerfError, unknown_name
from ..files import locate
from ..results import InputInfo
from ..settings import Settings
from ..worker.messages import Recurrence
from . import convert, proto
from .axes import Shaped, Sizer
from .facts import Facts
from .fills import Slot
from .rules import Clues, rule_for
from .signature import Port, Signature

_SEQUENCE_ITEMS = 3
# Inputs are generated in float32 or int64, converted, and then copied to the workers.
_COPIES = 4
_TIME_AXES = ("sequence", "samples", "frames", "encoder")


@dataclass(frozen=True)
class Workload:
    feeds: list[dict[str, Any]]
    infos: dict[str, InputInfo]
    shaped: dict[str, Shaped]  # of the first feed
    generated: frozenset[str]
    dims: dict[str, int]  # named dimensions that have one size in all inputs and feeds
    sizes: Mapping[str, int]  # by the meaning of an axis
    steps: list[dict[str, Any]] = field(
        default_factory=list
    )  # of a generation: what each later one changes in the feed
    recurrence: Recurrence = field(default_factory=Recurrence)


def given_feeds(settings: Settings, folders: tuple[Path, ...]) -> list[Mapping[str, Any]]:
    return [
        convert.read_npz(locate(item, folders, "inputs file")) if isinstance(item, str) else item
        for item in settings.inputs or ({},)
    ]


def build_workload(
    signature: Signature, facts: Facts, settings: Settings, folders: tuple[Path, ...], free_bytes: int
) -> Workload:
    _require_known("shapes", "input", settings.shapes, [port.name for port in signature.inputs])
    _require_known("dims", "dimension", settings.dims, signature.dim_names)
    given = given_feeds(settings, folders)
    lists = {f"dims[{name!r}]": sizes for name, sizes in settings.dims.items() if isinstance(sizes, tuple)}
    lengths = {name: len(items) for name, items in (lists | {"inputs": given}).items() if len(items) > 1}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {count}" for name, count in lengths.items())
        raise OrtPerfError(f"lists are used side by side, so they must be equally long, and {counts}.")
    count = max(lengths.values(), default=1)
    if facts.max_positions and settings.generate:  # a guessed prompt leaves room for the tokens
        facts = replace(facts, max_positions=max(1, facts.max_positions - settings.generate))
    parts = []
    for at in range(count):
        dims = {name: size if isinstance(size, int) else size[at % len(size)] for name, size in settings.dims.items()}
        parts.append(_complete(signature, facts, settings, dims, given[at % len(given)], free_bytes // count))
    first = parts[0]
    infos = dict(first.infos)
    for name, info in first.infos.items():
        if len(parts) > 1:
            shape = max(part.infos[name].shape for part in parts if name in part.infos)
            infos[name] = InputInfo(shape, info.dtype, f"{info.why}; largest of {len(parts)} sets used in turn")
    dims = {name: size for name, size in first.dims.items() if all(part.dims.get(name) == size for part in parts)}
    return Workload([part.feeds[0] for part in parts], infos, first.shaped, first.generated, dims, first.sizes)


def _complete(
    signature: Signature,
    facts: Facts,
    settings: Settings,
    dims: dict[str, int],
    given: Mapping[str, Any],
    free_bytes: int,
) -> Workload:
    ports = {port.name: port for port in (*signature.inputs, *signature.defaulted)}
    _require_known("inputs", "input", [name for name in given if name not in ports], [p.name for p in signature.inputs])
    feed = {name: convert.convert(ports[name], value) for name, value in given.items()}
    shapes = dict(settings.shapes)
    for name, value in feed.items():
        if ports[name].container == "tensor" and value is not None:
            shape = convert.shape_of(value)
            if shapes.setdefault(name, shape) != shape:
                raise OrtPerfError(f"{name!r} has the shape {shape} in inputs but {shapes[name]} in shapes. Drop one.")
    for name, shape in shapes.items():
        _require_fit(ports[name], shape)

    rules = {port: rule_for(Clues(port, facts.of(port.name), signature)) for port in signature.inputs}
    sizer = Sizer(rules, facts, shapes, dims, settings.past)
    shaped = {port.name: sizer.shape(port) for port in signature.inputs}
    missing = [item for name, item in shaped.items() if name not in feed]
    _require_room(missing, free_bytes)

    whys = dict.fromkeys(feed, "given")
    for item in missing:
        port = item.port
        length = _length_described_by(port, shaped, sizer.sizes["sequence"])
        use = facts.of(port.name)
        tables = [use.rows, *(size for name, axis in use.axes for size in shaped[name].shape[axis:][:1])]
        rows = min(filter(None, tables), default=None)
        slot = Slot(port.name, port.element, item.shape, settings.seed, rows, sizer.sizes, length)
        feed[port.name], how = _generate(item, slot)
        whys[port.name] = "; ".join(filter(None, [f"{item.rule.kind}: {how}", ", ".join(item.reasons)]))
    infos = {
        name: InputInfo(list(convert.shape_of(feed[name])), convert.type_label(port), whys[name])
        for name, port in ports.items()
        if name in feed
    }
    generated = frozenset(item.port.name for item in missing)
    feed = {name: value for name, value in feed.items() if value is not None}
    return Workload([feed], infos, shaped, generated, _agreed_dims(shaped), sizer.sizes)


def _generate(item: Shaped, slot: Slot) -> tuple[Any, str]:
    port = item.port
    if port.element in ("undefined", "complex64", "complex128"):
        raise OrtPerfError(f"input {port.name!r} has a type that the runtime does not take from Python.")
    if port.container == "map":
        keys = [str(key) if port.key == "string" else key for key in range(8)]
        return dict.fromkeys(keys, {"string": "word", "int64": 1}.get(port.element, 1.0)), "a map of 8 keys"
    values, how = item.rule.fill(slot)
    if port.is_int and slot.rows and values.size and values.max() >= slot.rows:
        values, how = values % slot.rows, f"{how}, wrapped into the table's {slot.rows} rows"
    tensor = convert.cast(values, port.element)
    if port.container == "seq":
        return [tensor] * _SEQUENCE_ITEMS, f"{_SEQUENCE_ITEMS} tensors, {how}"
    return tensor, how


def _length_described_by(port: Port, shaped: Mapping[str, Shaped], default: int) -> int:
    """`audio_lengths` describes `audio`, or else the first input that runs along time."""
    stem = re.sub(r"_?(lengths?|lens?)$", "", port.words)
    others = [item for item in shaped.values() if item.port != port and len(item.shape) > 1]
    for item in sorted(others, key=lambda item: item.port.words != stem):
        for meaning, size in zip(item.meanings, item.shape):
            if meaning in _TIME_AXES:
                return size
    return default


def _agreed_dims(shaped: Mapping[str, Shaped]) -> dict[str, int]:
    seen: dict[str, set[int]] = {}
    for item in shaped.values():
        for dim, size in zip(item.port.dims or (), item.shape):
            if isinstance(dim, str):
                seen.setdefault(dim, set()).add(size)
    return {name: min(sizes) for name, sizes in seen.items() if len(sizes) == 1}


def _require_known(setting: str, kind: str, given: Any, known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise OrtPerfError(f"{setting}: {unknown_name(kind, name, known)}")


def _require_fit(port: Port, shape: tuple[int, ...]) -> None:
    # The runtime takes any shape for an input that is declared with no axes.
    dims = port.dims
    if dims and (len(dims) != len(shape) or any(isinstance(d, int) and d != size for d, size in zip(dims, shape))):
        declared = ", ".join("?" if dim is None else str(dim) for dim in dims)
        raise OrtPerfError(f"input {port.name!r} is declared as ({declared}), which the shape {shape} does not fit.")


def _require_room(missing: list[Shaped], free_bytes: int) -> None:
    needs = [(proto.byte_count(item.port.element, item.shape), item) for item in missing]
    working = sum(max(need, proto.byte_count("float", item.shape)) for need, item in needs)
    if working * _COPIES > free_bytes:
        need, item = max(needs, key=lambda pair: pair[0])
        raise OrtPerfError(
            f"input {item.port.name!r} of shape {item.shape} takes {units.size(need)}, too large for the "
            f"{units.size(free_bytes)} of memory free here. Choose smaller shapes or dims."
        )
