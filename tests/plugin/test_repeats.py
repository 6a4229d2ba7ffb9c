"""Any test that passes twice in a row can be gated, and work that only its first run does is seen."""

import pytest
from project import verdicts

APP = """
    import functools
    ROUNDS = 200_000
    def work(): return sum(step * step for step in range(ROUNDS))
    cached = functools.cache(work)
"""
ONLY_ONCE = """
    import app
    pytestmark = pytest.mark.ortperf
    def test_cached(): app.cached()
    def test_import(): import tables
    @pytest.fixture
    def store(): return {}
    def test_fills_its_fixture(store): store or store.update(answer=app.work())
"""
STATEFUL = """
    import asyncio, logging, sqlite3, unittest, app, pytest_asyncio
    from unittest import mock
    pytestmark = pytest.mark.ortperf
    @pytest.fixture
    def database():
        connection = sqlite3.connect(":memory:")
        connection.execute("create table orders (id primary key)")
        yield connection
        connection.close()
    @pytest.fixture
    def send(): return mock.Mock()
    @pytest_asyncio.fixture
    async def loop(): return asyncio.get_running_loop()

    def test_folder(tmp_path): (tmp_path / "out").mkdir(); app.work()
    def test_row(database): database.execute("insert into orders values (1)"); app.work()
    def test_mock(send): send(app.work()); send.assert_called_once()
    def test_log(caplog): logging.warning(app.work()); assert len(caplog.records) == 1
    def test_output(capsys): print(app.work()); assert capsys.readouterr().out.count("\\n") == 1
    @pytest.mark.asyncio
    async def test_loop(loop): assert asyncio.get_running_loop() is loop and app.work()
    @pytest.mark.asyncio
    async def test_async_call(ortperf): assert ortperf.call(lambda: asyncio.sleep(0.002, 7)).value == 7
    @pytest.mark.parametrize("shop", [object(), object()], ids=repr)
    def test_unstable_id(shop): app.work()
    class Case(unittest.TestCase):
        def setUp(self): self.orders = [1]
        def test_set_up(self): self.orders.pop(); app.work()
"""


@pytest.mark.slow
def test_work_that_only_the_first_run_does_is_judged(project):
    project.write("app.py", APP)
    project.write("tables.py", "import app\nTABLE = app.work()")
    project.tests(ONLY_ONCE)
    project.commit()
    project.replace("app.py", "200_000", "3_000_000")
    found = {result["name"]: verdicts(result) for result in project.gate("--ortperf-base=main").results}
    assert found["test_cached"]["first_run"] == found["test_import"]["first_run"] == "regressed"
    assert found["test_fills_its_fixture"]["infer"] == "regressed"


def test_tests_that_use_up_their_fixtures_are_compared(project):
    project.write("app.py", APP.replace("200_000", "50_000"))
    project.tests(STATEFUL)
    project.commit()
    project.write("notes.txt", "a change")
    run = project.gate("--ortperf-base=main", "-p", "pytest_asyncio.plugin")
    assert run.ret == 0, run.text
    assert [result["reference"] for result in run.results] == ["commit"] * 10


@pytest.mark.slow
def test_log_records_are_not_the_code_s_memory(project):
    project.write("app.py", "import logging\ndef work():\n    sum(range(1000))\n")
    project.tests("import app\n@pytest.mark.ortperf\ndef test_it(): app.work()")
    project.commit()
    project.replace("app.py", "    sum(", "    logging.warning('%s', b'x' * 100_000)\n    sum(")
    found = verdicts(project.gate("--ortperf-base=main").result)
    assert (found["ram"], found["serving_ram"]) == ("pass", "pass")


@pytest.mark.slow
def test_hypothesis_finds_a_random_generator_that_was_made_before_the_test(project):
    """It looks for the generator's owner through the garbage collector, and warns if it finds none."""
    project.tests("""
        import random, hypothesis
        GENERATOR = random.Random()
        @pytest.mark.ortperf
        def test_it(): hypothesis.register_random(GENERATOR)
        """)
    run = project.update("-W", "error")
    assert run.ret == 0, run.text


def test_a_collection_that_the_code_asks_for_covers_what_was_imported(project):
    project.tests("""
        import gc, weakref
        class Cycle:
            def __init__(self): self.itself = self
        HELD = [Cycle()]
        WATCHED = weakref.ref(HELD[0])
        @pytest.mark.ortperf
        def test_it():
            HELD.clear()
            gc.collect()
            assert WATCHED() is None
        """)
    run = project.update()
    assert run.ret == 0, run.text
