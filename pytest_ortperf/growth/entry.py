"""The way into a scaling gate."""

from typing import Any

from ..request import Outcome, Request


def scale(request: Request, *arguments: Any) -> Outcome:
    from .scaling import assess_scaling  # pytest's own process imports this module only to name its function.

    return assess_scaling(request, *arguments)
