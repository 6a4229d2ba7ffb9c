"""Hold the gate against the plain experiment, on small projects that are drawn at random. It needs Linux and cc.

python benchmarks/generated.py --seed 7 --draws 300 [--own-files] [--only 12 40 --keep FOLDER]
"""

import argparse
import collections
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generator.clones import make_index
from generator.draws import draw
from generator.trial import run_trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", required=True)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--own-files", action="store_true", help="change no dependency, and turn no feature off")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the draws to repeat")
    parser.add_argument("--keep", type=Path, help="a folder for the projects that the gate got wrong")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(options.jobs) as pool:
        folder = options.keep or Path(name)
        index = make_index(folder / "index")
        numbers = options.only or range(options.draws)
        trials = list(pool.map(lambda number: try_one(number, options, folder / str(number), index), numbers))
    counts = collections.Counter((trial.is_worse, trial.verdict) for trial in trials)
    for (is_worse, verdict), count in sorted(counts.items()):
        print(f"{'worse' if is_worse else 'harmless':9}{verdict:10}{count:4}")
    sys.exit(any(trial.is_wrong for trial in trials))


def try_one(number, options, folder, index):
    drawn = draw(options.seed, number, shared=not options.own_files)
    began = time.monotonic()
    trial = run_trial(drawn, folder, index)
    truth = "worse" if trial.is_worse else "harmless"
    mark = "WRONG" if trial.is_wrong else ""
    print(f"{number:4} {time.monotonic() - began:3.0f} s {truth:9}{trial.verdict:10}{mark:6}{drawn}", flush=True)
    if options.keep:
        folder.with_suffix(".txt").write_text(trial.output)
    if not trial.is_wrong:
        shutil.rmtree(folder)
    return trial


if __name__ == "__main__":
    main()
