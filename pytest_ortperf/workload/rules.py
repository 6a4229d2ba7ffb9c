"""The table that says what an input is. The first rule that fits wins; no rule knows a particular model."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from . import fills
from .facts import Use
from .signature import Port, Signature


@dataclass(frozen=True)
class Clues:
    port: Port
    use: Use
    signature: Signature

    def beside(self, pattern: str) -> bool:
        return any(re.search(pattern, other.words) for other in self.signature.inputs if other != self.port)


@dataclass(frozen=True)
class Rule:
    kind: str
    name: str  # searched for in the input's name, in snake case
    fits: Callable[[Clues], bool]
    fill: fills.Fill
    layouts: tuple[str, ...] = ()  # what each axis means, one layout for each rank; see axes.SIZES

    def layout(self, rank: int | None) -> list[str]:
        """Unknown rank takes the first layout."""
        for layout in self.layouts:
            if rank in (None, len(layout.split())):
                return layout.split()
        return ["batch", *["other"] * (rank or 2)][: 2 if rank is None else rank]


def _always(clues: Clues) -> bool:
    return True


def _whole(clues: Clues) -> bool:
    return clues.port.is_int


def _numeric(clues: Clues) -> bool:
    return clues.port.is_int or clues.port.is_float


def _floats(*ranks: int) -> Callable[[Clues], bool]:
    return lambda clues: clues.port.is_float and (clues.port.dims is None or clues.port.rank in ranks)


def _small(clues: Clues) -> bool:
    return clues.port.rank <= 1


def _pixels(clues: Clues) -> bool:
    return (clues.port.is_float or clues.port.element == "uint8") and clues.port.rank in (3, 4)


def _channels_last(clues: Clues) -> bool:
    dims = clues.port.dims or ()
    if not _pixels(clues) or clues.use.conv_shape:
        return False
    return (dims[-1] in (1, 3, 4) and dims[-3] not in (1, 3, 4)) or bool(re.search("chan|^c$", str(dims[-1]).lower()))


def _has_bands(clues: Clues) -> bool:
    dims = clues.port.dims or ()
    return clues.port.is_float and len(dims) == 3 and isinstance(dims[1], int) and dims[1] > 8


def _is_streamed(clues: Clues) -> bool:
    return _floats(1, 2)(clues) and clues.beside(_RATE) and clues.beside("^state$")


def _beside(pattern: str) -> Callable[[Clues], bool]:
    return lambda clues: clues.beside(pattern)


CACHE = r"(^|_)past(_?\d|_key|_value|$)|(^|_)(key|value|kv|k|v)_cache"
_STATE = r"(conv|recurrent|ssm)_(states?|cache)|^past_(conv|recurrent|ssm|state)"
_RATE = r"^sr$|sampl(e|ing)_rate"
_WAVE = r"input_values|wav|audio|speech|pcm|signal"
_MEL = r"input_features|(^|_)mels?(_|$)|spectrogram"
_IMAGE = r"pixel|image|img"
_TOKENS = ("batch sequence", "sequence")
_CACHES = ("batch heads {0} features", "batch {0} features", "one batch heads {0} features")

RULES = (
    Rule("text", "", lambda c: c.port.element == "string", fills.words, ("batch", "batch one")),
    Rule("cache switch", r"use_cache|use_past", _small, fills.when_decoding, ("one",)),
    Rule("flag", r"^(has|use|is)_", _small, fills.constant(0), ("one",)),
    Rule("cached length", r"^past_(seq|sequence)_?len", _whole, fills.size_of("past"), ("one",)),
    Rule("total length", r"^total_(seq|sequence)_?len", _whole, fills.size_of("total"), ("one",)),
    Rule("last position", r"^seqlens_k$", _whole, fills.size_of("total", -1), ("batch",)),
    Rule("recurrent state", _STATE, _floats(3, 4, 5), fills.constant(0)),
    Rule("cache", "", lambda c: bool(c.use.window), fills.noise, ("batch heads window features",)),
    Rule(
        "encoder cache",
        rf"(?=.*({CACHE})).*(encoder|cross)",
        _floats(3, 4, 5),
        fills.noise,
        tuple(layout.format("encoder") for layout in _CACHES),
    ),
    Rule("cache", CACHE, _floats(3, 4, 5), fills.noise, tuple(layout.format("past") for layout in _CACHES)),
    Rule("sample rate", _RATE, _numeric, fills.constant(16000), ("one",)),
    Rule("noise and length scales", r"^scales$", lambda c: c.port.dims == (3,), fills.repeating(0, 1, 0)),
    Rule("speed", r"speed|length_scale|temperature|top_p|penalty", _numeric, fills.constant(1), ("one",)),
    Rule("noise scale", r"noise_(scale|w)", _small, fills.constant(0), ("one",)),
    Rule("guidance", r"guidance", _small, fills.constant(7.5), ("batch",)),
    Rule("timestep", r"^t$|time_?steps?$", _small, fills.constant(500), ("batch",)),
    Rule("search width", r"^(num_beams|num_return_sequences|min_length|top_k)$", _whole, fills.constant(1), ("one",)),
    Rule("token budget", r"^max_(length|new_tokens)$", _whole, fills.size_of("total", 32), ("one",)),
    Rule("image size", r"(im|image|img|orig|target)_(size|shape)", _numeric, fills.image_size, ("two", "batch two")),
    Rule("scale factor", r"scale_factor", _numeric, fills.constant(1), ("batch two",)),
    Rule("points", r"point_coords|input_points", _numeric, fills.points, ("batch points two", "batch one points two")),
    Rule("labels", r"(point|input)_labels", _numeric, fills.constant(1), ("batch points", "batch one points")),
    Rule("boxes", r"input_boxes", _numeric, fills.repeating(50, 50, 200, 200)),
    Rule("mask prompt", r"^mask_input$", _floats(4), fills.constant(0), ("batch one prompt prompt",)),
    Rule("length", r"(^|_)(lengths?|lens?)$", lambda c: _whole(c) and _small(c), fills.lengths, ("batch",)),
    Rule("pixel mask", r"pixel_mask", _always, fills.constant(1), ("batch height width",)),
    Rule("padding mask", r"padding_mask", _always, fills.constant(0), _TOKENS),
    Rule("condition", r"^(?!.*(attention|attn))", lambda c: c.use.is_condition and c.port.rank > 0, fills.coin),
    Rule(
        "additive mask",
        r"(attention|attn|causal)_(mask|bias)",
        _floats(4),
        fills.constant(0),
        ("batch one sequence total",),
    ),
    Rule("encoder mask", r"encoder.*mask", _always, fills.constant(1), ("batch encoder",)),
    Rule("encoder mask", r"^attention_mask$", _beside("^decoder_input_ids"), fills.constant(1), ("batch encoder",)),
    Rule("audio mask", r"mask", _beside(_WAVE), fills.constant(1), ("batch samples",)),
    Rule(
        "mask",
        r"mask",
        lambda c: c.port.rank < 4 or not c.port.is_float,
        fills.constant(1),
        ("batch total", "total", "batch sequence total", "batch one sequence total"),
    ),
    Rule("token types", r"token_type|segment|type_ids", _whole, fills.constant(0), _TOKENS),
    Rule("positions", r"position|pos_ids", _whole, fills.positions, (*_TOKENS, "three batch sequence")),
    Rule("speaker or language", r"^sid$|speaker|spk|lang", _whole, fills.constant(0), ("batch",)),
    Rule("token ids", r"^input_ids$", _beside("^decoder_input_ids"), fills.ids, ("batch encoder",)),
    Rule("token ids", r"(^|_)ids?(_|$)|token|phoneme|text", _whole, fills.ids, _TOKENS),
    Rule("indices", "", lambda c: _whole(c) and (c.use.rows is not None or bool(c.use.axes)), fills.ids, _TOKENS),
    Rule("size", "", lambda c: _whole(c) and c.use.is_size, fills.constant(1), ("one",)),
    Rule("encoder output", r"encoder_(hidden|out)|^context$", _floats(3), fills.noise, ("batch encoder features",)),
    Rule("hidden states", r"embeds|hidden_states", _floats(3), fills.noise, ("batch sequence features",)),
    Rule(
        "state",
        r"^(state|h|c|h0|c0|hidden|cell)(_?\d+|_in)?$",
        _floats(2, 3),
        fills.constant(0),
        ("one batch features", "batch features"),
    ),
    Rule("style vector", r"^(style|ref_s)$|(style|speaker|spk)_(emb|vec)", _floats(2, 3), fills.faint_noise),
    Rule("image embeddings", r"image.*embed", _floats(4), fills.noise, ("batch features latent latent",)),
    Rule("latents", r"latent", _floats(4), fills.noise, ("batch latent_channels latent latent",)),
    Rule(
        "latents",
        "",
        lambda c: _floats(4)(c) and c.beside(r"^t$|time_?step"),
        fills.noise,
        ("batch latent_channels latent latent",),
    ),
    Rule("spectrogram", _MEL, _floats(3), fills.noise, ("batch mels frames",)),
    Rule("audio features", r"fbank|feats|mfcc", _floats(3), fills.noise, ("batch sequence mels",)),
    Rule("audio features", _WAVE, _has_bands, fills.noise, ("batch mels sequence",)),
    Rule("streamed audio", "", _is_streamed, fills.noise, ("batch chunk", "chunk")),
    Rule("audio", _WAVE, _floats(1, 2, 3), fills.noise, ("batch samples", "samples", "batch one samples")),
    Rule("audio", "", lambda c: _floats(1, 2)(c) and c.beside(_RATE), fills.noise, ("batch samples", "samples")),
    Rule("image", "", lambda c: c.port.rank == 4 and _channels_last(c), fills.pixels, ("batch height width channels",)),
    Rule("image", _IMAGE, _channels_last, fills.pixels, ("height width channels",)),
    Rule("image", _IMAGE, _floats(3, 4), fills.pixels, ("batch channels height width", "channels height width")),
    Rule(
        "image",
        "",
        lambda c: (_pixels(c) and c.port.rank == 4) or len(c.use.conv_shape) == 4,
        fills.pixels,
        ("batch channels height width",),
    ),
    Rule(
        "video",
        "",
        lambda c: c.port.is_float and c.port.rank == 5,
        fills.pixels,
        ("batch channels depth height width",),
    ),
    Rule("signal", "", lambda c: c.use.conv_shape[1:-1] == (1,), fills.noise, ("batch one samples",)),
    Rule("signal", "", lambda c: len(c.use.conv_shape) == 3, fills.noise, ("batch channels sequence",)),
    Rule("flag", "", lambda c: c.port.element == "bool" and c.port.dims in ((), (1,)), fills.constant(1)),
    Rule("booleans", "", lambda c: c.port.element == "bool", fills.coin),
    Rule("integers", "", lambda c: _whole(c) and not c.port.rank, fills.constant(1), _TOKENS),
    Rule("integers", "", _whole, fills.integers, _TOKENS),
    Rule("features", "", _always, fills.pixels, ("batch features", "other", "batch sequence features")),
)


def rule_for(clues: Clues) -> Rule:
    return next(rule for rule in RULES if re.search(rule.name, clues.port.words) and rule.fits(clues))
