"""A workload: the user's inputs, completed with guesses that each carry their reason.

A feed is one set of inputs: a value for each input of the model, by its name.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
from .axes import ShapeChooser, ShapedInput
from .facts import Facts, size_at, smallest_table
from .fills import Blank
from .rules import Clues
from .signature import Port, Signature, shapes_fit

_TENSORS_IN_A_SEQUENCE = 3
_KEYS_IN_A_MAP = 8
# An input is in memory this many times: it is generated as float32 or int64, converted, and copied to two workers.
_COPIES = 4
_TIME_AXES = ("sequence", "samples", "frames", "encoder")


@dataclass(frozen=True)
class Workload:
    feeds: list[dict[str, Any]]
    infos: dict[str, InputInfo]  # These describe each input to the user.
    shaped: dict[str, ShapedInput]  # These are the inputs of the first feed.
    generated: frozenset[str]  # These inputs were guessed.
    dims: dict[str, int]  # These named dimensions have one size in all inputs and feeds.
    sizes: Mapping[str, int]  # These are the sizes of axes by their meaning, such as "batch".
    # For each later token of a generation, this has the inputs that differ from the prompt's.
    steps: list[dict[str, Any]] = field(default_factory=list)
    recurrence: Recurrence = field(default_factory=Recurrence)


def given_feeds(settings: Settings, folders: tuple[Path, ...]) -> list[Mapping[str, Any]]:
    """Return the values of `inputs=`, with files read. Without that setting there is one feed, which is empty."""
    feeds: list[Mapping[str, Any]] = []
    for given in settings.inputs or ():
        if isinstance(given, str):
            feeds.append(convert.read_npz(locate(given, folders, "inputs file")))
        else:
            feeds.append(given)
    return feeds or [{}]


def build_workload(
    signature: Signature, facts: Facts, settings: Settings, folders: tuple[Path, ...], free_bytes: int
) -> Workload:
    _require_known("shapes", "input", settings.shapes, [port.name for port in signature.inputs])
    _require_known("dims", "dimension", settings.dims, signature.dim_names)
    given = given_feeds(settings, folders)
    count = _feed_count(settings, given)
    if facts.max_positions and settings.generate:  # A guessed prompt must leave room for the tokens.
        facts = replace(facts, max_positions=max(1, facts.max_positions - settings.generate))

    singles = []
    for index in range(count):
        dims = {}
        for name, sizes in settings.dims.items():
            dims[name] = sizes if isinstance(sizes, int) else sizes[index % len(sizes)]
        values = given[index % len(given)]
        singles.append(_workload_of_one_feed(signature, facts, settings, dims, values, free_bytes // count))
    return _joined(singles)


def _feed_count(settings: Settings, given: Sequence[Mapping[str, Any]]) -> int:
    """Lists in `dims` and `inputs` are used side by side. A list of one item serves every feed."""
    lengths = {f"dims[{name!r}]": len(sizes) for name, sizes in settings.dims.items() if isinstance(sizes, tuple)}
    lengths["inputs"] = len(given)
    lengths = {name: length for name, length in lengths.items() if length > 1}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise OrtPerfError(f"lists are used side by side, so they must be equally long, and {counts}.")
    return max(lengths.values(), default=1)


def _joined(singles: Sequence[Workload]) -> Workload:
    """Make one workload of several that have one feed each."""
    first = singles[0]
    if len(singles) == 1:
        return first
    infos = {}
    for name, info in first.infos.items():
        largest = max(single.infos[name].shape for single in singles if name in single.infos)
        infos[name] = InputInfo(largest, info.dtype, f"{info.why}; largest of {len(singles)} sets used in turn")
    dims = _dims_of_one_size(item for single in singles for item in single.shaped.values())
    return replace(first, feeds=[single.feeds[0] for single in singles], infos=infos, dims=dims)


def _workload_of_one_feed(
    signature: Signature,
    facts: Facts,
    settings: Settings,
    dims: dict[str, int],
    given: Mapping[str, Any],
    free_bytes: int,
) -> Workload:
    """Convert the values that were given, and guess the rest."""
    ports = {port.name: port for port in (*signature.inputs, *signature.defaulted)}
    unknown = [name for name in given if name not in ports]
    _require_known("inputs", "input", unknown, [port.name for port in signature.inputs])
    feed = {name: convert.convert(ports[name], value) for name, value in given.items()}
    reasons = dict.fromkeys(feed, "given")

    shapes = _given_shapes(settings, feed, ports)
    shaped = {}
    for port in signature.inputs:
        shaped[port.name] = ShapedInput(Clues(port, facts.use_of(port.name), signature), shapes.get(port.name))
    chooser = ShapeChooser(list(shaped.values()), facts, dims, settings.past)
    for item in shaped.values():
        chooser.choose(item)
    missing = {name: item for name, item in shaped.items() if name not in feed}
    _require_room(list(missing.values()), free_bytes)

    for name, item in missing.items():
        blank = Blank(
            name=name,
            element=item.port.element,
            shape=item.shape,
            seed=settings.seed,
            rows=_rows_indexed(item, shaped),
            sizes=chooser.size_by_meaning,
            described_length=_length_described_by(item.port, shaped, default=chooser.size_by_meaning["sequence"]),
        )
        feed[name], description = _generate(item, blank)
        reasons[name] = f"{item.rule.kind}: {description}"
        if item.reasons:
            reasons[name] += f"; {', '.join(dict.fromkeys(item.reasons))}"

    infos = {}
    for name, port in ports.items():
        if name in feed:
            infos[name] = InputInfo(list(convert.shape_of(feed[name])), convert.type_label(port), reasons[name])
    return Workload(
        feeds=[{name: value for name, value in feed.items() if value is not None}],
        infos=infos,
        shaped=shaped,
        generated=frozenset(missing),
        dims=_dims_of_one_size(shaped.values()),
        sizes=chooser.size_by_meaning,
    )


def _given_shapes(settings: Settings, feed: Mapping[str, Any], ports: Mapping[str, Port]) -> dict[str, tuple[int, ...]]:
    """Return the shapes that the user gave, either in `shapes` or by giving values."""
    shapes = dict(settings.shapes)
    for name, value in feed.items():
        if ports[name].container != "tensor" or value is None:
            continue
        shape = convert.shape_of(value)
        if name in shapes and shapes[name] != shape:
            raise OrtPerfError(f"{name!r} has the shape {shape} in inputs but {shapes[name]} in shapes. Drop one.")
        shapes[name] = shape
    for name, shape in shapes.items():
        _require_fit(ports[name], shape)
    return shapes


def _generate(item: ShapedInput, blank: Blank) -> tuple[Any, str]:
    """Return a value for the input, and a few words that describe it."""
    port = item.port
    if port.element in ("undefined", "complex64", "complex128"):
        raise OrtPerfError(f"input {port.name!r} has a type that the runtime does not take from Python.")
    if port.container == "map":
        keys = [str(key) if port.key == "string" else key for key in range(_KEYS_IN_A_MAP)]
        value = {"string": "word", "int64": 1}.get(port.element, 1.0)
        return dict.fromkeys(keys, value), f"a map of {_KEYS_IN_A_MAP} keys"
    values, description = item.rule.fill(blank)
    if port.is_int and blank.rows and values.size and values.max() >= blank.rows:
        values = values % blank.rows
        description += f", wrapped into the table's {blank.rows} rows"
    tensor = convert.cast(values, port.element)
    if port.container == "seq":
        return [tensor] * _TENSORS_IN_A_SEQUENCE, f"{_TENSORS_IN_A_SEQUENCE} tensors, {description}"
    return tensor, description


def _rows_indexed(item: ShapedInput, shaped: Mapping[str, ShapedInput]) -> int | None:
    """Return the bound on an input's indices. It may index stored tables, and other inputs."""
    of_inputs = [size_at(shaped[name].shape, axis) for name, axis in item.use.indexed_axes]
    return smallest_table([item.use.rows, *of_inputs])


