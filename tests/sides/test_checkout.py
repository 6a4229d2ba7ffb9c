"""A checkout is filled again for each process. It then holds its layout alone, and nothing outside it is touched."""

import os

import pytest

from pytest_ortperf.host.system import HOST
from pytest_ortperf.sides.checkout import Checkout
from pytest_ortperf.sides.layout import Placed


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "data").mkdir(parents=True)
    (tmp_path / "root" / "data" / "orders.csv").write_text("orders")
    (tmp_path / "root" / "size.txt").write_text("1")
    return tmp_path / "root"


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


def test_clearing_enters_no_linked_folder(root, tmp_path):
    """On Windows that is a junction."""
    checkout = Checkout(tmp_path / "side", root)
    checkout.fill({"data": Placed(str(root / "data"), is_linked=True)})
    assert os.listdir(checkout.folder / "data") == ["orders.csv"]
    checkout.fill({"data/new.txt": Placed(str(root / "size.txt"))})
    assert os.listdir(checkout.folder / "data") == ["new.txt"]
    assert os.listdir(root / "data") == ["orders.csv"]


def test_an_absolute_link_into_the_repository_leads_into_the_checkout(root, tmp_path):
    HOST.link(root / "data", root / "latest")
    checkout = Checkout(tmp_path / "side", root)
    checkout.fill({name: Placed(str(root / name)) for name in ("data", "data/orders.csv", "latest")})
    assert (checkout.folder / "latest").resolve() == (checkout.folder / "data").resolve()
