"""The table that says what kind of thing an input is. The first rule that fits wins.

No rule knows a particular model. To recognise a new kind of input, add a rule above the more general ones.
"""

import re
from collections.abc import Callable, Sized
from dataclasses import dataclass

from . import fills
from .facts import InputUse
from .signature import Port, Signature

# These patterns are searched for in the names of inputs, in snake case.
_CACHE = r"(^|_)past(_?\d|_key|_value|$)|(^|_)(key|value|kv|k|v)_cache"
_ENCODER_CACHE = rf"(?=.*({_CACHE})).*(encoder|cross)"
_RECURRENT_STATE = r"(conv|recurrent|ssm)_(states?|cache)|^past_(conv|recurrent|ssm|state)"
_SAMPLE_RATE = r"^sr$|sampl(e|ing)_rate"
_WAVE = r"input_values|wav|audio|speech|pcm|signal"
_SPECTROGRAM = r"input_features|(^|_)mels?(_|$)|spectrogram"
_IMAGE = r"pixel|image|img"
_ANY_NAME = ""

_TOKEN_LAYOUTS = ("batch sequence", "sequence")
_LATENT_LAYOUTS = ("batch latent_channels latent latent",)


@dataclass(frozen=True)
class Clues:
    """All that a rule may look at: the input, what the graph does with it, and the model's other inputs."""

    port: Port
    use: InputUse
    signature: Signature

    def has_other_input(self, pattern: str) -> bool:
        return any(re.search(pattern, other.words) for other in self.signature.inputs if other != self.port)


Condition = Callable[[Clues], bool]


@dataclass(frozen=True)
class Rule:
    """An input is of this `kind` if `pattern` is found in its name and it `fits`.

    Each of `layouts` gives the meanings of the axes for one rank. They are those of `axes.DEFAULT_SIZES`.
    """

    kind: str
    pattern: str
    fits: Condition
    fill: fills.Fill
    layouts: tuple[str, ...] = ()

    def layout(self, shape: Sized | None) -> list[str]:
        """Return the meaning of each axis. An input of unknown rank takes the first layout."""
        for layout in self.layouts:
            meanings = layout.split()
            if shape is None or len(shape) == len(meanings):
                return meanings
        rank = 2 if shape is None else len(shape)
        return ["batch" if axis == 0 else "other" for axis in range(rank)]


def _always(clues: Clues) -> bool:
    return True


def _is_text(clues: Clues) -> bool:
    return clues.port.element == "string"


def _is_bool(clues: Clues) -> bool:
    return clues.port.element == "bool"


def _is_one_bool(clues: Clues) -> bool:
    return _is_bool(clues) and clues.port.dims in ((), (1,))


def _is_int(clues: Clues) -> bool:
    return clues.port.is_int


def _is_number(clues: Clues) -> bool:
    return clues.port.is_int or clues.port.is_float


def _is_float_of_rank(*ranks: int) -> Condition:
    """An input of unknown rank fits too."""
    return lambda clues: clues.port.is_float and (clues.port.dims is None or clues.port.rank in ranks)


def _is_flat(clues: Clues) -> bool:
    """Whether it is a scalar or a vector."""
    return clues.port.rank <= 1


def _is_flat_int(clues: Clues) -> bool:
    return _is_int(clues) and _is_flat(clues)


def _is_scalar_int(clues: Clues) -> bool:
    return _is_int(clues) and clues.port.rank == 0


def _has_three_values(clues: Clues) -> bool:
    return clues.port.dims == (3,)


def _is_beside(pattern: str) -> Condition:
    return lambda clues: clues.has_other_input(pattern)


def _has_a_window(clues: Clues) -> bool:
    return bool(clues.use.window)


def _is_condition(clues: Clues) -> bool:
    return clues.use.is_condition and clues.port.rank > 0


def _is_plain_mask(clues: Clues) -> bool:
    """A mask of floats with four axes is added to the attention's scores, or is a picture."""
    return clues.port.rank < 4 or not clues.port.is_float


def _is_index(clues: Clues) -> bool:
    return _is_int(clues) and (clues.use.rows is not None or bool(clues.use.indexed_axes))


def _is_size(clues: Clues) -> bool:
    return _is_int(clues) and clues.use.is_size


def _is_denoised(clues: Clues) -> bool:
    """Whether it is the main input of a diffusion model, which has a timestep beside it."""
    return _is_float_of_rank(4)(clues) and clues.has_other_input(r"^t$|time_?step")


def _has_frequency_bands(clues: Clues) -> bool:
    """Raw audio has few channels, so a fixed second axis of over 8 holds features."""
    dims = clues.port.dims or ()
    return clues.port.is_float and len(dims) == 3 and isinstance(dims[1], int) and dims[1] > 8


def _has_a_sample_rate(clues: Clues) -> bool:
    return _is_float_of_rank(1, 2)(clues) and clues.has_other_input(_SAMPLE_RATE)


def _is_streamed_audio(clues: Clues) -> bool:
    return _has_a_sample_rate(clues) and clues.has_other_input("^state$")


