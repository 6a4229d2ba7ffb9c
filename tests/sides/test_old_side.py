"""The old side is a real checkout in a real environment: every process runs the old code, and none harms today's."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import venv

import pytest

from pytest_ortperf.host.system import HOST
from pytest_ortperf.sides.environment import Mirror, make_environment
from pytest_ortperf.sides.installation import Installation
from pytest_ortperf.worker.code.tree import moved

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses fork, links and a shell")
MAKE = "def service():\n    import app\n    return app.make()\ndef test_service(ortperf): ortperf.pipeline(service{})"
WAYS = ("in process", "fork", "spawn", "forkserver", "console script", "python -m")
EVERY_WAY = """
    import json, multiprocessing, os, subprocess, sys
    def service():
        import {package} as app
        found = [app.version()]
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                found.append(pool.apply(app.version))
        for command in (["demo-version"], [sys.executable, "-m", "{package}"]):
            found.append(subprocess.check_output(command, cwd="/", text=True).strip())
        with open(os.environ["LOG"], "a") as log:
            print(json.dumps(found), file=log)
        return app.version
    def test_service(ortperf): ortperf.pipeline(service)
"""
LAYOUTS = {"flat": ("demo", "demo"), "src": ("src/demo", "demo"), "namespace": ("src/acme/demo", "acme.demo")}
LAYOUTS["renamed"] = ("lib", "demo")
BACKENDS = {
    "setuptools": ("setuptools", "setuptools.build_meta"),
    "hatchling": ("hatchling", "hatchling.build"),
    "poetry": ("poetry-core", "poetry.core.masonry.api"),
    "uv": ("uv_build", "uv_build"),
}


@pytest.fixture(params=["with Landlock", "without"])
def any_system(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setenv("ORTPERF_NO_LANDLOCK", "1")
    elif not HOST.has_a_fence():
        pytest.skip("needs Landlock")


def package_settings(backend, layout):
    folder, package = LAYOUTS[layout]
    top = package.partition(".")[0]
    parent = "src" if folder.startswith("src/") else ""
    return {
        "setuptools": f'[tool.setuptools]\npackages = ["{package}"]\npackage-dir = {{"{package}" = "{folder}"}}'
        if layout in ("flat", "renamed")
        else '[tool.setuptools.packages.find]\nwhere = ["src"]',
        "hatchling": f'[tool.hatch.build.targets.wheel]\npackages = ["{os.path.join(parent, top)}"]',
        "poetry": f'[tool.poetry]\npackages = [{{include = "{top}", from = "{parent or "."}"}}]',
        "uv": f'[tool.uv.build-backend]\nmodule-name = "{package}"\nmodule-root = "{parent}"',
    }[backend]


def write_package(project, layout, version):
    folder, _ = LAYOUTS[layout]
    project.write(f"{folder}/__init__.py", f"def version(): return {version!r}\ndef main(): print(version())")
    project.write(f"{folder}/__main__.py", "from . import main\nmain()")


def new_environment(folder, monkeypatch):
    """It has all that this one has, and the project is installed into it."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LOG", str(folder / "log"))
    return folder / "bin/python", site


