"""Choosing sizes for the axes that a model leaves free.

Each axis gets a meaning, such as "batch" or "sequence". Axes with the same meaning get the same size in every input.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import OrtPerfError
from .facts import Facts
from .rules import Rule
from .signature import Dim, Port, snake_case

# These are the default sizes by meaning. A size that is known for one of these axes applies to all inputs.
_SHARED_SIZES = {
    "batch": 1,
    "sequence": 128,  # the new tokens
    "encoder": 128,  # the length of an encoder's output
    "past": 0,  # the tokens in the cache
    "total": 0,  # the past and the new tokens together
    "height": 224,
    "width": 224,
    "samples": 16000,
    "frames": 3000,
    "mels": 80,
    "points": 2,
    "latent": 64,
}
# For these meanings, one input's size says nothing about another's.
_UNSHARED_SIZES = {
    "channels": 3,
    "latent_channels": 4,
    "prompt": 256,
    "depth": 16,
    "heads": 8,
    "features": 64,
    "one": 1,
    "two": 2,
    "three": 3,
    "other": 64,
    "window": 128,
    "chunk": 576,
}
DEFAULT_SIZES = _SHARED_SIZES | _UNSHARED_SIZES

# A dimension's name can tell its meaning. The first pattern that is found in the name wins.
_MEANINGS_BY_NAME = {
    r"batch|^bs?$": "batch",
    r"total|past.*(plus|sequence.*sequence|_1$)": "total",
    r"past|cache": "past",
    r"enc.*(seq|len)": "encoder",
    r"sample": "samples",
    r"mel|feature_size": "mels",
    r"seq|token|phoneme|length|time|frame|^[tl]$": "sequence",
    r"chan|^c$": "channels",
    r"height|^h$": "height",
    r"width|^w$": "width",
}
# The layout of these kinds of input, and these meanings in any layout, are weak guesses. A name overrules them.
_VAGUE_KINDS = {"features", "integers", "booleans", "condition", "image", "video", "text"}
_VAGUE_MEANINGS = {"batch", "other", "one"}
# Speech encoders halve their spectrogram's frames, and exporters name the decoder's axis accordingly.
_HALVED_ENCODER_AXIS = re.compile(r"encoder\w* */+ *2\b")
_CLIP_CONTEXT = 77  # The text encoders of diffusion models give this many tokens.
_ARITHMETIC = re.compile(r"(.+?)\s*(\+|-|\*|//?)\s*(\w+)")


class Axis(NamedTuple):
    size: int
    meaning: str
    declared: Dim  # This is what the model says of it.

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.declared, int)


@dataclass(frozen=True)
class ShapedInput:
    """An input, the rule that recognised it, and the shape that it gets."""

    port: Port
    rule: Rule
    shape: tuple[int, ...]
    meanings: tuple[str, ...]
    reasons: tuple[str, ...]  # These tell the user where the sizes came from.
    has_guessed_size: bool  # Some size is neither the model's nor the user's.

    @property
    def axes(self) -> list[Axis]:
        declared = self.port.dims or [None] * len(self.shape)
        return [Axis(size, meaning, dim) for size, meaning, dim in zip(self.shape, self.meanings, declared)]

    @property
    def is_any_cache(self) -> bool:
        """Whether it is a cache, an encoder's cache, or an input that describes one."""
        return "cache" in self.rule.kind

    @property
    def is_cache_of_tokens(self) -> bool:
        """Whether it is a key-value cache that has an axis for the past tokens."""
        return self.rule.kind == "cache" and "past" in self.meanings


def meanings_of(port: Port, rule: Rule, rank: int | None) -> list[str]:
    """Return what each axis means: by the rule's layout, unless the dimension's name tells better."""
    meanings = rule.layout(rank)
    for axis, dim in enumerate(port.dims or ()):
        named = _meaning_of_name(dim, axis)
        if named is None:
            continue
        if named == "batch" or rule.kind in _VAGUE_KINDS or meanings[axis] in _VAGUE_MEANINGS:
            meanings[axis] = named
    return meanings


