"""In Chromium: p50 beside a bare page's, and false alarms and catches with the old model gone."""

import argparse
import functools
import http.server
import itertools
import json
import shutil
import statistics
import tempfile
import threading
from collections import Counter
from pathlib import Path

import common
import onnx

WEB = Path(__file__).resolve().parents[1] / "node_modules/onnxruntime-web"
FAMILIES = ("gemm", "weights", "chain")  # conv takes over 20 ms a call in wasm
DEPTHS = {"retrained": 20, "+15%": 23}
SCRIPTS = {"default": "ort.min.mjs", "wasm": "ort.wasm.min.mjs"}  # by bundle
TESTS = """
import pytest
@pytest.mark.parametrize("case", {cases})
def test_model(ortperf, case):
    # A deeper model is larger too, and a failure on memory would end the pairs before time is judged.
    room = dict() if "retrained" in case else dict(memory_tolerance="100%")
    ortperf(case + ".onnx", name="model", browser="chromium", web_bundle={bundle!r}, web_runtime={web!r}, **room)
"""
BARE = """async ([script, model, dims]) => {
    const ort = await import(`/web/dist/${script}`);
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create(model);
    const feed = {v0: new ort.Tensor("float32", new Float32Array(dims.reduce((a, b) => a * b)).map(Math.random), dims)};
    const loop = async (ms) => {
        const taken = [];
        for (const end = performance.now() + ms; performance.now() < end; ) {
            const began = performance.now();
            await session.run(feed);
            taken.push(performance.now() - began);
        }
        return taken;
    };
    await loop(1000);
    await new Promise((resolve) => setTimeout(resolve, 3000));
    await loop(1000);
    return loop(500);
}"""


class Isolated(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *_):
        pass


def bare_page(folder, family):
    """The median call in ms, in a page that has settled: one session leaves the browser about a second of compiling."""
    from playwright.sync_api import sync_playwright

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Isolated, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        taken = page.evaluate(BARE, [SCRIPTS[given.bundle], f"/{family}-retrained-0.onnx", common.INPUT_SHAPES[family]])
    server.shutdown()
    return statistics.median(taken)


def record(folder, families):
    """A page takes long to settle, so one pytest run has all the checks. Those of a family get copies of one entry."""
    write_checks(folder, families, ["retrained"], seed=0)
    common.gate(folder, "--ortperf-update")
    path = folder / "ortperf-baseline.json"
    stored = json.loads(path.read_text())
    stored["entries"] = [
        entry | {"test": entry["test"].replace("retrained-0", f"{change}-{number}")}
        for entry in stored["entries"]
        for change, number in itertools.product(DEPTHS, range(given.checks))
    ]
    path.write_text(json.dumps(stored))


def write_checks(folder, families, changes, seed, count=1):
    cases = [f"{family}-{change}-{n}" for family, change, n in itertools.product(families, changes, range(count))]
    for case in cases:
        family, change, number = case.split("-")
        model = common.family_model(family, DEPTHS[change], seed and seed * 100 + int(number))
        onnx.save(model, folder / f"{case}.onnx")
    (folder / "test_gate.py").write_text(TESTS.format(cases=cases, bundle=given.bundle, web=str(WEB)))


def cost(folder):
    """Each family has a pytest run of its own, so that it meets a new page."""
    for family in given.families:
        ratios = []
        write_checks(folder, [family], ["retrained"], seed=0)
        for _ in range(given.runs):
            (result,) = common.gate(folder)[1]
            bare = bare_page(folder, family)
            ratios.append(result["metrics"]["p50_ms"] / bare)
            print({name: result["metrics"][name] for name in ("min_ms", "p50_ms", "ram_mb")}, bare, flush=True)
        print(f"== {family}: p50 / a settled bare page's", *(f"{ratio:.2f}" for ratio in ratios), flush=True)


def error_rates(folder):
    record(folder, given.families)
    counts = Counter()
    for seed, load in zip(range(1, given.runs + 1), itertools.cycle(given.loads)):
        write_checks(folder, given.families, DEPTHS, seed, given.checks)
        with common.load(load):
            seconds, results = common.gate(folder)
        for result in results:
            checks = [(check["metric"], check["verdict"], check["ratio"]) for check in result["checks"]]
            print(result["id"], result["verdict"], checks, result["error"] or "")
            is_slower = any(check[:2] == ("infer", "regressed") for check in checks)
            counts[result["id"].split("-")[1], "slower" if is_slower else result["verdict"]] += 1
        print(f"== {load}, in {seconds:.0f} s. So far:", dict(counts), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["errors", "cost"])
    parser.add_argument("--runs", type=int, default=3, help="of pytest")
    parser.add_argument("--checks", type=int, default=3, help="of each family and change in a run, for errors")
    parser.add_argument("--loads", nargs="+", default=common.LOADS, help="for one run each, in turn")
    parser.add_argument("--bundle", default="default", choices=SCRIPTS)
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pytest.ini").write_text("[pytest]\n")
        Path(scratch, "web").symlink_to(WEB)
        {"errors": error_rates, "cost": cost}[given.part](Path(scratch))