def _may_be_pixels(clues: Clues) -> bool:
    return (clues.port.is_float or clues.port.element == "uint8") and clues.port.rank in (3, 4)


def _has_channels_last(clues: Clues) -> bool:
    if not _may_be_pixels(clues) or clues.use.conv_shape:  # ONNX's convolution takes the channels first.
        return False
    dims = clues.port.dims or ()
    channel_counts = (1, 3, 4)
    by_size = dims[-1] in channel_counts and dims[-3] not in channel_counts
    by_name = bool(re.search("chan|^c$", str(dims[-1]).lower()))
    return by_size or by_name


def _is_batch_with_channels_last(clues: Clues) -> bool:
    return clues.port.rank == 4 and _has_channels_last(clues)


def _is_batch_of_images(clues: Clues) -> bool:
    return (_may_be_pixels(clues) and clues.port.rank == 4) or len(clues.use.conv_shape) == 4


def _is_video(clues: Clues) -> bool:
    return clues.port.is_float and clues.port.rank == 5


def _feeds_a_1d_convolution(clues: Clues) -> bool:
    return len(clues.use.conv_shape) == 3


def _feeds_a_1d_convolution_of_one_channel(clues: Clues) -> bool:
    return _feeds_a_1d_convolution(clues) and clues.use.conv_shape[1] == 1


def _cache_layouts(length: str) -> tuple[str, ...]:
    return (f"batch heads {length} features", f"batch {length} features", f"one batch heads {length} features")


_ZEROS = fills.constant(0)
_ONES = fills.constant(1)
_IS_BESIDE_DECODER_IDS = _is_beside("^decoder_input_ids")

