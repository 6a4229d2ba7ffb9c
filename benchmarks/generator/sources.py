"""The files of a drawn project, before its change and after.

The test's cost is the product of one factor from each route. All are 1, but for the one that a change triples.
"""

import hashlib
import textwrap

from common import family_model

CORE = """
import functools, os, pathlib
from . import tables
{imports}
HERE = pathlib.Path(__file__).parent
STEPS = {code}
{session}

{cache}
def answer(size):
    size *= STEPS * int(os.environ["SHOP_SIZE"]) * int((HERE / "size.txt").read_text()){factors}
    {run}
    tables.spend(size)
    return 42
"""
SPENDING = {
    "work": "sum(step * step for step in range(size * {steps}))",
    "kept memory": "KEPT.get(size) or KEPT.setdefault(size, b'x' * (size * 12_000_000)); sum(range(900_000))",
    "passing memory": "b'x' * (size * 12_000_000); sum(range(900_000))",
}
SESSION = """
import numpy, onnxruntime
SESSION = onnxruntime.InferenceSession({path})
FEED = {{"v0": numpy.ones(SESSION.get_inputs()[0].shape, "f")}}
"""
CONFTEST = """
import os, pathlib, pytest
{variable}

def pytest_addoption(parser):
    parser.addoption("--size", type=int, default={option})

@pytest.fixture(scope="{scope}")
def size(pytestconfig):
    return {fixture} * pytestconfig.getoption("size")
"""
TEST_BODIES = {
    "plain": """
        {mark}
        def test_answer(size):
            assert answer(size * {n}) == 42""",
    "class": """
        {mark}
        class TestShop:
            def setup_method(self):
                self.asked = []
            def test_answer(self, size):
                self.asked.append(answer(size * {n}))
                assert self.asked[-1] == 42""",
    "unittest": """
        class TestShop(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def take_the_size(self, size):
                self.size = size
            def setUp(self):
                self.orders = [1]
            {mark}
            def test_answer(self):
                self.assertEqual(answer(self.size * self.orders.pop() * {n}), 42)""",
    "async": """
        {mark}
        @pytest.mark.asyncio
        async def test_answer(size):
            await asyncio.sleep(0)
            assert answer(size * {n}) == 42""",
    "parametrised": """
        {mark}
        @pytest.mark.parametrize("shop", [object()], ids=repr)
        @pytest.mark.parametrize("times", [{n}], ids=["usual"])
        def test_answer(size, shop, times):
            assert answer(size * times) == 42""",
    "stateful": """
        {mark}
        def test_answer(size, tmp_path, caplog):
            (tmp_path / "out").mkdir()
            logging.warning("%d", answer(size * {n}))
            assert len(caplog.records) == 1""",
    "mocks": """
        {mark}
        def test_answer(size, monkeypatch):
            monkeypatch.setenv("PATH", "")
            with mock.patch("time.perf_counter", return_value=0), mock.patch("subprocess.run") as run:
                run(answer(size * {n}))
            run.assert_called_once_with(42)""",
    "call": """
        def test_answer(ortperf, size):
            assert ortperf.call(lambda: answer(size * {n})).value == 42""",
    "benchmark": """
        {mark}
        def test_answer(benchmark, size):
            assert benchmark(answer, size * {n}) == 42""",
    "command": """
        def test_answer(ortperf, size):
            ortperf.command([*{python}, "-m", "shop", str(size * {n})], env={variables})""",
    "factory": """
        def make(size):
            return lambda: answer(size * {n})
        def test_answer(ortperf, size):
            ortperf.pipeline(make, args=(size,))""",
}
TEST_BODIES["cached"] = TEST_BODIES["plain"]
EXTENSION = """
#include <Python.h>
static PyObject *size(PyObject *self, PyObject *none) {{ return PyLong_FromLong({n}); }}
static PyMethodDef methods[] = {{{{"size", size, METH_NOARGS}}, {{0}}}};
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "fast", 0, -1, methods}};
PyMODINIT_FUNC PyInit_fast(void) {{ return PyModule_Create(&module); }}
"""
LOCKS = (
    ("poetry.lock", '[[package]]\nname = "gears"\nversion = "{}"\n'),
    ("pylock.toml", 'lock-version = "1.0"\n[[packages]]\nname = "gears"\nversion = "{}"\n'),
)
IGNORED = "__pycache__\n.pytest_cache\n.venv\nbuild\n*.egg-info\n*.so\n/store/*\n!/store/*.dvc\n"
# By its release, the factor of each of the index's two distributions.
RELEASES = {"1.0": 1, "1.1": 1, "3.0": 3}


