"""A checkout is filled again for each process. It then holds its layout alone, and nothing outside it is touched."""

import os
import stat
import subprocess
import sys
import types
from dataclasses import replace

import pytest

from pytest_ortperf.host.system import HOST
from pytest_ortperf.host.system.windows import WindowsHost
from pytest_ortperf.sides import checkout as checkout_module
from pytest_ortperf.sides.checkout import Checkout
from pytest_ortperf.sides.environment import Mirror, make_environment
from pytest_ortperf.sides.installation import Installation
from pytest_ortperf.sides.layout import Placed


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "data").mkdir(parents=True)
    (tmp_path / "root" / "data" / "orders.csv").write_text("orders")
    (tmp_path / "root" / "size.txt").write_text("1")
    return tmp_path / "root"


@pytest.fixture(params=["real links", "fake junctions"])
def host(request, root, tmp_path, monkeypatch):
    if request.param == "real links":
        try:
            HOST.link(root, tmp_path / "probe")
        except OSError:
            pytest.skip("no link can be made here, as under Wine 8")
        return HOST
    if os.name == "nt":
        pytest.skip("the fake is made of symbolic links")
    real_lstat = os.lstat

    def lstat(path, **keywords):
        """To Python on Windows a junction is a folder with a tag."""
        status = real_lstat(path, **keywords)
        if not stat.S_ISLNK(status.st_mode):
            return status
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return types.SimpleNamespace(**fields | {"st_mode": stat.S_IFDIR | 0o777, "st_reparse_tag": 0xA0000003})

    monkeypatch.setitem(sys.modules, "_winapi", types.SimpleNamespace(CreateJunction=os.symlink))
    monkeypatch.setattr(checkout_module, "os", types.SimpleNamespace(**vars(os) | {"lstat": lstat}))
    monkeypatch.setattr(checkout_module, "HOST", WindowsHost())
    return WindowsHost()


def test_what_the_code_has_changed_or_made_does_not_reach_the_next_process(root, tmp_path):
    checkout = Checkout(tmp_path / "side", root)
    layout = {"size.txt": Placed(str(root / "size.txt"))}
    checkout.fill(layout)
    (checkout.folder / "size.txt").write_text("9")
    (checkout.folder / "cache").mkdir()
    (checkout.folder / "cache" / "table").write_text("made")
    assert sorted(checkout.made()) == ["cache/table", "size.txt"]
    checkout.fill(layout)
    assert os.listdir(checkout.folder) == ["size.txt"]
    assert (checkout.folder / "size.txt").read_text() == "1"


def test_clearing_enters_no_linked_folder(host, root, tmp_path):
    checkout = Checkout(tmp_path / "side", root)
    checkout.fill({"data": Placed(str(root / "data"), is_linked=True)})
    assert os.listdir(checkout.folder / "data") == ["orders.csv"]
    checkout.fill({"data/new.txt": Placed(str(root / "size.txt"))})
    assert os.listdir(checkout.folder / "data") == ["new.txt"]
    assert os.listdir(root / "data") == ["orders.csv"]


def test_an_absolute_link_into_the_repository_leads_into_the_checkout(host, root, tmp_path):
    host.link(root / "data", root / "latest")
    checkout = Checkout(tmp_path / "side", root)
    checkout.fill({name: Placed(str(root / name)) for name in ("latest", "data", "data/orders.csv")})
    assert (checkout.folder / "latest").resolve() == (checkout.folder / "data").resolve()


@pytest.mark.parametrize(("given", "plain"), [(r"\\?\C:\repo", r"C:\repo"), (r"\\?\UNC\host\share", r"\\host\share")])
def test_the_target_of_a_junction_is_read_without_its_prefix(monkeypatch, given, plain):
    with monkeypatch.context() as patches:
        patches.setattr(os, "readlink", lambda place: given)
        assert WindowsHost().read_link("latest") == plain


@pytest.mark.skipif(os.name != "nt", reason="only there is a console script a program")
def test_a_console_script_s_launcher_starts_the_side_s_interpreter(tmp_path):
    from distlib.scripts import ScriptMaker

    (tmp_path / "which").write_text("#!python\nimport sys; print(sys.executable)")
    ScriptMaker(str(tmp_path), str(tmp_path / "scripts")).make("which")
    original = replace(Installation.of(sys.executable), prefix=tmp_path, scripts=tmp_path / "scripts", sites=())
    python = make_environment(Mirror(original, "nowhere", "nowhere"), tmp_path / "a folder with a longer name")
    launcher = os.path.join(os.path.dirname(python), "which.exe")
    assert subprocess.run([launcher], capture_output=True, text=True, input="").stdout.strip() == python
