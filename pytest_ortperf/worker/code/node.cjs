// What every Node process of a side loads first. It watches the sessions of onnxruntime-node, as sessions.py does
// for Python, and writes to the journal that journal.py describes.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const folder = process.env.ORTPERF_WATCH;
const PROFILED_RUNS = 4;

function note(...fields) {
  try {
    fs.appendFileSync(path.join(folder, "journal"), `${fields.join("\0")}\0\n`);
  } catch {
    // The measurement is over.
  }
}

// A model that is given as bytes is known by the id that git would give it.
function keepBytes(bytes, spec) {
  const digest = require("node:crypto").createHash("sha1").update(`blob ${bytes.length}\0`).update(bytes).digest("hex");
  if (spec.capture) {
    const copy = path.join(fs.mkdtempSync(path.join(spec.capture, "model")), "model.onnx");
    fs.writeFileSync(copy, bytes);
    note("copy", digest, copy);
  }
  return digest;
}

// The runtime takes its config entries as nested objects.
function withEntries(extra, entries) {
  const merged = structuredClone(extra ?? {});
  for (const [key, value] of Object.entries(entries)) {
    const names = key.split(".");
    const last = names.pop();
    let place = merged;
    for (const name of names) {
      place[name] ??= {};
      place = place[name];
    }
    place[last] = value;
  }
  return merged;
}

function watch(binding) {
  const spec = JSON.parse(fs.readFileSync(path.join(folder, "spec.json"), "utf8"));
  let sessions = 0;
  let runs = 0;

  binding.InferenceSession = class extends binding.InferenceSession {
    #key = "";
    #runs = 0;
    #traceFolder = "";

    loadModel(...given) {
      const options = { ...given.pop() };
      const isPath = typeof given[0] === "string";
      const model = isPath ? path.resolve(given[0]) : "";
      const digest = isPath ? "" : keepBytes(Buffer.from(given[0], given[1], given[2]), spec);
      this.#key = model || digest;
      options.extra = withEntries(options.extra, spec.options);
      if (spec.threads !== null) options.intraOpNumThreads = spec.threads;
      if (spec.profile === "time") {
        this.#traceFolder = fs.mkdtempSync(path.join(folder, `trace-${sessions++}-`));
        options.enableProfiling = true;
        options.profileFilePrefix = path.join(this.#traceFolder, "trace");
        process.on("exit", () => this.#endProfile());
      }
      super.loadModel(...given, options);
      const settings = options.intraOpNumThreads ? [`intra_op_num_threads=${options.intraOpNumThreads}`] : [];
      note("session", this.#key, process.pid, model, digest, `${path.basename(process.argv[1] ?? "node")}:0`, ...settings);
    }

    run(...given) {
      if (!spec.profile && !spec.capture) return super.run(...given);
      const began = process.cpuUsage();
      const returned = super.run(...given);
      const spent = process.cpuUsage(began);
      note("ran", this.#key, (spent.user + spent.system) * 1000, `${process.pid} ${runs++}`);
      if (spec.capture && this.#runs === 0) {
        const shapes = Object.entries(given[0]).map(([name, tensor]) => [name, tensor.dims]);
        note("shapes", this.#key, JSON.stringify(Object.fromEntries(shapes)));
      }
      if (++this.#runs === PROFILED_RUNS) this.#endProfile();
      return returned;
    }

    dispose() {
      this.#endProfile();
      super.dispose();
    }

    #endProfile() {
      if (!this.#traceFolder) return;
      super.endProfiling();
      for (const name of fs.readdirSync(this.#traceFolder)) note("trace", this.#key, path.join(this.#traceFolder, name));
      this.#traceFolder = "";
    }
  };
}

if (folder) {
  const dlopen = process.dlopen;
  process.dlopen = function (module, file, ...flags) {
    const returned = dlopen.call(this, module, file, ...flags);
    if (file.endsWith("onnxruntime_binding.node")) watch(module.exports);
    return returned;
  };
}