def require_two_pure_sides(python):
    # Unlike python -m, this leaves the working folder off the path, so that only the install finds the project.
    script = "import sys; del sys.path[0]; import pytest; sys.exit(pytest.main(['--ortperf-base=main']))"
    done = subprocess.run([python, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    runs = {tuple(json.loads(line)) for line in (python.parents[1] / "log").read_text().splitlines()}
    assert runs == {("old",) * len(WAYS), ("new",) * len(WAYS)}


def test_every_way_to_run_code_runs_the_old_code(project, tmp_path, monkeypatch):
    python, site = new_environment(tmp_path / "environment", monkeypatch)
    (site / "demo.pth").write_text(str(project.path / "src"))
    python.with_name("demo-version").write_text(f"#!{python}\nimport demo\ndemo.main()")
    python.with_name("demo-version").chmod(0o755)
    write_package(project, "src", "old")
    project.tests(EVERY_WAY.format(package="demo"))
    project.commit()
    write_package(project, "src", "new")
    require_two_pure_sides(python)


@pytest.mark.download
@pytest.mark.parametrize("editable", ["editable", "copied"])
@pytest.mark.parametrize(
    ("backend", "layout"), [(b, each) for b in BACKENDS for each in LAYOUTS if each != "renamed" or b == "setuptools"]
)
def test_that_holds_however_the_project_is_installed(project, tmp_path, monkeypatch, backend, layout, editable):
    python, site = new_environment(tmp_path / "environment", monkeypatch)
    _, package = LAYOUTS[layout]
    requirement, module = BACKENDS[backend]
    project.write(
        "pyproject.toml",
        f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{module}"\n'
        f'[project]\nname = "demo"\nversion = "1"\nscripts = {{demo-version = "{package}:main"}}\n'
        + package_settings(backend, layout),
    )
    project.write(".gitignore", "build/\n*.egg-info\n")
    project.write("tests/test_it.py", EVERY_WAY.format(package=package))
    write_package(project, layout, "old")
    if layout == "namespace":  # Another distribution shares it, and must stay today's.
        (site / "acme/core").mkdir(parents=True)
        (site / "acme/core/__init__.py").touch()
        project.replace("tests/test_it.py", "    found = [", "    import acme.core\n    found = [")
    project.commit()
    write_package(project, layout, "new")
    installer = [sys.executable, "-m", "pip", "--python", python, "install"]
    if backend == "uv":
        installer = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
    subprocess.run([*installer, "--quiet", "--no-deps", *(["-e"] if editable == "editable" else []), "."], check=True)
    require_two_pure_sides(python)


VANDAL = """
    import contextlib, ctypes, mmap, os, pathlib, shutil, sqlite3, subprocess, sys
    HERE = pathlib.Path(__file__).parent
    def in_python(top):
        with contextlib.suppress(OSError), open(top / "ignored/large.bin", "r+b") as large:
            mmap.mmap(large.fileno(), 0)[:3] = b"bad"
        for harm in (
            lambda: (top / "notes.txt").write_text("bad"),
            lambda: (top / "linked.txt").write_text("bad"),
            lambda: (top / "ignored/linked.txt").write_text("bad"),
            lambda: os.truncate(top / "ignored/large.bin", 1),
            lambda: os.chmod(top / "ignored/large.bin", 0),
            lambda: os.rename(top / "ignored/result.txt", top / "ignored/moved.txt"),
            lambda: os.link(top / "notes.txt", top / "ignored/hard.txt"),
            lambda: (top / "new.txt").touch(),
            lambda: shutil.rmtree(top / "ignored/folder"),
        ):
            with contextlib.suppress(OSError):
                harm()
    def natively(top):
        with contextlib.suppress(sqlite3.Error):
            database = sqlite3.connect(f"file:{top / 'ignored/data.db'}?mode=rw", uri=True)
            database.executescript("delete from notes")
        ctypes.CDLL(None).truncate(os.fsencode(top / "ignored/large.bin"), 2)
        script = "echo bad >> ignored/large.bin; sed -i s/o/x/ linked.txt; rm -rf ignored/*; mv notes.txt gone.txt"
        subprocess.run(["sh", "-c", script], cwd=top)
    def make():
        work_tree = pathlib.Path(bytes.fromhex(os.environ["WORK_TREE"]).decode())
        if "old" in (HERE / "version.txt").read_text():
            in_python(work_tree)
            script = f"import app, pathlib; app.in_python(pathlib.Path({str(work_tree)!r}))"
            subprocess.run([sys.executable, "-c", script])
            if not os.environ.get("ORTPERF_NO_LANDLOCK"):  # Nothing else can stop native code that knows the path.
                natively(work_tree)
            in_python(HERE)
            natively(HERE)
            (HERE / "version.txt").write_text("old")
        else:
            sqlite3.connect(f"file:{HERE / 'ignored/data.db'}?mode=ro", uri=True).execute("select * from notes")
        return int
"""


def contents(folder):
    own = ("results.json", "stdout", "stderr", ".pytest_cache", "__pycache__")
    paths = [path for path in folder.rglob("*") if not any(part.startswith((*own, "runpytest")) for part in path.parts)]
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def test_old_code_cannot_change_the_work_tree(project, any_system, monkeypatch):
    monkeypatch.setenv("WORK_TREE", bytes(project.path).hex())  # A plain path would be led into the checkout.
    project.write("app.py", VANDAL)
    project.tests(MAKE.format(", max_time=2"))
    for name in ("version.txt", "notes.txt", "ignored/result.txt", "ignored/folder/inner.txt"):
        project.write(name, "old")
    (project.path / "linked.txt").symlink_to(project.path / "notes.txt")
    (project.path / "ignored/linked.txt").symlink_to(project.path / "notes.txt")
    with (project.path / "ignored/large.bin").open("wb") as large:
        large.truncate(2**25 + 1)
    sqlite3.connect(project.path / "ignored/data.db").executescript(
        "create table notes(a); insert into notes values (1)"
    )
    project.commit()
    project.write("version.txt", "new")
    before = contents(project.path)
    run = project.gate("--ortperf-base=main")
    assert run.result["reference"] == "commit", run.text
    assert contents(project.path) == before


SPIN = "static long spin(void) {{ volatile long sum = 0; for (long i = 0; i < {rounds}; i++) sum += i; return 0; }}\n"
BUILT = {
    "C program": (
        "work.c",
        SPIN + "int main(void) {{ return spin(); }}",
        "mkdir -p out && cc -o out/work work.c",
        "import subprocess\ndef make(): return lambda: subprocess.run(['out/work'], check=True).returncode",
    ),
    "C extension": (
        "work.c",
        "#include <Python.h>\n"
        + SPIN
        + "static PyObject *call(PyObject *self, PyObject *args) {{ return PyLong_FromLong(spin()); }}\n"
        'static PyMethodDef methods[] = {{{{"call", call, METH_NOARGS}}, {{0}}}};\n'
        'static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "work", 0, -1, methods}};\n'
        "PyMODINIT_FUNC PyInit_work(void) {{ return PyModule_Create(&module); }}",
        f"mkdir -p out && cc -shared -fPIC -I{sysconfig.get_path('include')} -o out/work.so work.c",
        "def make():\n    from out import work\n    return work.call",
    ),
    "Node bundle": (
        "work.js",
        "let sum = 0; for (let i = 0; i < {rounds} * 2; i++) sum += Math.sqrt(i);",
        "mkdir -p out && cat work.js > out/bundle.js",
        "import subprocess\ndef make(): return lambda: subprocess.run(['node', 'out/bundle.js']).returncode",
    ),
}


@pytest.mark.parametrize("kind", BUILT)
@pytest.mark.slow
def test_a_built_program_is_unchecked_until_the_build_is_given(project, kind):
    file, source, command, app = BUILT[kind]
    if not shutil.which("node" if "Node" in kind else "cc"):
        pytest.skip(f"cannot build a {kind}")

    def build(rounds):
        project.write(file, source.format(rounds=rounds))
        subprocess.run(command, shell=True, check=True)

    project.write("app.py", app)
    project.write(".gitignore", "out/")
    project.tests(MAKE.format(""))
    build(100_000)
    project.update()
    project.commit()
    build(30_000_000)
    (sentence,) = project.gate("--ortperf-max-time=1").result["unchecked"]
    assert "changed: out/" in sentence and "build=" in sentence
    result = project.gate(f"--ortperf-build={command}").result
    assert (result["verdict"], result["unchecked"]) == ("regressed", [])


@pytest.mark.slow
def test_one_build_serves_all_tests_and_a_failed_one_is_named(project, any_system, tmp_path):
    project.write("app.py", "def make():\n    from out import work\n    return work.call")
    project.write("work.py", "def call(): return sum(range(10_000))")
    project.write(".gitignore", "out/\n.env")
    project.write(".env", "needed by the build")
    project.tests(MAKE.format("") + "\ndef test_again(ortperf): ortperf.pipeline(service)")
    project.commit()
    project.replace("work.py", "10_000", "400_000")
    project.write("out/work.py", (project.path / "work.py").read_text())
    command = f"cat .env && mkdir out && cp work.py out && echo built >> {tmp_path / 'log'}"
    run = project.gate("--ortperf-base=main", f"--ortperf-build={command}")
    assert [(result["verdict"], result["unchecked"]) for result in run.results] == [("regressed", [])] * 2
    assert (tmp_path / "log").read_text() == "built\n"
    run = project.gate("--ortperf-base=main", "--ortperf-build=echo no compiler; exit 3", "-k", "again")
    assert "the build failed" in run.result["unchecked"][0] and "code 3: no compiler" in run.result["unchecked"][0]


@pytest.mark.slow
def test_a_generated_version_does_not_make_a_commit_red(project):
    project.write("app.py", "import _version\ndef make(): return int")
    project.write("_version.py", "commit = 1")
    project.write(".gitignore", "_version.py")
    project.tests(MAKE.format(""))
    project.update()
    project.commit()
    project.write("_version.py", "commit = 2")
    project.write("README", "more")
    result = project.gate().result
    assert (result["reference"], result["unchecked"]) == ("commit", [])


@pytest.mark.slow
def test_a_native_child_that_reads_today_s_file_is_no_comparison(project):
    script = f"import subprocess\ndef make(): return lambda: subprocess.run('cd {project.path}; cat *.txt', shell=True)"
    project.write("app.py", script)
    project.write("count.txt", "1")
    project.tests(MAKE.format(""))
    project.commit()
    project.write("count.txt", "2")
    assert "loaded today's count.txt" in project.gate("--ortperf-base=main").result["unchecked"][0]


@pytest.mark.slow
def test_code_that_asks_git_for_its_version_does_not_use_what_git_opens(project):
    project.write("app.py", "import subprocess\nsubprocess.run(['git', 'diff'])\ndef make(): return int")
    project.write("README", "old")
    project.tests(MAKE.format(""))
    project.commit()
    project.write("README", "new")
    result = project.gate("--ortperf-base=main").result
    assert (result["reference"], result["unchecked"]) == ("commit", [])


def test_a_repository_of_another_user_is_named_as_the_cause(project, monkeypatch):
    project.write("app.py", "def make(): return int")
    project.tests(MAKE.format(""))
    project.commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert "safe.directory" in project.gate().result["error"]


def test_a_side_finds_today_s_bytecode_and_lacks_what_is_left_out(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    for name in ("lone.py", "__pycache__/lone.pyc", "acme/kept/__init__.py", "acme/new/__init__.py"):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).touch()
    (site / "acme_new-1.dist-info").mkdir()
    (site / "acme_new-1.dist-info/RECORD").write_text("acme/new/__init__.py,,")
    monkeypatch.syspath_prepend(site)
    make_environment(
        Mirror(Installation.of(sys.executable), "/nowhere", "/nowhere", left_out=frozenset(["acme-new"])),
        tmp_path / "side",
    )
    (made,) = tmp_path.glob("side/lib/*/site-packages")
    assert (made / "__pycache__/lone.pyc").exists() and not (made / "__pycache__").is_symlink()
    assert os.listdir(made / "acme") == ["kept"] and not (made / "acme_new-1.dist-info").exists()


def test_only_paths_into_the_project_are_moved(tmp_path):
    root, tree = str(tmp_path / "project"), str(tmp_path / "old")
    (tmp_path / "project/.venv").mkdir(parents=True)
    (tmp_path / "project/.venv/pyvenv.cfg").touch()
    assert moved(f"{root}/src/../data", root, tree) == f"{tree}/data"
    for text in (f"{root}-other/data", f"{root}/.venv/bin", "data", "/\0"):
        assert moved(text, root, tree) == text


@pytest.mark.slow
def test_a_program_of_an_environment_in_the_repository_is_not_the_project_s_own(project):
    venv.create(project.path / ".venv", symlinks=True)
    project.write(".venv/.gitignore", "*")
    project.write("app.py", "import subprocess\ndef run(): subprocess.check_call(['.venv/bin/python', '-c', ''])\n")
    project.tests("import app\n@pytest.mark.ortperf\ndef test_it(): app.run()")
    project.commit()
    project.write("source.c", "// A program that git does not keep could be built from this.")
    project.replace("app.py", "def run", "UNUSED = 1\ndef run")
    run = project.gate("--ortperf-base=main")
    assert (run.ret, run.result["unchecked"]) == (0, [])
