"""How a subject is called: in a loop, token after token, by several callers, or on a schedule."""

from ..settings import Settings
from .generation import Generation
from .loop import Loop as Scenario
from .paced import Callers, Rate

__all__ = ["Scenario", "scenario_of"]

# By the setting that asks for each. The first that is set wins.
SCENARIOS: dict[str, type[Scenario]] = {"generate": Generation, "rate": Rate, "callers": Callers}


def scenario_of(settings: Settings) -> Scenario:
    for name, scenario in SCENARIOS.items():
        if getattr(settings, name):
            return scenario(settings)
    return Scenario(settings)
