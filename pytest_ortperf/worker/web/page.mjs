// One instance of onnxruntime-web, with one model. Each exported function answers the request of its name.

/** @typedef {import("onnxruntime-web").Tensor} Tensor */
/** @typedef {Record<string, Tensor>} Tensors */
/** @typedef {{type: any, dims: number[], url?: string, strings?: string[]}} Value */
/** @typedef {{url: string, external: Record<string, string>, options: any, run: any, bound: boolean} & Recurrence} Spec */
/** @typedef {{feedback: Record<string, string>, kept: Record<string, string>, sequence: boolean}} Recurrence */

// y = Identity(x), to start the runtime with.
const TINY_MODEL = "CAg6NwoQCgF4EgF5IghJZGVudGl0eRIBZ1oPCgF4EgoKCAgBEgQKAggBYg8KAXkSCgoICAESBAoCCAFCBAoAEBE=";
/** @type {Record<string, any>} */
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

/** @type {typeof import("onnxruntime-web")} */ let ort;
/** @type {import("onnxruntime-web").InferenceSession} */ let session;
/** @type {WebAssembly.Memory | undefined} */ let memory;
/** @type {any} */ let device;
/** @type {Spec} */ let spec;
/** @type {Uint8Array[]} */ let files = [];
/** @type {Tensors[]} */ const feeds = [];
/** @type {Tensors} */ let state = {};
/** @type {string[]} */ const printed = [];

/** @param {{bundle: string, providers: string[], threads: number}} given */
export async function greet({ bundle, providers, threads }) {
  const browser = /** @type {any} */ (navigator);
  const wanted = (/** @type {string} */ name) => providers.includes(name);
  const offered = ["wasm"];
  const adapter = wanted("webgpu") && (await browser.gpu?.requestAdapter());
  if (adapter) offered.push("webgpu");
  if (wanted("webnn") && (await browser.ml?.createContext().catch(() => null))) offered.push("webnn");
  console.log = (line) => printed.push(line); // the runtime prints its profile
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct: (original, [limits]) => (memory = new original(limits)),
  });
  shareCompiledRuntime();
  ort = await import(bundle);
  ort.env.wasm.numThreads = threads;
  const tiny = Uint8Array.from(atob(TINY_MODEL), (char) => char.charCodeAt(0));
  const first = await ort.InferenceSession.create(tiny, { executionProviders: [offered[offered.length - 1]] });
  await first.run({ x: new ort.Tensor("float32", [0], [1]) });
  // WebGPU's device would go with the last session.
  if (offered.includes("webgpu")) device = await ort.env.webgpu.device;
  else await first.release();
  return { offered, threads: ort.env.wasm.numThreads, adapter: adapter ? nameOf(adapter) : null };
}

/** The runtime's wasm file has up to 30 MB. The page fetches and compiles it once, for all its frames. */
function shareCompiledRuntime() {
  const page = /** @type {any} */ (parent);
  const modules = (page.compiledRuntimes ??= new page.Map());
  const fetchAnew = fetch;
  globalThis.fetch = async (url, options) => {
    return modules.has(String(url)) ? /** @type {any} */ ({ url: String(url) }) : fetchAnew(url, options);
  };
  WebAssembly.instantiateStreaming = async (fetched, imports) => {
    const response = await fetched;
    if (!modules.has(response.url)) modules.set(response.url, await page.WebAssembly.compileStreaming(response));
    const module = /** @type {WebAssembly.Module} */ (modules.get(response.url));
    return { module, instance: await WebAssembly.instantiate(module, imports) };
  };
}

/** @param {any} adapter */
function nameOf({ info = {}, isFallbackAdapter = false }) {
  const name = [info.vendor, info.architecture, info.device].filter(Boolean).join(" ") || "webgpu";
  const software = isFallbackAdapter || info.isFallbackAdapter || /swiftshader|llvmpipe|lavapipe|warp/i.test(name);
  return software ? `${name} in software` : name;
}

/** The runtime's heap never shrinks, so the last byte that was written marks its peak. */
export function heapPeak() {
  const words = new Int32Array(memory?.buffer ?? new ArrayBuffer(0));
  let at = words.length;
  while (at > 0 && words[at - 1] === 0) at--;
  return at * 4;
}

/** @param {Spec} given */
export async function load(given) {
  spec = given;
  files = await Promise.all([spec.url, ...Object.values(spec.external)].map(download));
}

