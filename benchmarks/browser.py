"""In Chromium: p50 beside a bare page's, and false alarms and catches with the old model gone."""

import argparse
import contextlib
import http.server
import itertools
import json
import os
import shutil
import statistics
import tempfile
import threading
from collections import Counter
from pathlib import Path

import common
import onnx
from playwright.sync_api import sync_playwright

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
COST_TEST = """
import browser
def test_model(ortperf):
    with browser.bare_page({case!r}, {bundle!r}) as median_ms:
        for number in range({repeats}):
            result = ortperf(
                {case!r} + ".onnx", name=str(number), browser="chromium", web_bundle={bundle!r}, web_runtime={web!r}
            )
            with open("ratios.txt", "a") as stream:
                print(result.p50_ms / median_ms(), file=stream)
"""
BARE = """async ([script, model, dims]) => {
    const ort = await import(`/web/dist/${script}`);
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create(model);
    const feed = {v0: new ort.Tensor("float32", new Float32Array(dims.reduce((a, b) => a * b)).map(Math.random), dims)};
    globalThis.loop = async (ms) => {
        const taken = [];
        for (const end = performance.now() + ms; performance.now() < end; ) {
            const began = performance.now();
            await session.run(feed);
            taken.push(performance.now() - began);
        }
        return taken;
    };
    await loop(3000);
}"""


class Isolated(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def bare_page(case, bundle):
    """A page that settles while the gate starts. It gives a function that times it for half a second."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Isolated)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.evaluate(BARE, [SCRIPTS[bundle], f"/{case}.onnx", common.INPUT_SHAPES[case.split("-")[0]]])
        yield lambda: statistics.median(page.evaluate("loop(500)"))
    server.shutdown()


def record(folder, families):
    """A page takes long to settle, so one pytest run has all the checks. Those of a family get copies of one entry."""
    write_checks(folder, families, ["retrained"], seed=0)
    for result in common.gate(folder, "--ortperf-update")[1]:
        print("recorded", result["id"], result["error"] or result["notes"], flush=True)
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
    """The machine's speed changes within seconds, so the bare page is timed right after each measurement."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")])
    for family in given.families:
        write_checks(folder, [family], ["retrained"], seed=0)
        test = COST_TEST.format(case=f"{family}-retrained-0", bundle=given.bundle, web=str(WEB), repeats=given.checks)
        (folder / "test_gate.py").write_text(test)
        (folder / "ratios.txt").unlink(missing_ok=True)
        ram_mb = [result["metrics"]["ram_mb"] for result in common.gate(folder)[1]]
        ratios = [float(word) for word in (folder / "ratios.txt").read_text().split()]
        each = " ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{family}: p50 / a bare page's is {statistics.median(ratios):.2f} ({each}); MB {ram_mb}", flush=True)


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
    parser.add_argument("--runs", type=int, default=3, help="of pytest, for errors")
    parser.add_argument("--checks", type=int, default=3, help="of each family and change in a run")
    parser.add_argument("--loads", nargs="+", default=common.LOADS, help="for one run each, in turn")
    parser.add_argument("--bundle", default="default", choices=SCRIPTS)
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pytest.ini").write_text("[pytest]\n")
        Path(scratch, "web").symlink_to(WEB)
        {"errors": error_rates, "cost": cost}[given.part](Path(scratch))
