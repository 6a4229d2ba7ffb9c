"""Sharing out a measured change. The comparison says how large it is, and two profiles only where it lies."""

from collections.abc import Collection, Sequence

import msgspec

from ..results import Check, OperatorChange

_WORTH_A_ROW = 0.1  # of the change
# Of a row's own time: how far two profiles differ by noise, and how little counts where its work is known to differ.
_NOISE, _NOISE_IF_TOUCHED = 0.25, 0.02
_TIMES = ("infer", "decode", "first_token", "throughput")


def change_to_explain(checks: Sequence[Check]) -> Check | None:
    """The change in the time of a call that is clearest, unless noise could explain them all."""
    timed = [check for check in checks if check.metric in _TIMES and check.value and check.against]
    timed = [check for check in timed if check.verdict == "regressed" or not (check.low or 0) <= 1 <= (check.high or 1)]
    return max(timed, key=lambda check: (check.verdict == "regressed", check.ratio or 1), default=None)


def apportion(
    profiled: Sequence[OperatorChange], touched: Collection[str], measured: Check, most: int
) -> list[OperatorChange]:
    """Rows that add up to the measured change, the largest first. Those beyond `most` share one last row.

    `touched` names the rows whose work is known to differ.
    """
    before, after = measured.against or 0, measured.value or 0
    change, rows = after - before, _scaled(profiled, before, after)
    if not change:
        return []

    def share(row: OperatorChange) -> float:
        return row.added_ms / change

    def stands_out(row: OperatorChange) -> bool:
        own = abs(row.added_ms) / max(min(row.ms_before, row.ms_after), 1e-9)
        if row.type in touched:
            return own > _NOISE_IF_TOUCHED
        return decided and own > _NOISE and abs(share(row)) >= _WORTH_A_ROW

    decided = measured.verdict in ("regressed", "improved")
    real = list(filter(stands_out, rows))
    if sum(map(share, real)) < 0.5:  # it is spread thinly, or was noise after all
        real = [row for row in rows if row in real or share(row) > 0] if decided else []
    along = sum(share(row) for row in real if share(row) > 0)
    stretch = (1 - sum(map(share, real)) + along) / (along or 1)
    real = sorted((_stretched(row, stretch) if share(row) > 0 else row for row in real), key=lambda r: -abs(share(r)))
    named = [row for row in real[:most] if abs(share(row)) >= _WORTH_A_ROW or row is real[0]]
    rest = real[len(named) :]
    last = rest[0] if len(rest) == 1 else _together(f"{len(rest)} others", rest)
    return sorted(named, key=lambda row: -share(row)) + [last] * (abs(share(last)) >= _WORTH_A_ROW / 2)


def _scaled(rows: Sequence[OperatorChange], before: float, after: float) -> list[OperatorChange]:
    """Each profile ran at a speed of its own, so only its shares are used."""
    whole = _together("", rows)
    old, new = before / (whole.ms_before or 1), after / (whole.ms_after or 1)
    return [msgspec.structs.replace(row, ms_before=row.ms_before * old, ms_after=row.ms_after * new) for row in rows]


def _stretched(row: OperatorChange, factor: float) -> OperatorChange:
    if row.added_ms > 0:
        return msgspec.structs.replace(row, ms_after=row.ms_before + row.added_ms * factor)
    return msgspec.structs.replace(row, ms_before=row.ms_after - row.added_ms * factor)


def _together(name: str, rows: Sequence[OperatorChange]) -> OperatorChange:
    return OperatorChange(
        name, *(sum(getattr(r, field) for r in rows) for field in OperatorChange.__struct_fields__[1:])
    )
