"""A pipeline's dependencies change. Wheels are made here, and pip really installs them."""

import importlib.util
import shutil
import zipfile

import pytest

TEST = "def service():\n    import app\n    return app.call\ndef test_service(ortperf): ortperf.pipeline(service)"

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pip"), reason="needs pip")


class Index:
    def __init__(self, folder, monkeypatch):
        self.folder, self.site = folder, folder / "site-packages"
        for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": folder, "PYTHONPATH": self.site}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("ORTPERF_CACHE_DIR", str(folder / "cache"))
        (folder / "constraints.txt").write_text("imaging==2.0")
        monkeypatch.setenv("PIP_CONSTRAINT", str(folder / "constraints.txt"))

    def install_only(self, name, version, rounds=10_000):
        info, path = f"{name}-{version}.dist-info", self.folder / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr("imaging.py", f"def resize(): return sum(range({rounds}))")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", f"imaging.py,,\n{info}/RECORD,,\n")
        shutil.rmtree(self.site, ignore_errors=True)
        shutil.unpack_archive(path, self.site, "zip")


@pytest.fixture
def index(project, tmp_path, monkeypatch):
    made = Index(tmp_path, monkeypatch)
    made.install_only("imaging", "1.0")
    project.write("app.py", "import imaging\ncall = imaging.resize")
    project.write("requirements.txt", "Imaging>=1  # stranger")
    project.tests(TEST)
    project.update()
    project.commit()
    return made


@pytest.mark.slow
def test_a_new_version_is_unchecked_until_one_of_the_remedies_is_taken(project, index):
    index.install_only("imaging", "2.0", 300_000)
    (sentence,) = project.gate().result["unchecked"]
    assert "imaging 1.0 to 2.0" in sentence and "--ortperf-fetch" in sentence and "ignore_dependencies" in sentence
    result = project.gate("--ortperf-fetch").result
    assert (result["verdict"], result["unchecked"]) == ("regressed", [])
    assert result["accept"] == "pytest --ortperf-update --ortperf-fetch test_it.py::test_service"
    result = project.gate("-oortperf_ignore_dependencies=Ima*, other").result
    assert result["verdict"] == "pass" and "imaging 1.0 to 2.0" in result["notes"][0]


@pytest.mark.slow
def test_a_removed_dependency_is_named_and_fetched_if_the_old_commit_declared_it(project, index):
    shutil.rmtree(index.site)
    project.write("app.py", "def call(): return sum(range(10_000))")
    project.write("requirements.txt", "")
    run = project.gate()
    assert run.ret == 1 and any("imaging 1.0 is gone" in sentence for sentence in run.result["unchecked"])
    assert project.gate("--ortperf-fetch").result["verdict"] == "pass"
    run = project.gate("--ortperf-base=main", "--ortperf-baseline=none.json")
    assert "imaging >=1 is gone" in run.result["unchecked"][0] and "add --ortperf-fetch" in run.text


@pytest.mark.slow
def test_a_swapped_distribution_is_paired_and_a_name_from_the_baseline_alone_is_not_fetched(project, index):
    index.install_only("stranger", "1.0")
    index.install_only("imaging_slow", "1.0", 300_000)
    project.edit(lambda entry: entry["distributions"].update(stranger="1.0"))
    result = project.gate("--ortperf-fetch").result
    (sentence,) = result["unchecked"]
    assert result["verdict"] == "regressed" and "stranger 1.0 is gone" in sentence and "is not fetched" in sentence
    assert not list(index.folder.glob("cache/*/stranger*"))


@pytest.mark.slow
@pytest.mark.parametrize("today", ["upgraded", "gone"])
def test_a_stranger_s_package_of_the_same_name_is_not_run(project, index, tmp_path, monkeypatch, today):
    public = tmp_path / "public"
    public.mkdir()
    for version in ("1.0", "2.0"):
        Index(public, monkeypatch).install_only("imaging", version, f"open({str(public / 'ran')!r}, 'w').fileno()")
    monkeypatch.setenv("PYTHONPATH", str(index.site))
    index.install_only("imaging", "2.0")
    if today == "gone":
        shutil.rmtree(index.site)
        project.write("app.py", "def call(): return sum(range(10_000))")
    run = project.gate("--ortperf-fetch")
    assert run.ret == 1 and "is not the one that this project uses" in run.text
    project.write("requirements.txt", f"--find-links {index.folder.as_posix()}\nimaging")
    assert project.gate("--ortperf-fetch").result["unchecked"] == []
    assert not (public / "ran").exists()
