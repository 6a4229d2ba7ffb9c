import os
import socket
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
def address():
    """Of a server on a free port, since each side of a pair starts its own."""
    if os.name != "posix":
        pytest.skip("hands uvicorn a socket")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "app:app", f"--fd={listener.fileno()}", "--log-level=warning"]
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with subprocess.Popen(command, cwd=Path(__file__).parent, pass_fds=[listener.fileno()]) as server:
            yield listener.getsockname()
            server.terminate()


# An ordinary test. The marker is all that gates it.
@pytest.mark.ortperf(max_ram_mb=200)
def test_classify(classifier):
    assert len(classifier.classify(PICTURE)) == 3


# The server is a child of the fixture, so its time and memory count.
@pytest.mark.ortperf(max_ram_mb=400)
def test_http(address):
    client = HTTPConnection(*address, timeout=60)
    client.request("POST", "/classify", PICTURE.tobytes(), {"Connection": "close"})
    assert client.getresponse().read().startswith(b'{"classes":')
