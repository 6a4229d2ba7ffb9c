import numpy as np
import pytest
from service import Classifier

PICTURE = np.zeros((96, 96, 3), np.uint8)


def classification(reuse_session=True):
    classifier = Classifier(reuse_session)
    return lambda: classifier.classify(PICTURE)


def careless_classification():
    return classification(reuse_session=False)


# A baseline would hold your own versions of numpy and onnx, so this example goes by limits and by --ortperf-base.
@pytest.mark.ortperf(max_ram_mb=200, p95_ms=200)
def test_service(ortperf, pytestconfig):
    if pytestconfig.getoption("session_per_call"):
        ortperf.pipeline(careless_classification, against=classification)
    else:
        ortperf.pipeline(classification, baseline=bool(pytestconfig.getoption("ortperf_base")))
