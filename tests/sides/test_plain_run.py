"""Each side is the user's own command on its own commit, and gets none of the other's defaults."""

import pytest
from project import verdicts

APP = "def work(size): return sum(range(size * 20_000))"
TEST = "import app\n@pytest.mark.ortperf\ndef test_it(size): assert app.work(size * 30 // 30) is not None"
CONFTEST = """
    import os, pytest
    os.environ.setdefault("SHOP_SIZE", "1")
    def pytest_addoption(parser):
        parser.addoption("--size", type=int, default=1)
        parser.addoption("--times", type=int)
    @pytest.fixture
    def size(pytestconfig):
        return int(os.environ["SHOP_SIZE"]) * pytestconfig.getoption("size") * pytestconfig.getoption("times")
"""
BASE = ("--ortperf-base=main", "--times=2")


@pytest.fixture
def shop(project):
    project.write("app.py", APP)
    project.write("conftest.py", CONFTEST)
    project.tests(TEST)
    project.commit()
    return project


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("conftest.py", '"SHOP_SIZE", "1"', '"SHOP_SIZE", "30"'),
        pytest.param("conftest.py", "default=1", "default=30", marks=pytest.mark.slow),
        pytest.param("pytest.ini", "[pytest]", "[pytest]\naddopts = --size=30", marks=pytest.mark.slow),
    ],
)
def test_the_old_side_has_its_own_defaults(shop, file, old, new):
    shop.replace(file, old, new)
    assert verdicts(shop.gate(*BASE).result)["infer"] == "regressed"


@pytest.mark.slow
def test_a_smaller_input_does_not_hide_slower_code(shop):
    shop.replace("app.py", "20_000", "400_000")
    shop.replace("test_it.py", "size * 30 //", "size * 15 //")
    shop.replace("test_it.py", "(size): assert", "(size): size //= 20; assert")
    assert shop.gate("--ortperf-base=main", "--times=40").result["verdict"] == "regressed"


@pytest.mark.slow
def test_a_renamed_test_is_compared_with_its_old_self(shop):
    shop.replace("test_it.py", "def test_it", "def test_renamed")
    shop.replace("test_it.py", "size * 30 //", "size * 900 //")
    assert shop.gate(*BASE).result["verdict"] == "regressed"


def test_a_new_function_with_its_test_is_new_and_passes(shop):
    shop.write("app.py", f"{APP}\ndef feature(): return sorted(range(9000))")
    shop.tests("from app import feature\n@pytest.mark.ortperf\ndef test_feature(): feature()", name="test_feature")
    run = shop.gate(*BASE, "test_feature.py")
    assert (run.ret, run.result["verdict"]) == (0, "new")


@pytest.mark.slow
def test_sides_that_share_a_file_outside_take_turns(project, tmp_path):
    project.tests(f"""
        import os, time
        @pytest.mark.ortperf
        def test_it():
            os.mkdir({str(tmp_path / "lock")!r})
            time.sleep(0.05)
            os.rmdir({str(tmp_path / "lock")!r})
        """)
    project.commit()
    project.write("notes.txt", "a change")
    run = project.gate("--ortperf-base=main")
    assert (run.ret, run.result["reference"]) == (0, "commit")


@pytest.mark.slow
def test_the_old_side_makes_its_own_cache_of_data(project):
    """With today's cache it would do today's work, and the two would agree."""
    project.write(
        "app.py",
        """
        import pathlib
        CACHE = pathlib.Path("ignored/rounds.txt")
        if not CACHE.exists():
            CACHE.parent.mkdir(exist_ok=True)
            CACHE.write_text("20000")
        def work(): return sum(range(int(CACHE.read_text())))
        """,
    )
    project.tests("import app\n@pytest.mark.ortperf\ndef test_it(): app.work()")
    project.commit()
    project.replace("app.py", '"20000"', '"900000"')
    assert project.run().ret == 0  # The cache is then the user's before the gate starts.
    assert verdicts(project.gate("--ortperf-base=main").result)["infer"] == "regressed"


def test_an_ignored_file_whose_pointer_has_moved_is_unchecked(project):
    project.write("ignored/rounds.txt", "20000")
    project.write("ignored.dvc", "outs:\n- md5: 0123456789abcdef\n  path: ignored\n")
    project.tests("@pytest.mark.ortperf\ndef test_it(): sum(range(int(open('ignored/rounds.txt').read())))")
    project.commit()
    project.replace("ignored.dvc", "0123", "3210")
    run = project.gate("--ortperf-base=main")
    (sentence,) = run.result["unchecked"]
    assert run.ret == 1 and "ignored/rounds.txt" in sentence and "ignored.dvc" in sentence