class Sources:
    """`is_changed` picks the later commit. `index` is the folder with the wheels of its dependencies."""

    def __init__(self, draw, is_changed, index):
        self.draw = draw
        self._index = index
        self._change = draw.change if is_changed else "none"
        is_under_src = draw.install == "src" or (draw.is_installed and draw.style < 3)
        self.package = "src/shop" if is_under_src else "shop"
        self.tests = "." if draw.install == "none" else "tests"
        self.dependency = {"pin": "gears", "lock": "gears", "plugin": "sprocket"}.get(draw.route)
        self.release = {"none": "1.0", "harmless": "1.1"}.get(self._change, "3.0")

    def files(self):
        found = {".gitignore": IGNORED, "pytest.ini": self._ini(), "pyproject.toml": self._pyproject()}
        found |= self._package() | self._tests() | self._pins() | self._extension() | self._stored()
        return found

    def build(self):
        """The shell command that compiles its extension, if it has one."""
        if self.draw.route != "extension":
            return None
        if self.draw.is_installed:
            return "python -m pip install -q --no-build-isolation --no-deps ."
        include = "$(python -c \"import sysconfig; print(sysconfig.get_path('include'))\")"
        return f'cc -shared -fPIC -I"{include}" fast.c -o {self.package}/fast.so'

    def _factor(self, *routes):
        return 3 if self.draw.route in routes and self._change in ("work", "memory") else 1

    def _written(self, route):
        """A harmless change writes the same number in another way."""
        return "01" if self._is_touched(route) else str(self._factor(route))

    def _expression(self, route):
        return "(2 - 1)" if self._is_touched(route) else str(self._factor(route))

    def _is_touched(self, route):
        return (self.draw.route, self._change) == (route, "harmless")

    def _ini(self):
        lines = ["[pytest]", f"testpaths = {self.tests}", "asyncio_default_fixture_loop_scope = function"]
        if self.draw.install == "src":
            lines.append("pythonpath = src")
        if self.draw.style % 2:
            lines.append(f"addopts = --size={self._written('option')}")
        if build := self.build():
            lines.append(f"ortperf_build = {build}")
        return "\n".join(lines) + "\n"

    def _pyproject(self):
        dependencies = []
        if self.dependency and self._pins_in_pyproject():
            dependencies = [f"{self.dependency}=={self.release}"]
        elif self.dependency:
            dependencies = [self.dependency]
        return textwrap.dedent(f"""
            [build-system]
            requires = ["setuptools"]
            build-backend = "setuptools.build_meta"
            [project]
            name = "shop"
            version = "1.0"
            dependencies = {dependencies}
            [tool.setuptools]
            packages = ["shop"]
            package-dir = {{shop = "{self.package}"}}
            package-data = {{shop = ["*.txt", "*.onnx"]}}
            [tool.uv]
            no-index = true
            no-build-isolation = true
            find-links = ["{self._index.as_posix()}"]
            """)

    def _pins_in_pyproject(self):
        return self.draw.route != "lock" and self.draw.is_installed and self.draw.style % 2 == 1

    def _pins(self):
        """uv writes its own lock."""
        if not self.dependency or self._pins_in_pyproject() or self.draw.install == "uv":
            return {}
        if self.draw.route == "lock":
            name, text = LOCKS[self.draw.style % 2]
            return {name: text.format(self.release)}
        return {"requirements.txt": f"{self.dependency}=={self.release}\n"}

    def _package(self):
        draw = self.draw
        imports = [f"import {self.dependency}"] if self.dependency else []
        factors = [f"{self.dependency}.SIZE"] if self.dependency else []
        if draw.route == "extension":
            imports.append("from . import fast")
            factors.append("fast.size()")
        if draw.route == "ignored" and not draw.has_an_ignored_model:
            factors.append('int(pathlib.Path("store/size.txt").read_text())')
        model = '"store/model.onnx"' if draw.has_an_ignored_model else 'HERE / "model.onnx"'
        core = CORE.format(
            imports="\n".join(imports),
            code=self._expression("code"),
            session=SESSION.format(path=model) if draw.has_a_model else "",
            cache="@functools.cache" if draw.test == "cached" else "",
            factors="".join(f" * {factor}" for factor in factors),
            run="SESSION.run(None, FEED)" if draw.has_a_model else "",
        )
        files = {
            "__init__.py": "",
            "__main__.py": "import sys\nfrom .core import answer\nprint(answer(int(sys.argv[1])))\n",
            "core.py": core,
            "tables.py": self._tables(),
            "size.txt": self._written("data"),
        }
        if draw.has_a_model and not draw.has_an_ignored_model:
            files["model.onnx"] = self._model()
        return {f"{self.package}/{name}": content for name, content in files.items()}

    def _tables(self):
        draw = self.draw
        kind = "work" if draw.change != "memory" else "kept memory" if draw.style % 2 else "passing memory"
        is_all_in_the_model = draw.route == "model" or draw.has_an_ignored_model
        steps = 2_000_000 if draw.test == "command" else 250_000  # An interpreter's start must not hide the work.
        spending = "pass" if is_all_in_the_model else SPENDING[kind].format(steps=steps)
        text = f"KEPT = {{}}\ndef spend(size):\n    {spending}\n"
        if draw.route != "import":
            return text
        if draw.change == "memory":
            return f"{text}TABLE = b'x' * (12_000_000 * {self._expression('import')})\n"
        return f"{text}TABLE = sum(step * step for step in range(3_000_000 * {self._expression('import')}))\n"

    def _model(self):
        """A harmless change retrains it."""
        if not (self.draw.route == "model" or self.draw.has_an_ignored_model):
            return family_model("chain", 1).SerializeToString()
        family, depth = ("weights", 4) if self.draw.change == "memory" else ("conv", 64)
        seed = int(self._change == "harmless")
        return family_model(family, depth * self._factor("model", "ignored"), seed).SerializeToString()

    def _tests(self):
        draw = self.draw
        files = {}
        variable = f"os.environ.setdefault('SHOP_SIZE', '{self._written('variable')}')"
        if draw.style % 3 == 0:
            files[".env"] = f"SHOP_SIZE={self._written('variable')}"
            variable = "os.environ.setdefault(*pathlib.Path('.env').read_text().split('='))"
        files[f"{self.tests}/conftest.py"] = CONFTEST.format(
            variable=variable,
            option=1 if draw.style % 2 else self._expression("option"),
            scope="session" if draw.style < 3 else "function",
            fixture=self._expression("fixture"),
        )
        body = textwrap.dedent(TEST_BODIES[draw.test]).format(
            mark="" if draw.is_auto else "@pytest.mark.ortperf",
            n=self._factor("test"),
            python=["uv", "run", "python"] if draw.install == "uv" else "[sys.executable]",
            variables={"PYTHONPATH": "src"} if draw.install == "src" else None,
        )
        if self._is_touched("test") and draw.style % 2:
            body = body.replace("test_answer", "test_the_answer")
        elif self._is_touched("test"):
            body = f"def test_neighbour():\n    assert len(str(2**64)) == 20\n{body}"
        head = "import asyncio, logging, sys, unittest, pytest\nfrom unittest import mock\nfrom shop.core import answer"
        files[f"{self.tests}/test_shop.py"] = f"{head}\n{body}\n"
        return files

    def _extension(self):
        if self.draw.route != "extension":
            return {}
        setup = "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('shop.fast', ['fast.c'])])\n"
        return {"fast.c": EXTENSION.format(n=self._expression("extension")), "setup.py": setup}

    def _stored(self):
        """Git keeps only the pointer. Writing the file beside it stands for `dvc pull`."""
        if self.draw.route != "ignored":
            return {}
        has_a_model = self.draw.has_an_ignored_model
        name = "model.onnx" if has_a_model else "size.txt"
        content = self._model() if has_a_model else self._written("ignored").encode()
        pointer = f"outs:\n- md5: {hashlib.md5(content).hexdigest()}\n  path: {name}\n"
        return {f"store/{name}": content, f"store/{name}.dvc": pointer}
