"""In Chromium: p50 beside a bare page's, and false alarms and catches with the old model gone."""

import argparse
import functools
import http.server
import itertools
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
DEPTHS = {"retrained": 20, "+10%": 22, "+15%": 23}
SCRIPTS = {"default": "ort.min.mjs", "wasm": "ort.wasm.min.mjs"}  # by bundle
BARE = """async ([script, dims]) => {
    const ort = await import(`/web/dist/${script}`);
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create("/model.onnx");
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
    await new Promise((resolve) => setTimeout(resolve, 30000));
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
    """The median call in ms, in a page that has had half a minute to settle."""
    from playwright.sync_api import sync_playwright

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Isolated, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        taken = page.evaluate(BARE, [SCRIPTS[given.bundle], common.INPUT_SHAPES[family]])
    server.shutdown()
    return statistics.median(taken)


def settings():
    return f"browser='chromium', web_bundle={given.bundle!r}, web_runtime={str(WEB)!r}"


def record(root, family):
    folder = root / family
    common.write_tests(folder, settings())
    (folder / "web").symlink_to(WEB)
    onnx.save(common.family_model(family, 20), folder / "model.onnx")
    print(family, *common.gate(folder, "test_gate.py", "--ortperf-update")[1][0]["notes"], flush=True)
    return folder


def gate(folder, family, change, seed):
    onnx.save(common.family_model(family, DEPTHS[change], seed), folder / "model.onnx")
    # A deeper model is larger too, and a failure on memory would end the pairs before time is judged.
    common.write_tests(folder, settings() + ("" if change == "retrained" else ", memory_tolerance='100%'"))
    seconds, (result,) = common.gate(folder, "test_gate.py")
    checks = [(check["metric"], check["verdict"], check["ratio"]) for check in result["checks"]]
    print(family, change, f"{seconds:.1f} s", result["verdict"], checks, result["error"] or "", flush=True)
    return seconds, result


def cost(folders, repeats):
    for family, folder in folders.items():
        ratios = []
        for seed in range(1, repeats + 1):
            _, result = gate(folder, family, "retrained", seed)
            ratios.append(result["metrics"]["p50_ms"] / bare_page(folder, family))
            print({name: result["metrics"][name] for name in ("min_ms", "p50_ms", "ram_mb")}, flush=True)
        print(f"== {family}: p50 / a settled bare page's", *(f"{ratio:.2f}" for ratio in ratios), flush=True)


def error_rates(folders, plan):
    counts, seeds = Counter(), itertools.count(1)
    for load in common.LOADS:
        with common.load(load):
            for change, runs in plan.items():
                for family in itertools.islice(itertools.cycle(FAMILIES), int(runs)):
                    result = gate(folders[family], family, change, next(seeds))[1]
                    slower = any((c["metric"], c["verdict"]) == ("infer", "regressed") for c in result["checks"])
                    counts[change, "slower" if slower else result["verdict"]] += 1
        print("==", load, "so far:", dict(counts), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["errors", "cost"])
    parser.add_argument("--runs", nargs="+", default=["retrained=7", "+15%=7"], help="under each load")
    parser.add_argument("--bundle", default="default", choices=SCRIPTS)
    parser.add_argument("--repeats", type=int, default=3, help="of each measurement of cost")
    parser.add_argument("--families", nargs="+", default=FAMILIES, help="for cost")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        recorded = {family: record(Path(scratch), family) for family in given.families}
        if given.part == "cost":
            cost(recorded, given.repeats)
        else:
            error_rates(recorded, dict(item.split("=") for item in given.runs))