def _length_described_by(port: Port, shaped: Mapping[str, ShapedInput], default: int) -> int:
    """`audio_lengths` describes `audio`. Without such a namesake, it describes the first input that runs along time."""
    stem = re.sub(r"_?(lengths?|lens?)$", "", port.words)
    others = [item for item in shaped.values() if item.port != port and len(item.axes) > 1]
    namesake_first = sorted(others, key=lambda item: item.port.words != stem)
    for item in namesake_first:
        for axis in item.axes:
            if axis.meaning in _TIME_AXES:
                return axis.size
    return default


def _dims_of_one_size(inputs: Iterable[ShapedInput]) -> dict[str, int]:
    sizes_by_name: dict[str, set[int]] = defaultdict(set)
    for item in inputs:
        for axis in item.axes:
            if axis.name:
                sizes_by_name[axis.name].add(axis.size)
    return {name: sizes.pop() for name, sizes in sizes_by_name.items() if len(sizes) == 1}


def _require_known(setting: str, kind: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise OrtPerfError(f"{setting}: {unknown_name(kind, name, known)}")


def _require_fit(port: Port, shape: tuple[int, ...]) -> None:
    # The runtime takes any shape for an input that is declared with no axes.
    if port.dims and not shapes_fit(shape, port.dims):
        declared = ", ".join("?" if dim is None else str(dim) for dim in port.dims)
        raise OrtPerfError(f"input {port.name!r} is declared as ({declared}), which the shape {shape} does not fit.")


def _require_room(missing: Sequence[ShapedInput], free_bytes: int) -> None:
    def final_bytes(item: ShapedInput) -> int:
        return proto.byte_count(item.port.element, item.shape)

    # An input of a narrow type takes as much as float32 while it is generated.
    needed = sum(max(final_bytes(item), proto.byte_count("float", item.shape)) for item in missing)
    if needed * _COPIES > free_bytes:
        largest = max(missing, key=final_bytes)
        raise OrtPerfError(
            f"input {largest.port.name!r} of shape {largest.shape} takes {units.size(final_bytes(largest))}, too large "
            f"for the {units.size(free_bytes)} of memory free here. Choose smaller shapes or dims."
        )
