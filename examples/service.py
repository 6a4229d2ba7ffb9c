"""A small service: preprocessing, a model, postprocessing."""

import models
import numpy as np
import onnxruntime


class Classifier:
    def __init__(self):
        self._model = models.classifier(layers=4).SerializeToString()
        self._session = self._open()

    def classify(self, pixels):
        (scores,) = self._session.run(None, {"image": normalise(pixels)})
        return top_classes(scores)

    def _open(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self._model, options)


def normalise(pixels):
    """From a 96 x 96 picture in bytes to what the model takes."""
    halved = pixels.reshape(48, 2, 48, 2, 3).mean(axis=(1, 3), dtype=np.float32)
    return (halved / 127.5 - 1).transpose(2, 0, 1)[None].copy()


def top_classes(scores, count=3):
    return np.argsort(scores.ravel())[::-1][:count].tolist()
