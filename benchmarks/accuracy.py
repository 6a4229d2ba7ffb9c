"""What `ortperf tune --lossy` recommends for real models, and what that costs on a task that the tuner never sees.

The tuner gets one part of each task's data. The metric is computed here, with plain sessions, on another part.
The text is the standard library's docstrings, the pictures are that text drawn, and the files are this machine's.
It needs tokenizers<1, pillow, the models in magika and rapidocr-onnxruntime, and T5 from exports.py.
"""

import argparse
import ast
import functools
import importlib.util
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import exports
import numpy as np
import onnxruntime
import tuning
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options)


def outputs_of(path, feeds):
    """Only the first output of each call, which is all that the tasks read."""
    model = session(path)
    name = model.get_outputs()[0].name
    return ({name: model.run([name], feed)[0]} for feed in feeds)


def first(outputs):
    return next(iter(outputs.values()))


def packaged(package, file):
    return Path(importlib.util.find_spec(package).origin).parent / file


@functools.cache
def docstrings():
    """The first line and the rest of each."""
    found = {}
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                title, _, rest = (ast.get_docstring(node) or "").partition("\n\n")
                if 20 < len(title) < 80 and len(rest) > 80 and title.isascii():
                    found[" ".join(title.split())] = " ".join(rest.split())
    pairs = list(found.items())
    random.Random(0).shuffle(pairs)
    return pairs


def texts(held_out, count):
    return docstrings()[::-1][:count] if held_out else docstrings()[:count]


def tokens(tokenizer, text, most):
    """Without padding, which is 0 in both vocabularies. A long text keeps its end token."""
    *ids, end = [token for token in tokenizer.encode(text).ids if token]
    return [*ids[: most - 1], end]


def drawn(text, size, width):
    picture = Image.new("RGB", (width, 48), "white")
    ImageDraw.Draw(picture).text((4, 24), text, "black", ImageFont.load_default(size), anchor="lm")
    return picture


def pixels(picture, seed):
    """As a poor scan gives them."""
    values = np.asarray(picture, "f").transpose(2, 0, 1)[None] / 127.5 - 1
    return (0.8 * values + np.random.default_rng(seed).normal(0, 0.1, values.shape)).astype("f")


class Retrieval:
    """MiniLM, straight from the Hugging Face cache. Recall at 1 of a docstring's body, from its first line."""

    def __init__(self, held_out):
        self.path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
        self.feeds = []
        for pair in texts(held_out, 500 if held_out else 50):
            for text in pair:
                ids = np.array([tokens(tokenizer, text, 48)])
                self.feeds.append({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})

    def score(self, outputs):
        vectors = np.array([first(each)[0].mean(0) for each in outputs])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        found = (vectors[0::2] @ vectors[1::2].T).argmax(1)
        return np.mean(found == np.arange(len(found)))


class Summaries:
    """T5's merged decoder. The share of a docstring's first line that it predicts, token by token, from the body."""

    def __init__(self, held_out):
        self.path = exports.path_of("t5_decoder_merged")
        tokenizer = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
        pairs = texts(held_out, 200 if held_out else 24)
        self.targets = [tokens(tokenizer, title, 32) for title, _ in pairs]
        prompts = [np.array([tokens(tokenizer, f"summarize: {body}", 32)]) for _, body in pairs]
        self.prompts = [{"input_ids": ids, "attention_mask": ids * 0 + 1} for ids in prompts]
        self.feeds = self.decoder_feeds(outputs_of(exports.path_of("t5_encoder"), self.prompts))

    def decoder_feeds(self, encoded):
        caches = [f"{side}.{kind}" for side in ("decoder", "encoder") for kind in ("key", "value")]
        unused = {f"past_key_values.{at}.{name}": np.zeros((1, 8, 0, 64), "f") for at in range(6) for name in caches}
        return [
            {
                "input_ids": np.array([[0, *target[:-1]]]),
                "encoder_hidden_states": first(hidden),
                "encoder_attention_mask": prompt["attention_mask"],
                "use_cache_branch": np.array([False]),
                **unused,
            }
            for prompt, hidden, target in zip(self.prompts, encoded, self.targets)
        ]

    def score(self, outputs):
        return np.concatenate([first(each)[0].argmax(1) == ids for each, ids in zip(outputs, self.targets)]).mean()


class Encodings(Summaries):
    """T5's encoder, by the same metric."""

    def __init__(self, held_out):
        super().__init__(held_out)
        self.path, self.feeds = exports.path_of("t5_encoder"), self.prompts

    def score(self, outputs):
        return super().score(outputs_of(exports.path_of("t5_decoder_merged"), self.decoder_feeds(outputs)))


