"""Commands and a server under the gate, beside hyperfine: false alarms, and how often a planted +10% is caught.

A Node program and a C program run a model, and uvicorn serves it with two workers. Each run compares the work tree
with HEAD. hyperfine is given the same two programs, and raises an alarm if today's mean is over 5% above the old one.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import common
import onnx

NODE = """
const ort = require("onnxruntime-node");
(async () => {
  const session = await ort.InferenceSession.create("model.onnx", { intraOpNumThreads: 1 });
  const v0 = new ort.Tensor("float32", new Float32Array(64 * 256), [64, 256]);
  for (let call = 0; call < 20; call++) await session.run({ v0 });
  const spent = () => process.cpuUsage().user + process.cpuUsage().system;
  for (const end = spent() * FACTOR; spent() < end; );
})();
"""
C = """
#include <onnxruntime_c_api.h>
#include <time.h>
static float values[64 * 256];
int main(void) {
  const OrtApi *ort = OrtGetApiBase()->GetApi(17);
  OrtEnv *env; OrtSessionOptions *options; OrtSession *session; OrtMemoryInfo *memory; OrtValue *input;
  const char *input_name = "v0", *output_name = "v16";
  int64_t shape[] = {64, 256};
  if (ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "c", &env) || ort->CreateSessionOptions(&options)
      || ort->SetIntraOpNumThreads(options, 1) || ort->CreateSession(env, "model.onnx", options, &session)
      || ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory)
      || ort->CreateTensorWithDataAsOrtValue(memory, values, sizeof values, shape, 2, 1, &input)) return 1;
  for (int call = 0; call < 20; call++) {
    OrtValue *output = 0;
    if (ort->Run(session, 0, &input_name, (const OrtValue *const *)&input, 1, &output_name, 1, &output)) return 2;
    ort->ReleaseValue(output);
  }
  for (double end = clock() * FACTOR; clock() < end;);
  return 0;
}
"""
SERVICE = """
import time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
async def app(scope, receive, send):
    began = time.thread_time()
    for _ in range(20):
        session.run(None, {"v0": numpy.zeros((64, 256), "f")})
    end = began + (time.thread_time() - began) * FACTOR
    while time.thread_time() < end:
        pass
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})
"""
SERVER_TEST = """
import http.client, socket, subprocess, sys, pytest
@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = ["--workers=2", "--lifespan=off", "--log-level=error", f"--fd={listener.fileno()}"]
        command = [sys.executable, "-m", "uvicorn", "service:app", *flags]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            yield listener.getsockname()
            server.terminate()
@pytest.mark.ortperf
def test_it(address):
    client = http.client.HTTPConnection(*address)
    client.request("GET", "/", headers={"Connection": "close"})
    assert client.getresponse().status == 200
"""
# A program cannot time its own exit, nor a handler its server. With these, the whole call grows by a tenth.
PLANTED_FACTORS = {"node": 1.105, "c": 1.125, "uvicorn": 1.115}


class Program:
    def __init__(self, kind, given, folder):
        self.folder = folder
        self.file, self.source = {"node": ("cli.js", NODE), "c": ("cli.c", C), "uvicorn": ("service.py", SERVICE)}[kind]
        self.words = {"node": ["node", "cli.js"], "c": ["./cli"], "uvicorn": None}[kind]
        self.build = None
        folder.mkdir()
        if kind == "node":
            (folder / "node_modules").symlink_to(given.node_modules.resolve())
        if kind == "c":
            home = given.runtime.resolve()
            paths = f"-I{home}/include/onnxruntime -I{home}/include/onnxruntime/core/session -L{home}/lib"
            self.build = f"cc -O1 cli.c -o cli {paths} -lonnxruntime -Wl,-rpath,{home}/lib,--allow-shlib-undefined"
        test = f"def test_it(ortperf):\n    ortperf.command({self.words}, build={self.build!r})\n"
        (folder / "test_it.py").write_text(test if self.words else SERVER_TEST)
        (folder / "pytest.ini").write_text("[pytest]\n")
        onnx.save(common.family_model("gemm", 8), folder / "model.onnx")
        self.write(1.0)
        common.commit(folder)
        (folder / ".git/info/exclude").write_text("cli\n")
        subprocess.run(["git", "rm", "-q", "--cached", "--ignore-unmatch", "cli"], cwd=folder, check=True)
        common.commit(folder)
        self.old = shutil.copytree(folder, folder.with_name(f"{kind}-old"), symlinks=True)

    def write(self, factor, comment=""):
        (self.folder / self.file).write_text(self.source.replace("FACTOR", str(factor)) + comment)
        if self.build:
            subprocess.run(self.build, shell=True, cwd=self.folder, check=True)

    def gate(self):
        seconds, (result,) = common.gate(self.folder, "--ortperf-base=HEAD")
        if result["error"] or result["unchecked"]:
            print(result["error"], result["unchecked"])
        ratios = {check["metric"]: check["ratio"] for check in reversed(result["checks"])}
        return {"verdict": result["verdict"], "seconds": round(seconds, 1), **ratios}

    def hyperfine(self):
        report = self.old / "hyperfine.json"
        commands = [f"cd {folder} && exec {' '.join(self.words)}" for folder in (self.old, self.folder)]
        subprocess.run(
            ["hyperfine", "--warmup=1", f"--export-json={report}", *commands], capture_output=True, check=True
        )
        old, today = (each["mean"] for each in json.loads(report.read_text())["results"])
        return round(today / old, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=["node", "c", "uvicorn"])
    parser.add_argument("--node-modules", type=Path, help="a node_modules folder that has onnxruntime-node")
    parser.add_argument("--runtime", type=Path, help="the prefix of conda-forge's onnxruntime-cpp")
    parser.add_argument("--load", default="bursts", choices=common.LOADS)
    parser.add_argument("--runs", type=int, default=40)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, common.load(given.load):
        for kind in given.kinds:
            program = Program(kind, given, Path(scratch, kind))
            for name, factor in (("harmless", 1.0), ("+10%", PLANTED_FACTORS[kind])):
                program.write(factor, comment="\n")
                rows = []
                for _ in range(given.runs):
                    rows.append(program.gate() | {"hyperfine": program.hyperfine() if program.words else 0})
                    print(kind, name, json.dumps(rows[-1]), flush=True)
                ours = sum(row["verdict"] == "regressed" for row in rows)
                theirs = sum(row["hyperfine"] > 1.05 for row in rows) if program.words else "no"
                print(f"{kind}, {name}: {ours} alarms from the gate and {theirs} from hyperfine, in {len(rows)} runs")
                print(f"  the median ratio is {statistics.median(row['infer'] for row in rows):.3f}", flush=True)


if __name__ == "__main__":
    main()
