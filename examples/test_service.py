import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from service import Classifier

PICTURE = np.zeros((96, 96, 3), np.uint8)


@pytest.fixture
def classifier():
    return Classifier()


@pytest.fixture
def port():
    """The server takes a free one, since each side of a pair starts its own."""
    with subprocess.Popen([sys.executable, Path(__file__).with_name("app.py")], stdout=subprocess.PIPE) as server:
        yield int(server.stdout.readline())
        server.terminate()


# An ordinary test. A model runs in it, so --ortperf-auto gates it.
def test_classify(classifier):
    assert len(classifier.classify(PICTURE)) == 3


# The server is a child of the fixture, so its time and memory count.
@pytest.mark.ortperf(max_ram_mb=400)
def test_http(port):
    client = HTTPConnection("127.0.0.1", port, timeout=60)
    client.request("POST", "/classify", PICTURE.tobytes(), {"Connection": "close"})
    assert client.getresponse().read().startswith(b'{"classes":')