class Reading:
    """PP-OCR's recogniser. The share of lines that it reads without a fault."""

    def __init__(self, held_out):
        self.path = packaged("rapidocr_onnxruntime", "models/ch_PP-OCRv4_rec_infer.onnx")
        self.characters = ["", *session(self.path).get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
        self.lines = [title[:14] for title, _ in texts(held_out, 400 if held_out else 60)]
        self.feeds = [{"x": pixels(drawn(line, 26, 256), at)} for at, line in enumerate(self.lines)]

    def score(self, outputs):
        def read(ids):
            return "".join(self.characters[now] for before, now in zip([0, *ids], ids) if now != before)

        found = [read(first(each)[0].argmax(1)).replace(" ", "") for each in outputs]
        return np.mean([text == line.replace(" ", "") for text, line in zip(found, self.lines)])


class Orientation:
    """PP-OCR's classifier. The share of lines of which it tells whether they are upside down."""

    def __init__(self, held_out):
        self.path = packaged("rapidocr_onnxruntime", "models/ch_ppocr_mobile_v2.0_cls_infer.onnx")
        lines = [drawn(title[:13], 28, 192) for title, _ in texts(held_out, 600 if held_out else 100)]
        self.feeds = [{"x": pixels(line.rotate(180 * (at % 2)), at)} for at, line in enumerate(lines)]

    def score(self, outputs):
        return np.mean([first(each)[0].argmax() == at % 2 for at, each in enumerate(outputs)])


class Detection:
    """PP-OCR's detector, which is a segmenter. F1 of its pixels against the middle band of each line."""

    def __init__(self, held_out):
        self.path = packaged("rapidocr_onnxruntime", "models/ch_PP-OCRv4_det_infer.onnx")
        lines = iter(texts(held_out, 400))
        self.feeds, self.masks = [], []
        for page in range(60 if held_out else 12):
            picture, mask, chance = (
                Image.new("RGB", (320, 320), "white"),
                np.zeros((320, 320), bool),
                random.Random(page),
            )
            for top in range(16, 290, 50):
                where = (chance.randrange(8, 60), top), next(lines)[0][: chance.randrange(8, 20)].strip()
                font = ImageFont.load_default(chance.randrange(14, 24))
                ImageDraw.Draw(picture).text(*where, "black", font)
                left, upper, right, lower = ImageDraw.Draw(picture).textbbox(*where, font)
                mask[upper + 2 : lower - 2, left + 2 : right - 2] = True
            self.feeds.append({"x": pixels(picture, page)})
            self.masks.append(mask)

    def score(self, outputs):
        found, wanted = np.array([first(each)[0, 0] > 0.3 for each in outputs]), np.array(self.masks)
        return 2 * (found & wanted).sum() / (found.sum() + wanted.sum())


class FileTypes:
    """Magika. The share of files whose type it names as their suffix does."""

    def __init__(self, held_out):
        self.path = packaged("magika", "models/standard_v3_3/model.onnx")
        names = json.loads(self.path.with_name("config.min.json").read_text())["target_labels_space"]
        kinds = {".py": "python", ".h": "c", ".json": "json", ".so": "elf", ".pyc": "pythonbytecode", ".md": "markdown"}
        files = sorted(file for file in Path(sys.prefix).rglob("*.*") if file.suffix in kinds and file.is_file())
        self.feeds, self.labels = [], []
        for suffix, kind in kinds.items():
            long_enough = [file for file in files if file.suffix == suffix and file.stat().st_size > 2048]
            random.Random(0).shuffle(long_enough)
            for file in long_enough[12:112] if held_out else long_enough[:12]:
                data = file.read_bytes()
                ends = data.lstrip()[:1024].ljust(1024) + data.rstrip()[-1024:].rjust(1024)
                self.feeds.append({"bytes": np.frombuffer(ends, "u1").astype("i4")[None]})
                self.labels.append(names.index(kind))

    def score(self, outputs):
        return np.mean([first(each)[0].argmax() == label for each, label in zip(outputs, self.labels)])


TASKS = {
    "minilm": Retrieval,
    "t5_decoder_merged": Summaries,
    "t5_encoder": Encodings,
    "ocr_rec": Reading,
    "ocr_cls": Orientation,
    "ocr_det": Detection,
    "magika": FileTypes,
}


@functools.cache
def task_of_the_tuner():
    return TASKS[os.environ["ACCURACY_TASK"]](held_out=False)


def score(outputs):
    """For `--score accuracy:score`."""
    return task_of_the_tuner().score(outputs)


def tune(name, flags):
    task = TASKS[name](held_out=False)
    for at, feed in enumerate(task.feeds):
        np.savez(f"{at}.npz", **feed)
    words = ["tune", str(task.path), "--lossy", "--write=tuned", "-o=report.json", *flags]
    words += [f"--inputs={at}.npz" for at in range(len(task.feeds))]
    words += [f"--skip={each}" for each in ("threads", "denormals", "memory-pattern", "static-shapes", "optimisation")]
    environment = os.environ | {"ACCURACY_TASK": name, "PYTHONPATH": os.pathsep.join(sys.path), "COLUMNS": "180"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest_ortperf", *words], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads(Path("report.json").read_text())["tuning"][0], done.stdout


def main(given):
    for name in given.models:
        task = TASKS[name](held_out=True)
        before = functools.cache(lambda task=task: task.score(outputs_of(task.path, task.feeds)))
        for limit in given.limits:
            began = time.perf_counter()
            found, said = tune(name, [f"--budget={given.budget}", *(["--score=accuracy:score"] * (limit == "score"))])
            line = f"{name}, held to its {limit}, {time.perf_counter() - began:.0f} s: "
            if best := found["best"]:
                path = best["model"] or task.path
                after = task.score(outputs_of(path, task.feeds))
                feed = {"inputs": task.feeds[0]}
                ratio = tuning.by_loop((task.path, feed), (path, feed | best["settings"]))
                line += f"{best['label']} {best['ratio']:.2f}, by a plain loop {ratio:.2f}; "
                line += f"the task {before():.2%} to {after:.2%}"
            elif near := found["trade_off"]:
                line += f"nothing. {near['label']} {near['ratio']:.2f} misses {near['missed']}: {near['outputs']}"
            else:
                line += "nothing"
            print(said if given.verbose else "", line, sep="", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--limits", nargs="+", default=["cosine", "score"], choices=["cosine", "score"])
    parser.add_argument("--budget", default="240")
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(arguments)