export async function compile() {
  const externalData = Object.keys(spec.external).map((path, at) => ({ path, data: files[at + 1] }));
  session = await ort.InferenceSession.create(files[0], { ...spec.options, externalData });
  files = [];
}

export function signature() {
  if (!session.inputMetadata) throw new Error("an .ort file's inputs can be read only from onnxruntime-web 1.22 on");
  /** @type {Record<string, string>} */
  const names = { float32: "float", float64: "double" };
  return [session.inputMetadata, session.outputMetadata].map((side) =>
    side.map((port) => (port.isTensor ? [port.name, `tensor(${names[port.type] ?? port.type})`, port.shape] : null)),
  );
}

/** @param {Record<string, Record<string, Value>>} given */
export async function hold(given) {
  for (const [at, feed] of Object.entries(given)) {
    feeds[Number(at)] = {};
    for (const [name, { type, dims, url, strings }] of Object.entries(feed)) {
      const data = url ? new (ARRAYS[type] ?? Uint8Array)((await download(url)).buffer) : strings;
      feeds[Number(at)][name] = new ort.Tensor(type, data, dims);
    }
  }
}

export function bind() {
  for (const feed of spec.bound ? feeds : []) {
    for (const [name, tensor] of Object.entries(feed)) {
      if (tensor.location !== "cpu" || !tensor.size) continue;
      const bytes = bytesOf(/** @type {any} */ (tensor.data));
      const usage = 0x80 | 0x08 | 0x04; // storage, and both ways of copying
      const buffer = device.createBuffer({ size: Math.ceil(bytes.length / 16) * 16, usage, mappedAtCreation: true });
      new Uint8Array(buffer.getMappedRange()).set(bytes);
      buffer.unmap();
      feed[name] = ort.Tensor.fromGpuBuffer(buffer, { dataType: /** @type {any} */ (tensor.type), dims: tensor.dims });
    }
  }
}

/** @param {boolean} withValues */
export async function first(withValues) {
  const began = performance.now();
  const outputs = await call(0, true);
  const ms = performance.now() - began;
  /** @type {Record<string, any>} */
  const described = {};
  for (const [name, tensor] of Object.entries(outputs)) {
    /** @type {any} */
    const data = await tensor.getData();
    const finite = !(data instanceof Float32Array || data instanceof Float64Array) || data.every(Number.isFinite);
    const values = !withValues ? null : tensor.type === "string" ? data : await base64(bytesOf(data));
    described[name] = { type: tensor.type, dims: tensor.dims, finite, values };
  }
  return { ms, outputs: described };
}

/** @param {{feeds: number[], calls: number, batch: number, seconds: number}} given */
export async function run({ feeds: order, calls, batch, seconds }) {
  const end = performance.now() + seconds * 1000;
  const taken = [];
  do {
    for (let done = 0; done < batch; done++) {
      const began = performance.now();
      await call(order[taken.length % order.length]);
      taken.push(performance.now() - began);
    }
  } while (taken.length < calls && performance.now() < end);
  return taken;
}

export async function recreate() {
  await session.release();
  state = {};
  await load(spec);
  await compile();
  await call(0);
}

export function endProfile() {
  printed.length = 0;
  session.endProfiling();
  return printed.join("\n");
}

/** @param {number} at */
async function call(at, keep = false) {
  const restarts = spec.sequence && at === 0;
  const spent = state;
  const outputs = await session.run({ ...(spec.sequence && feeds[0]), ...feeds[at], ...(!restarts && state) }, spec.run);
  // With its outputs left on the GPU, run() returns once the work is queued.
  const resident = spec.options.preferredOutputLocation;
  if (resident) await device.queue.onSubmittedWorkDone();
  state = restarts ? {} : { ...state };
  for (const from in spec.feedback) state[spec.feedback[from]] = outputs[from];
  for (const from in restarts ? spec.kept : {}) state[spec.kept[from]] = outputs[from];
  if (resident) {
    const live = Object.values(state);
    for (const tensor of [...Object.values(spent), ...(keep ? [] : Object.values(outputs))]) {
      if (!live.includes(tensor)) tensor.dispose();
    }
  }
  return outputs;
}

/** @param {string} url */
async function download(url) {
  return new Uint8Array(await (await fetch(url)).arrayBuffer());
}

/** @param {ArrayBufferView} data */
function bytesOf(data) {
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

/** @param {Uint8Array} bytes */
async function base64(bytes) {
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([bytes.slice()]));
  await new Promise((resolve) => reader.addEventListener("load", resolve));
  return String(reader.result).split(",")[1] ?? "";
}