RULES = (
    Rule("text", _ANY_NAME, _is_text, fills.words, ("batch", "batch one")),
    # A decoder's cache, and the inputs that describe it.
    Rule("cache switch", r"use_cache|use_past", _is_flat, fills.whether_decoding, ("one",)),
    Rule("flag", r"^(has|use|is)_", _is_flat, _ZEROS, ("one",)),
    Rule("cached length", r"^past_(seq|sequence)_?len", _is_int, fills.size_of("past"), ("one",)),
    Rule("total length", r"^total_(seq|sequence)_?len", _is_int, fills.size_of("total"), ("one",)),
    Rule("last position", r"^seqlens_k$", _is_int, fills.size_of("total", -1), ("batch",)),
    Rule("recurrent state", _RECURRENT_STATE, _is_float_of_rank(3, 4, 5), _ZEROS),
    Rule("cache", _ANY_NAME, _has_a_window, fills.noise, ("batch heads window features",)),
    Rule("encoder cache", _ENCODER_CACHE, _is_float_of_rank(3, 4, 5), fills.noise, _cache_layouts("encoder")),
    Rule("cache", _CACHE, _is_float_of_rank(3, 4, 5), fills.noise, _cache_layouts("past")),
    # Parameters of speech models, diffusion models and searches.
    Rule("sample rate", _SAMPLE_RATE, _is_number, fills.constant(16000), ("one",)),
    Rule("noise and length scales", r"^scales$", _has_three_values, fills.repeating(0, 1, 0)),
    Rule("speed", r"speed|length_scale|temperature|top_p|penalty", _is_number, _ONES, ("one",)),
    Rule("noise scale", r"noise_(scale|w)", _is_flat, _ZEROS, ("one",)),
    Rule("guidance", r"guidance", _is_flat, fills.constant(7.5), ("batch",)),
    Rule("timestep", r"^t$|time_?steps?$", _is_flat, fills.constant(500), ("batch",)),
    Rule("search width", r"^(num_beams|num_return_sequences|min_length|top_k)$", _is_int, _ONES, ("one",)),
    Rule("token budget", r"^max_(length|new_tokens)$", _is_int, fills.size_of("total", 32), ("one",)),
    # What detectors and segmenters take beside the image.
    Rule("image size", r"(im|image|img|orig|target)_(size|shape)", _is_number, fills.image_size, ("two", "batch two")),
    Rule("scale factor", r"scale_factor", _is_number, _ONES, ("batch two",)),
    Rule(
        "points", r"point_coords|input_points", _is_number, fills.points, ("batch points two", "batch one points two")
    ),
    Rule("labels", r"(point|input)_labels", _is_number, _ONES, ("batch points", "batch one points")),
    Rule("boxes", r"input_boxes", _is_number, fills.repeating(50, 50, 200, 200)),
    Rule("mask prompt", r"^mask_input$", _is_float_of_rank(4), _ZEROS, ("batch one prompt prompt",)),
    # Lengths and masks.
    Rule("length", r"(^|_)(lengths?|lens?)$", _is_flat_int, fills.lengths, ("batch",)),
    Rule("pixel mask", r"pixel_mask", _always, _ONES, ("batch height width",)),
    Rule("padding mask", r"padding_mask", _always, _ZEROS, _TOKEN_LAYOUTS),
    Rule("condition", r"^(?!.*(attention|attn))", _is_condition, fills.booleans),
    Rule(
        "additive mask",
        r"(attention|attn|causal)_(mask|bias)",
        _is_float_of_rank(4),
        _ZEROS,
        ("batch one sequence total",),
    ),
    Rule("encoder mask", r"encoder.*mask", _always, _ONES, ("batch encoder",)),
    Rule("encoder mask", r"^attention_mask$", _IS_BESIDE_DECODER_IDS, _ONES, ("batch encoder",)),
    Rule("audio mask", r"mask", _is_beside(_WAVE), _ONES, ("batch samples",)),
    Rule(
        "mask",
        r"mask",
        _is_plain_mask,
        _ONES,
        ("batch total", "total", "batch sequence total", "batch one sequence total"),
    ),
    # Tokens and other indices.
    Rule("token types", r"token_type|segment|type_ids", _is_int, _ZEROS, _TOKEN_LAYOUTS),
    Rule("positions", r"position|pos_ids", _is_int, fills.positions, (*_TOKEN_LAYOUTS, "three batch sequence")),
    Rule("speaker or language", r"^sid$|speaker|spk|lang", _is_int, _ZEROS, ("batch",)),
    Rule("token ids", r"^input_ids$", _IS_BESIDE_DECODER_IDS, fills.ids, ("batch encoder",)),
    Rule("token ids", r"(^|_)ids?(_|$)|token|phoneme|text", _is_int, fills.ids, _TOKEN_LAYOUTS),
    Rule("indices", _ANY_NAME, _is_index, fills.ids, _TOKEN_LAYOUTS),
    Rule("size", _ANY_NAME, _is_size, _ONES, ("one",)),
    # What another model, or an earlier call, has computed.
    Rule(
        "encoder output",
        r"encoder_(hidden|out)|^context$",
        _is_float_of_rank(3),
        fills.noise,
        ("batch encoder features",),
    ),
    Rule("hidden states", r"embeds|hidden_states", _is_float_of_rank(3), fills.noise, ("batch sequence features",)),
    Rule(
        "state",
        r"^(state|h|c|h0|c0|hidden|cell)(_?\d+|_in)?$",
        _is_float_of_rank(2, 3),
        _ZEROS,
        ("one batch features", "batch features"),
    ),
    Rule("style vector", r"^(style|ref_s)$|(style|speaker|spk)_(emb|vec)", _is_float_of_rank(2, 3), fills.faint_noise),
    Rule("image embeddings", r"image.*embed", _is_float_of_rank(4), fills.noise, ("batch features latent latent",)),
    Rule("latents", r"latent", _is_float_of_rank(4), fills.noise, _LATENT_LAYOUTS),
    Rule("latents", _ANY_NAME, _is_denoised, fills.noise, _LATENT_LAYOUTS),
    # Audio.
    Rule("spectrogram", _SPECTROGRAM, _is_float_of_rank(3), fills.noise, ("batch mels frames",)),
    Rule("audio features", r"fbank|feats|mfcc", _is_float_of_rank(3), fills.noise, ("batch sequence mels",)),
    Rule("audio features", _WAVE, _has_frequency_bands, fills.noise, ("batch mels sequence",)),
    Rule("streamed audio", _ANY_NAME, _is_streamed_audio, fills.noise, ("batch chunk", "chunk")),
    Rule("audio", _WAVE, _is_float_of_rank(1, 2, 3), fills.noise, ("batch samples", "samples", "batch one samples")),
    Rule("audio", _ANY_NAME, _has_a_sample_rate, fills.noise, ("batch samples", "samples")),
    # Images and video.
    Rule("image", _ANY_NAME, _is_batch_with_channels_last, fills.pixels, ("batch height width channels",)),
    Rule("image", _IMAGE, _has_channels_last, fills.pixels, ("height width channels",)),
    Rule(
        "image", _IMAGE, _is_float_of_rank(3, 4), fills.pixels, ("batch channels height width", "channels height width")
    ),
    Rule("image", _ANY_NAME, _is_batch_of_images, fills.pixels, ("batch channels height width",)),
    Rule("video", _ANY_NAME, _is_video, fills.pixels, ("batch channels depth height width",)),
    # Anything else, by the graph or by its type alone.
    Rule("signal", _ANY_NAME, _feeds_a_1d_convolution_of_one_channel, fills.noise, ("batch one samples",)),
    Rule("signal", _ANY_NAME, _feeds_a_1d_convolution, fills.noise, ("batch channels sequence",)),
    Rule("flag", _ANY_NAME, _is_one_bool, _ONES),
    Rule("booleans", _ANY_NAME, _is_bool, fills.booleans),
    Rule("integers", _ANY_NAME, _is_scalar_int, _ONES, _TOKEN_LAYOUTS),
    Rule("integers", _ANY_NAME, _is_int, fills.integers, _TOKEN_LAYOUTS),
    Rule("features", _ANY_NAME, _always, fills.pixels, ("batch features", "other", "batch sequence features")),
)


def rule_for(clues: Clues) -> Rule:
    """Return the first rule that fits. The last one fits every input."""
    return next(rule for rule in RULES if re.search(rule.pattern, clues.port.words) and rule.fits(clues))