def _meaning_of_name(dim: Dim, axis: int) -> str | None:
    if not isinstance(dim, str):
        return None
    words = snake_case(dim)
    if words == "n" and axis == 0:
        return "batch"
    for pattern, meaning in _MEANINGS_BY_NAME.items():
        if re.search(pattern, words):
            return meaning
    return None


class ShapeChooser:
    """Gives each input of one model its shape.

    A size comes from the first of these that has it: the user's `shapes`, the user's `dims`, the size of an axis with
    the same name or meaning, and the defaults.
    """

    def __init__(
        self,
        rules: Mapping[Port, Rule],
        facts: Facts,
        shapes: Mapping[str, tuple[int, ...]],
        dims: Mapping[str, int],
        past: int | None,
    ) -> None:
        self._rules = rules
        self._facts = facts
        self._given_shapes = shapes
        self._given_dims = dims
        self._meanings = {port: meanings_of(port, rule, self._rank(port)) for port, rule in rules.items()}
        self._has_cache = any(rule.kind == "cache" for rule in rules.values())
        if past and not self._has_cache:
            raise OrtPerfError(f"past={past} needs a model with key-value cache inputs, and this one has none.")

        self._size_by_name = dict(dims)
        self._known: dict[str, int] = {}  # These sizes, by meaning, come from the model or the user.
        if past is not None:
            self._known["past"] = past
        given_shapes_first = sorted(rules, key=lambda port: port.name not in shapes)
        for port in given_shapes_first:
            self._note_known_sizes(port)
        if past is not None and self._known["past"] != past:
            raise OrtPerfError(f"past={past} disagrees with the cache length {self._known['past']} in dims or shapes.")
        self.size_by_meaning = self._size_of_every_meaning()

    def shape(self, port: Port) -> ShapedInput:
        """Choose the shape of one input. A named dimension then keeps its size in the inputs that follow."""
        rule = self._rules[port]
        meanings = tuple(self._meanings[port])
        if port.name in self._given_shapes:
            given = self._given_shapes[port.name]
            return ShapedInput(port, rule, given, meanings, reasons=("shape given",), has_guessed_size=False)

        shape = []
        reasons = ["rank unknown"] if port.dims is None else []
        has_guessed_size = False
        for dim, meaning in zip(port.dims or [None] * len(meanings), meanings):
            if isinstance(dim, int):
                size = dim
            elif dim is not None and dim in self._given_dims:
                size = self._given_dims[dim]
                reasons.append(f"{_label(dim, meaning)}={size} as given")
            else:
                size = self._guess(port, dim, meaning)
                has_guessed_size = True
                reasons.append(f"{_label(dim, meaning)}={size}")
                if dim is not None:
                    self._size_by_name.setdefault(dim, size)
            shape.append(size)
        distinct_reasons = tuple(dict.fromkeys(reasons))
        return ShapedInput(port, rule, tuple(shape), meanings, distinct_reasons, has_guessed_size)

    def _rank(self, port: Port) -> int | None:
        if port.name in self._given_shapes:
            return len(self._given_shapes[port.name])
        return None if port.dims is None else port.rank

    def _note_known_sizes(self, port: Port) -> None:
        """Note the sizes that the model or the user fixed in this input, so that the other inputs can follow them."""
        for axis, meaning in enumerate(self._meanings[port]):
            dim = port.dims[axis] if port.dims else None
            is_fixed = isinstance(dim, int)
            size = self._known_size(port, axis, dim)
            if size is None or (is_fixed and self._is_state(port)):
                continue
            # Exporters often give a decoder's mask and its tokens one name, though the mask covers the cache too.
            covers_the_cache = self._has_cache and meaning == "total"
            if isinstance(dim, str) and not covers_the_cache:
                self._size_by_name.setdefault(dim, size)

            # A vector of fixed length, such as three scales, is no batch.
            is_false_batch = meaning == "batch" and is_fixed and port.rank < 2
            if meaning == "past" and not is_fixed:
                self._known["past"] = size
            elif meaning in _SHARED_SIZES and not is_false_batch:
                self._known.setdefault(meaning, size)

    def _known_size(self, port: Port, axis: int, dim: Dim) -> int | None:
        if given := self._given_shapes.get(port.name):
            return given[axis]
        if isinstance(dim, int):
            return dim
        return self._size_by_name.get(dim or "")

    def _is_state(self, port: Port) -> bool:
        """Whether it holds a state of constant size, whose axes therefore say nothing about the number of tokens."""
        kind = self._rules[port].kind
        if kind == "recurrent state":
            return True
        looks_like_a_cache = kind == "cache" or port.words.startswith("past")
        if not looks_like_a_cache or "encoder" in self._meanings[port]:
            return False
        # A hybrid model has caches that grow. Beside those, one that cannot grow is a state.
        return not self._can_grow(port) and any(self._can_grow(other) for other in self._rules)

    def _can_grow(self, port: Port) -> bool:
        axes = zip(port.dims or (), self._meanings[port])
        return any(meaning == "past" and not isinstance(dim, int) for dim, meaning in axes)

    def _size_of_every_meaning(self) -> dict[str, int]:
        sizes = DEFAULT_SIZES | self._known
        if "sequence" not in self._known:
            sizes["sequence"] = self._guess_new_tokens(past=sizes["past"])
        if "encoder" not in self._known:
            sizes["encoder"] = self._guess_encoder_length(frames=sizes["frames"])
        if "total" not in self._known:
            sizes["total"] = sizes["past"] + sizes["sequence"]
        return sizes

    def _guess_new_tokens(self, past: int) -> int:
        total = self._known.get("total", 0)
        if total > past:
            return total - past
        if past:  # This is one step of decoding.
            return 1
        default = DEFAULT_SIZES["sequence"]
        return min(default, self._facts.max_positions or default)

    def _guess_encoder_length(self, frames: int) -> int:
        kinds = {rule.kind for rule in self._rules.values()}
        if "timestep" in kinds:  # This is a diffusion model.
            return _CLIP_CONTEXT
        if any(_HALVED_ENCODER_AXIS.search(str(port.dims)) for port in self._rules):
            return frames // 2
        if self._facts.encoder_frames and "encoder mask" not in kinds:
            return self._facts.encoder_frames
        return DEFAULT_SIZES["encoder"]

    def _guess(self, port: Port, dim: str | None, meaning: str) -> int:
        # Exporters name these axes of a decoder loosely, so their meaning counts and their name does not.
        if self._has_cache and meaning in ("total", "past"):
            return self.size_by_meaning[meaning]
        use = self._facts.use_of(port.name)
        # The caches of different layers can share a name for different sizes, so the graph counts before the name.
        if self._rules[port].kind == "cache":
            if meaning == "features" and use.features:
                return use.features
            if meaning == "window" and use.window:
                return use.window
        by_name = None if dim is None else self._evaluate(dim)
        if by_name is not None:
            return by_name
        if meaning in ("channels", "latent_channels", "mels") and use.conv_shape:
            return use.conv_shape[1]
        if meaning == "features" and use.features:
            return use.features
        return self.size_by_meaning[meaning]

    def _evaluate(self, text: str) -> int | None:
        """Return the size that a dimension's name stands for. It may be a number, or arithmetic like `height // 8`."""
        if text.isdecimal():
            return int(text)
        if text in self._size_by_name:
            return self._size_by_name[text]
        arithmetic = _ARITHMETIC.fullmatch(text)
        if arithmetic is None:
            return None
        left = self._evaluate(arithmetic[1])
        right = self._evaluate(arithmetic[3])
        if left is None or not right:
            return None
        quotient = left // right
        results = {"+": left + right, "-": left - right, "*": left * right, "/": quotient, "//": quotient}
        return max(0, results[arithmetic[2]])


def _label(dim: str | None, meaning: str) -> str:
    """Name an axis for the user. A name that an exporter made up, such as `unk__12`, tells less than the meaning."""
    if dim is not None and dim.isidentifier() and "__" not in dim:
        return dim
    return meaning
