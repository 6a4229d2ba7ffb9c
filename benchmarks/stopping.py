"""The share of each verdict against the true change, by simulating the judge. Writes docs/verdicts.svg."""

import math
import random
from collections import Counter
from pathlib import Path

from pytest_ortperf.judge import stats
from pytest_ortperf.measure.pairs import goes_on
from pytest_ortperf.samples import Ratio

BOUND, RUNS, PERCENTS = math.log(1.05), 400, range(11)
COLOURS = {"pass": "#1a7f37", "inconclusive": "#9a6700", "regressed": "#cf222e"}
EXPECTED_LUCK = 0.011
DEVIATIONS = (0.008, 0.014, 0.02)  # the luck that processes really have
LEAST_ERROR = 0.7 * EXPECTED_LUCK
FEWEST_TURNS, TURNS, TURN_SCATTER, PAIRS_IN_MAX_TIME = 5, 8, 0.03, 10
WIDTH, HEIGHT, MARGIN = 220, 160, 50


def one_pair(earlier, truth, luck, rng):
    """As in a real pair, each turn after the fewest is a chance to stop. A pair that may settle it takes more."""
    in_this_pair, after = rng.gauss(truth, luck), []

    def settles(ratio):
        return not stats.need_to_decide(stats.combine([*earlier, ratio], EXPECTED_LUCK), BOUND)

    while True:
        after.append(math.exp(rng.gauss(in_this_pair, TURN_SCATTER)))
        if len(after) >= FEWEST_TURNS:
            ratio = stats.ratio_of_turns([1] * len(after), after, TURN_SCATTER)
            may_settle = settles(Ratio(1, ratio.log, LEAST_ERROR))
            is_enough = settles(ratio) or ratio.error <= LEAST_ERROR or (len(after) >= TURNS and not may_settle)
            if is_enough and ratio.error < 2 * EXPECTED_LUCK:
                return ratio


def simulate(percent, deviation, rng):
    truth, counts = math.log1p(percent / 100), Counter()
    for _ in range(RUNS):
        ratios = []
        while True:
            ratios.append(one_pair(ratios, truth, deviation, rng))
            estimate = stats.combine(ratios, EXPECTED_LUCK)
            if not goes_on(stats.need_to_decide(estimate, BOUND), len(ratios), len(ratios) / PAIRS_IN_MAX_TIME):
                break
        counts[stats.decide(estimate, BOUND).replace("improved", "pass")] += 1
        counts["held"] += estimate.low <= truth <= estimate.high
        counts["pairs"] += len(ratios)
    return {name: count / RUNS for name, count in counts.items()}


def text(x, y, words, anchor="middle", colour="#333"):
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def panel(left, deviation, shares):
    yield f'<g transform="translate({left} 50)"><rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#999"/>'
    yield f'<path d="M{WIDTH / 2:g} 0v{HEIGHT}" stroke="#999" stroke-dasharray="3"/>'
    yield text(WIDTH / 2, -8, f"processes differ by {deviation:.1%}") + text(WIDTH / 2, HEIGHT + 34, "true change")
    yield from (text(WIDTH * at / 10, HEIGHT + 16, f"+{at}%") for at in (0, 5, 10))
    yield from (text(-6, HEIGHT * (1 - share) + 4, f"{share:.0%}", "end") for share in (0, 0.5, 1))
    for verdict, colour in COLOURS.items():
        points = (f"{WIDTH * at / 10:g},{HEIGHT * (1 - found.get(verdict, 0)):.0f}" for at, found in shares.items())
        yield f'<polyline points="{" ".join(points)}" fill="none" stroke="{colour}" stroke-width="2"/>'
    yield "</g>"


if __name__ == "__main__":
    rng, width = random.Random(0), len(DEVIATIONS) * (WIDTH + MARGIN) + 25
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="255" style="font: 12px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(text(width / 2 + 90 * at, 18, name, colour=COLOURS[name]) for at, name in enumerate(COLOURS, -1)),
    ]
    for index, deviation in enumerate(DEVIATIONS):
        shares = {percent: simulate(percent, deviation, rng) for percent in PERCENTS}
        lines += panel(MARGIN + index * (WIDTH + MARGIN), deviation, shares)
        print(
            f"{deviation:.1%}: least coverage {min(found['held'] for found in shares.values()):.1%},",
            f"passes at the tolerance {shares[5].get('pass', 0):.1%},",
            f"pairs {shares[0]['pairs']:.1f} at no change and {shares[10]['pairs']:.1f} at +10%",
        )
    (Path(__file__).parents[1] / "docs/verdicts.svg").write_text("\n".join([*lines, "</svg>\n"]))
