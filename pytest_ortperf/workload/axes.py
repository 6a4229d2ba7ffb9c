"""Sizes for free dimensions. Axes that mean the same thing get the same size, in every input."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import OrtPerfError
from .facts import Facts
from .rules import Rule
from .signature import Port, snake_case

# Meanings that inputs share: a size given for one such axis applies to the others.
_SHARED = {"batch": 1, "sequence": 128, "encoder": 128, "past": 0, "total": 0, "height": 224, "width": 224}
_SHARED |= {"samples": 16000, "frames": 3000, "mels": 80, "points": 2, "latent": 64}
SIZES = _SHARED | {"channels": 3, "latent_channels": 4, "prompt": 256, "depth": 16, "heads": 8, "features": 64}
SIZES |= {"one": 1, "two": 2, "three": 3, "other": 64, "window": 128, "chunk": 576}

# A dimension's name says what it means when its place in the input does not.
_NAMES = (
    (r"batch|^bs?$", "batch"),
    (r"total|past.*(plus|sequence.*sequence|_1$)", "total"),
    (r"past|cache", "past"),
    (r"enc.*(seq|len)", "encoder"),
    (r"sample", "samples"),
    (r"mel|feature_size", "mels"),
    (r"seq|token|phoneme|length|time|frame|^[tl]$", "sequence"),
    (r"chan|^c$", "channels"),
    (r"height|^h$", "height"),
    (r"width|^w$", "width"),
)
# Layouts that are a weak guess, so that any telling name overrules them.
_VAGUE_KINDS = {"features", "integers", "booleans", "condition", "image", "video", "text"}
# Speech encoders halve their spectrogram's frames, and exporters name the decoder's axis accordingly.
_HALVED = re.compile(r"encoder\w* */+ *2\b")
_EXPRESSION = re.compile(r"(.+?)\s*(\+|-|\*|//?)\s*(\w+)")


@dataclass(frozen=True)
class Shaped:
    port: Port
    rule: Rule
    shape: tuple[int, ...]
    meanings: tuple[str, ...]
    reasons: tuple[str, ...]
    guessed: bool  # some size was not the model's or the user's


def meanings_of(port: Port, rule: Rule, rank: int | None) -> list[str]:
    meanings = rule.layout(rank)
    for axis, dim in enumerate(port.dims or ()):
        words = snake_case(dim) if isinstance(dim, str) else ""
        named = next((meaning for pattern, meaning in _NAMES if re.search(pattern, words)), None)
        if words == "n" and axis == 0:
            named = "batch"
        if named and (named == "batch" or rule.kind in _VAGUE_KINDS or meanings[axis] in ("batch", "other", "one")):
            meanings[axis] = named
    return meanings


class Sizer:
    """In order of authority: the user's shapes, `dims`, sizes that follow from those, then defaults."""

    def __init__(
        self,
        rules: Mapping[Port, Rule],
        facts: Facts,
        shapes: Mapping[str, tuple[int, ...]],
        dims: Mapping[str, int],
        past: int | None,
    ) -> None:
        self._rules, self._facts, self._shapes = rules, facts, shapes
        self.named = dict(dims)
        self._given = set(dims)
        self._known: dict[str, int] = {} if past is None else {"past": past}
        self._meanings = {port: meanings_of(port, rule, self._rank(port)) for port, rule in rules.items()}
        self._cached = any(rule.kind == "cache" for rule in rules.values())
        if past and not self._cached:
            raise OrtPerfError(f"past={past} needs a model with key-value cache inputs, and this one has none.")
        for port in sorted(rules, key=lambda port: port.name not in shapes):
            self._learn(port)
        if past is not None and self._known["past"] != past:
            raise OrtPerfError(f"past={past} disagrees with the cache length {self._known['past']} in dims or shapes.")
        self.sizes = self._settle()

    def shape(self, port: Port) -> Shaped:
        meanings = tuple(self._meanings[port])
        if port.name in self._shapes:
            return Shaped(port, self._rules[port], self._shapes[port.name], meanings, ("shape given",), False)
        shape, reasons, guessed = [], ["rank unknown"] if port.dims is None else [], False
        for dim, meaning in zip(port.dims or [None] * len(meanings), meanings):
            if isinstance(dim, int):
                shape.append(dim)
                continue
            given = dim in self._given
            size = self.named[str(dim)] if given else self._guess(port, dim, meaning)
            if isinstance(dim, str):
                self.named.setdefault(dim, size)
            shape.append(size)
            label = dim if isinstance(dim, str) and dim.isidentifier() and "__" not in dim else meaning
            reasons.append(f"{label}={size}" + (" as given" if given else ""))
            guessed |= not given
        return Shaped(port, self._rules[port], tuple(shape), meanings, tuple(dict.fromkeys(reasons)), guessed)

    def _rank(self, port: Port) -> int | None:
        if port.name in self._shapes:
            return len(self._shapes[port.name])
        return None if port.dims is None else port.rank

    def _learn(self, port: Port) -> None:
        given = self._shapes.get(port.name)
        for axis, meaning in enumerate(self._meanings[port]):
            dim = port.dims[axis] if port.dims else None
            size = given[axis] if given else dim if isinstance(dim, int) else self.named.get(dim or "")
            if size is None or (isinstance(dim, int) and self._is_state(port)):
                continue
            if isinstance(dim, str) and not (self._cached and meaning == "total"):
                self.named.setdefault(dim, size)
            if meaning == "past" and not isinstance(dim, int):
                self._known[meaning] = size
            elif meaning in _SHARED and not (meaning == "batch" and isinstance(dim, int) and port.rank < 2):
                self._known.setdefault(meaning, size)

    def _is_state(self, port: Port) -> bool:
        """Its fixed axes say nothing of the tokens. Beside a cache that grows, one that cannot is state too."""

        def grows(cache: Port) -> bool:
            axes = zip(cache.dims or (), self._meanings[cache])
            return any(meaning == "past" and not isinstance(dim, int) for dim, meaning in axes)

        stored = self._rules[port].kind == "cache" or port.words.startswith("past")
        return self._rules[port].kind == "recurrent state" or (
            stored and "encoder" not in self._meanings[port] and not grows(port) and any(map(grows, self._rules))
        )

    def _settle(self) -> dict[str, int]:
        sizes = SIZES | self._known
        kinds = {rule.kind for rule in self._rules.values()}
        if "sequence" not in self._known:
            if self._known.get("total", 0) > sizes["past"]:
                sizes["sequence"] = sizes["total"] - sizes["past"]
            elif sizes["past"]:
                sizes["sequence"] = 1
            else:
                sizes["sequence"] = min(sizes["sequence"], self._facts.max_positions or sizes["sequence"])
        if "encoder" not in self._known and "timestep" in kinds:
            sizes["encoder"] = 77  # the context of the CLIP text encoders that diffusion models use
        elif "encoder" not in self._known and any(_HALVED.search(str(port.dims)) for port in self._rules):
            sizes["encoder"] = sizes["frames"] // 2
        elif "encoder" not in self._known and "encoder mask" not in kinds:
            sizes["encoder"] = self._facts.encoder_frames or sizes["encoder"]
        if "total" not in self._known:
            sizes["total"] = sizes["past"] + sizes["sequence"]
        return sizes

    def _guess(self, port: Port, dim: str | None, meaning: str) -> int:
        # Exporters name a decoder's mask axis loosely; it always covers the cache and the new tokens.
        if self._cached and meaning in ("total", "past"):
            return self.sizes[meaning]
        use = self._facts.of(port.name)
        # One name can stand for the sizes of several layers.
        if self._rules[port].kind == "cache" and (own := {"features": use.features, "window": use.window}.get(meaning)):
            return own
        if dim is not None and (size := self._evaluate(dim)) is not None:
            return size
        if meaning in ("channels", "latent_channels", "mels") and use.conv_shape:
            return use.conv_shape[1]
        if meaning == "features" and use.features:
            return use.features
        return self.sizes[meaning]

    def _evaluate(self, text: str) -> int | None:
        """A name, a number, or arithmetic on them such as `height // 8`."""
        if text.isdecimal():
            return int(text)
        if text in self.named or not (match := _EXPRESSION.fullmatch(text)):
            return self.named.get(text)
        left, right = self._evaluate(match[1]), self._evaluate(match[3])
        if left is None or not right:
            return None
        return max(0, {"+": left + right, "-": left - right, "*": left * right}.get(match[2], left // right))
