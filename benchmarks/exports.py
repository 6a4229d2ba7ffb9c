"""Real exports in a cache: public ONNX files, Optimum's exports, and what the runtime's own tools make of them.

Run it once, in an environment with optimum-onnx and onnx_ir.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import onnx
import platformdirs

CACHE = platformdirs.user_cache_path("pytest-ortperf-exports")
PICTURE = {"shapes": {"pixel_values": (1, 3, 224, 224)}}
# By name, the keywords of its test.
SETTINGS = {
    "minilm": {},
    "minilm_q8": {},
    "minilm_fp16": {},
    "minilm_4bit": {},
    "resnet50": PICTURE,
    "resnet50_qdq": PICTURE,
    "resnet50_qdq_per_channel": PICTURE,
    "ocr_det": {},
    "ocr_rec": {"shapes": {"x": (1, 3, 48, 320)}},
    "whisper_encoder": {},
    "whisper_decoder": {},
    "distilgpt2": {"generate": 32},
    "smollm2": {"generate": 32},
}
# The repository, its task, and the names for its files.
OPTIMUM = (
    ("microsoft/resnet-50", "image-classification", {"model": "resnet50"}),
    ("distilbert/distilgpt2", "text-generation-with-past", {"model": "distilgpt2"}),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", {"model": "smollm2"}),
    (
        "openai/whisper-tiny",
        "automatic-speech-recognition",
        {"encoder_model": "whisper_encoder", "decoder_model": "whisper_decoder"},
    ),
    (
        "google-t5/t5-small",
        "text2text-generation-with-past",
        {"encoder_model": "t5_encoder", "decoder_model_merged": "t5_decoder_merged"},
    ),
)


def path_of(name):
    return CACHE / f"{name}.onnx"


def export(repository, task, names):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "optimum.exporters.onnx", "--model", repository, "--task", task, folder]
        subprocess.run(command, check=True)
        for file, name in names.items():
            onnx.save(onnx.load(Path(folder, f"{file}.onnx")), path_of(name))


def convert():
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.onnx_model import OnnxModel

    class Pictures(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [{"pixel_values": np.random.default_rng(0).random((1, 3, 224, 224), "f")}]

        def get_next(self):
            return self.left.pop() if self.left else None

    half = OnnxModel(onnx.load(path_of("minilm")))
    half.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    half.save_model_to_file(str(path_of("minilm_fp16")))
    narrow = MatMulNBitsQuantizer(onnx.load(path_of("minilm")), block_size=32, is_symmetric=True)
    narrow.process()
    narrow.model.save_model_to_file(str(path_of("minilm_4bit")))
    for name in ("resnet50_qdq", "resnet50_qdq_per_channel"):
        given = {"per_channel": "channel" in name, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(path_of("resnet50"), path_of(name), Pictures(), **given)


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    corpus = common.corpus()
    for each in SETTINGS:
        if f"{each}.onnx" in corpus.SOURCES:
            shutil.copy(corpus.path_of(f"{each}.onnx"), path_of(each))
    for each in OPTIMUM:
        if not all(path_of(name).exists() for name in each[2].values()):
            export(*each)
    convert()
