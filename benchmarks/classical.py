"""Classical models from skl2onnx, with the old model gone: their twins, and their verdicts. It needs skl2onnx."""

import argparse
import json
import tempfile
from pathlib import Path

import common
import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing, svm

FEATURES, LABELS = datasets.make_classification(6000, 20, n_informative=8, n_classes=3, random_state=0)
FEATURES = (FEATURES * np.arange(1, 21) + 50).astype("f")
# By name, the estimator for a seed, and a dearer one.
ESTIMATORS = {
    "forest": lambda seed, dearer: ensemble.RandomForestClassifier(
        60, max_depth=14 if dearer else 8, random_state=seed
    ),
    "boosted": lambda seed, dearer: ensemble.GradientBoostingClassifier(
        n_estimators=40, max_depth=7 if dearer else 4, subsample=0.8, random_state=seed
    ),
    "linear": lambda seed, dearer: pipeline.make_pipeline(
        *(preprocessing.StandardScaler() for _ in range(6 if dearer else 1)),
        linear_model.LogisticRegression(C=1 + seed),
    ),
    "svm": lambda seed, dearer: pipeline.make_pipeline(
        preprocessing.StandardScaler(), svm.SVC(C=1 + seed / 50, gamma=0.5 if dearer else 0.05)
    ),
}


def export(name, folder, seed=0, dearer=False):
    estimator = ESTIMATORS[name](seed, dearer).fit(FEATURES[:3000], LABELS[:3000])
    options = None if name == "svm" else {"zipmap": False}
    onnx.save(to_onnx(estimator, FEATURES[:1], options=options), folder / "model.onnx")


def check(name, rows, folder):
    common.write_tests(folder, "inputs='rows.npz'")
    np.savez(folder / "rows.npz", X=FEATURES[-rows:])
    export(name, folder)
    common.gate(folder, "test_gate.py", "--ortperf-update")
    (entry,) = json.loads((folder / "ortperf-baseline.json").read_text())["entries"]
    print(f"{name}, {rows} rows:", entry.get("no_twin") or entry["twin_known"])
    for change, given in {"retrained": {"seed": 1}, "dearer": {"dearer": True}}.items():
        export(name, folder, **given)
        _, (result,) = common.gate(folder, "test_gate.py")
        print(f"  {change}: {result['verdict']}", {each["metric"]: each["ratio"] for each in result["checks"]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(ESTIMATORS), choices=ESTIMATORS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 500])
    arguments = parser.parse_args()
    for model in arguments.models:
        for count in arguments.rows:
            with tempfile.TemporaryDirectory() as scratch:
                check(model, count, Path(scratch))
