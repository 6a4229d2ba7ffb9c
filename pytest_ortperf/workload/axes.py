"""Choosing sizes for the axes that a model leaves free.

Each axis gets a meaning, such as "batch" or "sequence". Axes with the same meaning get the same size in every input.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import OrtPerfError
from .facts import Facts
from .rules import Clues, Rule, rule_for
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
_STILL_TO_CHOOSE = -1


@dataclass
class Axis:
    declared: Dim  # This is what the model says of it.
    meaning: str
    size: int

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.declared, int)

    @property
    def name(self) -> str:
        """It is empty unless the model names the dimension."""
        return self.declared if isinstance(self.declared, str) else ""


class ShapedInput:
    """An input, the rule that recognised it, and its axes. A ShapeChooser sizes those that are still free."""

    def __init__(self, clues: Clues, given_shape: tuple[int, ...] | None) -> None:
        self.port = clues.port
        self.use = clues.use
        self.rule = rule_for(clues)
        self.has_given_shape = given_shape is not None
        self.has_guessed_size = False  # Some size is neither the model's nor the user's.
        self.reasons: list[str] = []  # These tell the user where the sizes came from.
        known_shape: Sequence[Dim] | None = self.port.dims
        if given_shape is not None:
            known_shape = given_shape
            self.reasons.append("shape given")
        elif known_shape is None:
            self.reasons.append("rank unknown")
        self.axes = _axes_of(self.port, self.rule, known_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def meanings(self) -> list[str]:
        return [axis.meaning for axis in self.axes]

    @property
    def can_grow(self) -> bool:
        """Whether the model declares a free axis for the past tokens."""
        return bool(self.port.dims) and any(axis.meaning == "past" and not axis.is_fixed for axis in self.axes)

    @property
    def is_any_cache(self) -> bool:
        """Whether it is a cache, an encoder's cache, or an input that describes one."""
        return "cache" in self.rule.kind

    @property
    def is_cache_of_tokens(self) -> bool:
        """Whether it is a key-value cache that has an axis for the past tokens."""
        return self.rule.kind == "cache" and "past" in self.meanings


def _axes_of(port: Port, rule: Rule, known_shape: Sequence[Dim] | None) -> list[Axis]:
    """An axis means what the rule's layout says, unless the dimension's name tells better."""
    axes = []
    for position, meaning in enumerate(rule.layout(known_shape)):
        declared = port.dims[position] if port.dims else None
        named = _meaning_of_name(declared, position)
        if named and (named == "batch" or rule.kind in _VAGUE_KINDS or meaning in _VAGUE_MEANINGS):
            meaning = named
        size = known_shape[position] if known_shape else None
        axes.append(Axis(declared, meaning, size if isinstance(size, int) else _STILL_TO_CHOOSE))
    return axes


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

    def __init__(self, inputs: Sequence[ShapedInput], facts: Facts, dims: Mapping[str, int], past: int | None) -> None:
        self._inputs = inputs
        self._facts = facts
        self._given_dims = dims
        self._has_cache = any(item.rule.kind == "cache" for item in inputs)
        if past and not self._has_cache:
            raise OrtPerfError(f"past={past} needs a model with key-value cache inputs, and this one has none.")

        self._size_by_name = dict(dims)
        self._known: dict[str, int] = {}  # These sizes, by meaning, come from the model or the user.
        if past is not None:
            self._known["past"] = past
        given_shapes_first = sorted(inputs, key=lambda item: not item.has_given_shape)
        for item in given_shapes_first:
            self._note_known_sizes(item)
        if past is not None and self._known["past"] != past:
            raise OrtPerfError(f"past={past} disagrees with the cache length {self._known['past']} in dims or shapes.")
        self.size_by_meaning = self._size_of_every_meaning()

    def choose(self, item: ShapedInput) -> None:
        """Size the free axes of one input. A named dimension then keeps its size in the inputs that follow."""
        for axis in item.axes:
            if axis.size != _STILL_TO_CHOOSE:
                continue
            name = axis.name
            if name in self._given_dims:
                axis.size = self._given_dims[name]
                item.reasons.append(f"{_label(axis)}={axis.size} as given")
            else:
                axis.size = self._guess(item, axis)
                item.has_guessed_size = True
                item.reasons.append(f"{_label(axis)}={axis.size}")
                if name:
                    self._size_by_name.setdefault(name, axis.size)

    def _note_known_sizes(self, item: ShapedInput) -> None:
        """Note the sizes that the model or the user fixed in this input, so that the other inputs can follow them."""
        for axis in item.axes:
            size = self._size_by_name.get(axis.name) if axis.size == _STILL_TO_CHOOSE else axis.size
            if size is None or (axis.is_fixed and self._is_state(item)):
                continue
            # Exporters often give a decoder's mask and its tokens one name, though the mask covers the cache too.
            covers_the_cache = self._has_cache and axis.meaning == "total"
            if axis.name and not covers_the_cache:
                self._size_by_name.setdefault(axis.name, size)

            # A vector of fixed length, such as three scales, is no batch.
            is_false_batch = axis.meaning == "batch" and axis.is_fixed and item.port.rank < 2
            if axis.meaning == "past" and not axis.is_fixed:
                self._known["past"] = size
            elif axis.meaning in _SHARED_SIZES and not is_false_batch:
                self._known.setdefault(axis.meaning, size)

    def _is_state(self, item: ShapedInput) -> bool:
        """Whether it holds a state of constant size, whose axes therefore say nothing about the number of tokens."""
        if item.rule.kind == "recurrent state":
            return True
        looks_like_a_cache = item.rule.kind == "cache" or item.port.words.startswith("past")
        if not looks_like_a_cache or "encoder" in item.meanings:
            return False
        # A hybrid model has caches that grow. Beside those, one that cannot grow is a state.
        return not item.can_grow and any(other.can_grow for other in self._inputs)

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
        kinds = {item.rule.kind for item in self._inputs}
        if "timestep" in kinds:  # This is a diffusion model.
            return _CLIP_CONTEXT
        if any(_HALVED_ENCODER_AXIS.search(str(item.port.dims)) for item in self._inputs):
            return frames // 2
        if self._facts.encoder_frames and "encoder mask" not in kinds:
            return self._facts.encoder_frames
        return DEFAULT_SIZES["encoder"]

    def _guess(self, item: ShapedInput, axis: Axis) -> int:
        meaning = axis.meaning
        use = item.use
        # Exporters name these axes of a decoder loosely, so their meaning counts and their name does not.
        if self._has_cache and meaning in ("total", "past"):
            return self.size_by_meaning[meaning]
        # The caches of different layers can share a name for different sizes, so the graph counts before the name.
        if item.rule.kind == "cache":
            if meaning == "features" and use.features:
                return use.features
            if meaning == "window" and use.window:
                return use.window
        by_name = self._evaluate(axis.name)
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


def _label(axis: Axis) -> str:
    """Name an axis for the user. A name that an exporter made up, such as `unk__12`, tells less than the meaning."""
    if axis.name.isidentifier() and "__" not in axis.name:
        return axis.name
    return axis.meaning
