"""Ways of calling. Each says how its calls are timed and paired, and by which clocks and figures they are judged."""

from ..settings import Settings
from .generation import Generation
from .loop import Loop as Way
from .paced import Callers, Rate

__all__ = ["Way", "way_of"]

# By the setting that asks for each. The first that is set wins.
WAYS: dict[str, type[Way]] = {"generate": Generation, "rate": Rate, "callers": Callers}


def way_of(settings: Settings) -> Way:
    return next((way for name, way in WAYS.items() if getattr(settings, name)), Way)(settings)
