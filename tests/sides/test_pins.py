"""Which versions a project's files ask for, and which of them a change has moved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.sides.pins import MovedPins, admits, is_a_dependency_file, moved_pins, pins_in

FILES = {
    "requirements.txt": "NumPy=={} \\\n    --hash=sha256:00  # for the models\n-r other.txt\n",
    "requirements/ci.txt": 'numpy=={}; python_version >= "3"\nnumpy==0.1; python_version < "3"\n',
    "pyproject.toml": '[build-system]\nrequires = ["numpy==0.1"]\n[project]\ndependencies = ["numpy[all]=={}"]\n',
    "uv.lock": '[[package]]\nname = "numpy"\nversion = "{}"\nsource = {{ registry = "index" }}\n',
    "poetry.lock": '[[package]]\nname = "numpy"\nversion = "{}"\n',
    "pylock.toml": '[[packages]]\nname = "numpy"\nversion = "{}"\n',
    "environment.yml": "dependencies:\n  - numpy={}\n",
    "Pipfile.lock": '{{"default": {{"numpy": {{"version": "=={}"}}}}}}',
}


def moved(file, then, today, installed):
    return moved_pins({file: then.encode()}, {file: today.encode()}, installed, "tests")


@pytest.mark.parametrize("file", FILES)
def test_a_moved_pin_gives_the_old_version(file):
    then, today = (FILES[file].format(version) for version in ("1.26.4", "2.4.6"))
    assert is_a_dependency_file(file)
    assert moved(file, then, today, {"numpy": "2.4.6"}) == MovedPins(older={"numpy": "1.26.4"})
    assert moved(file, then, then + "\n", {"numpy": "2.4.6"}) == MovedPins()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_requirements_are_read_as_windows_saves_them(encoding):
    assert pins_in("requirements.txt", "numpy==1.26.4\r\n".encode(encoding)) == {"numpy": ["1.26.4"]}


def test_a_range_has_moved_only_if_it_shut_today_s_version_out():
    assert moved("requirements.txt", "numpy<2", "numpy<3", {"numpy": "2.4.6"}).older == {"numpy": "<2"}
    assert moved("requirements.txt", "numpy>=1", "numpy>=2", {"numpy": "2.4.6"}) == MovedPins()


def test_a_pin_that_was_moved_and_not_installed_is_told():
    found = moved("requirements.txt", "numpy==1.26.4", "numpy==2.4.6", {"numpy": "1.26.4"})
    assert found == MovedPins(not_installed={"numpy": "2.4.6"})


def test_another_mention_of_the_name_hides_nothing():
    text = 'keywords = ["numpy"]\ndependencies = ["numpy=={}"]'
    assert moved("pyproject.toml", text.format("1.0"), text.format("2.0"), {"numpy": "2.0"}).older == {"numpy": "1.0"}


def test_a_pin_that_came_or_went_is_told():
    found = moved("requirements.txt", "pillow==10.0", "opencv==4.0", {"opencv": "4.0"})
    assert found == MovedPins(older={"pillow": "10.0"}, added={"opencv"})


def test_a_commit_is_a_pin():
    (pin,) = pins_in("requirements.txt", b"shop @ git+https://example.invalid/shop.git@abc123#egg=shop")["shop"]
    assert admits(pin, "1.0 @ abc1234567") and not admits(pin, "1.0 @ def") and not admits(pin, "1.0")


@given(
    file=st.sampled_from(list(FILES)),
    start=st.integers(0, 120),
    length=st.integers(0, 9),
    junk=st.binary(max_size=6) | st.sampled_from([b"[", b'"', b"=", b"\n[[package]]\n", b"\npackage = 1\n"]),
)
def test_a_damaged_file_gives_pins_or_none(file, start, length, junk):
    content = FILES[file].format("1.2").encode()
    found = pins_in(file, content[:start] + junk + content[start + length :])
    assert all(admits(pin, "1.2") in (True, False) for pins in found.values() for pin in pins)
