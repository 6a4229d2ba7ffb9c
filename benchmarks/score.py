"""A classifier of digits is retrained on worse labels. The check has neither the old model nor its class of machine."""

import tempfile
import warnings
from pathlib import Path

import common
import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

TEST = """
import numpy as np

def accuracy(outputs):
    return np.mean(outputs[0]["label"] == np.load("labels.npy"))

def test_digits(ortperf):
    ortperf("model.onnx", inputs="digits.npz", score=accuracy)
"""


def train(folder, pictures, labels, wrong_share, epochs):
    chance = np.random.default_rng(1)
    labels = np.where(chance.random(len(labels)) < wrong_share, chance.integers(0, 10, len(labels)), labels)
    classifier = MLPClassifier((128,), max_iter=epochs, random_state=0).fit(pictures, labels)
    (folder / "model.onnx").write_bytes(
        to_onnx(classifier, pictures[:1], options={"zipmap": False}).SerializeToString()
    )


def main(folder):
    pictures, labels = load_digits(return_X_y=True)
    pictures, held_out, labels, answers = train_test_split(pictures.astype("f") / 16, labels, random_state=0)
    np.savez(folder / "digits.npz", X=held_out)
    np.save(folder / "labels.npy", answers)
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_digits.py").write_text(TEST)
    train(folder, pictures, labels, 0, epochs=150)
    print("recorded:", common.gate(folder, "--ortperf-update")[1][0]["metrics"]["score"])
    common.move_to_another_machine_class(folder)
    for wrong_share in (0, 0.2, 0.3):
        train(folder, pictures, labels, wrong_share, epochs=170)
        _, (result,) = common.gate(folder)
        checks = {check["metric"]: check["verdict"] for check in result["checks"]}
        print(
            f"{wrong_share:.0%} of the labels drawn by chance: {result['metrics']['score']}, {result['verdict']}",
            checks,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Training is stopped early.
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
