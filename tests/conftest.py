import shutil
import subprocess
from pathlib import Path

import pytest
from project import Project
from scripted import World


@pytest.fixture
def world(tmp_path, tmp_path_factory, monkeypatch):
    return World(tmp_path, tmp_path_factory.mktemp("sites"), monkeypatch)


@pytest.fixture
def project(pytester, monkeypatch):
    return Project(pytester, monkeypatch)


@pytest.fixture(scope="session")
def faulty_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("library") / "libfaulty.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faulty_op.c")], check=True)
    return library
