"""Which project is made, what its change does, and how it is gated."""

import random
from dataclasses import dataclass

INSTALLS = ("none", "flat", "src", "editable", "wheel", "uv")
TESTS = ("plain", "class", "unittest", "async", "parametrised", "stateful", "cached", "mocks")
FIXTURE_TESTS = ("call", "benchmark", "command", "factory")
CHANGES = ("none", "harmless", "harmless", "work", "work", "memory")
OWN_ROUTES = ("code", "import", "variable", "option", "data", "model", "fixture", "test")
SHARED_ROUTES = ("pin", "lock", "plugin", "extension", "ignored")
# The variable that turns each feature of the system off.
SWITCHES = {"fork": "ORTPERF_NO_FORK", "landlock": "ORTPERF_NO_LANDLOCK", "proc": "ORTPERF_PORTABLE"}


@dataclass(frozen=True)
class Draw:
    install: str
    test: str
    change: str
    route: str  # by which the change reaches the test
    reference: str
    is_auto: bool = False  # The test has no marker.
    without: tuple[str, ...] = ()
    style: int = 0  # It picks among the ways to write one route.

    def __str__(self):
        words = [self.install, self.test, f"{self.change} by {self.route} {self.style}", self.reference]
        words += ["auto"] * self.is_auto + [f"no {feature}" for feature in self.without]
        return ", ".join(words)

    @property
    def is_installed(self):
        return self.install in ("editable", "wheel", "uv")

    @property
    def has_a_model(self):
        return self.is_auto or self.route == "model" or self.has_an_ignored_model

    @property
    def has_an_ignored_model(self):
        return self.route == "ignored" and self.style % 2 == 0


def draw(seed, number, shared=True):
    """Without `shared`, only the project's own files change, and the system has all its features."""
    rng = random.Random(f"{seed} {number}")
    test = rng.choice(TESTS + FIXTURE_TESTS)
    return Draw(
        install=rng.choice(INSTALLS),
        test=test,
        change=rng.choice(CHANGES),
        route=rng.choice(OWN_ROUTES + SHARED_ROUTES * 2 if shared else OWN_ROUTES),
        reference=rng.choice(("baseline", "base")),
        is_auto=test in TESTS and rng.random() < 0.25,
        without=tuple(feature for feature in SWITCHES if shared and rng.random() < 0.3),
        style=rng.randrange(6),
    )
