// One instance of onnxruntime-web, with one model. Each exported function answers the request of its name.

/** @typedef {import("onnxruntime-web").Tensor} Tensor */
/** @typedef {Record<string, Tensor>} Tensors */
/** @typedef {{type: any, dims: number[], url?: string, strings?: string[]}} Value */
/** @typedef {{url: string, external: Record<string, string>, options: any, run: any, bound: boolean} & Recurrence} Spec */
/** @typedef {{feedback: Record<string, string>, kept: Record<string, string>, sequence: boolean}} Recurrence */

// This model is y = Identity(x). Running it starts the runtime, so that this does not count as the real model's time.
const TINY_MODEL = "CAg6NwoQCgF4EgF5IghJZGVudGl0eRIBZ1oPCgF4EgoKCAgBEgQKAggBYg8KAXkSCgoICAESBAoCCAFCBAoAEBE=";
/** A type that is not listed here is held in bytes. @type {Record<string, any>} */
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
/** The runtime's heap. @type {WebAssembly.Memory | undefined} */ let memory;
/** WebGPU's device. @type {any} */ let device;
/** @type {Spec} */ let spec;
/** The model and its external data, between loading and compiling. @type {Uint8Array[]} */ let files = [];
/** @type {Tensors[]} */ const feeds = [];
/** The outputs that the next call takes as inputs. @type {Tensors} */ let fedBack = {};
/** @type {string[]} */ const printed = [];

/**
 * Starts the runtime, and tells which of the wanted providers this browser offers.
 * @param {{bundle: string, providers: string[], threads: number}} given
 */
export async function greet({ bundle, providers, threads }) {
  const browser = /** @type {any} */ (navigator);
  const offered = ["wasm"];
  const adapter = providers.includes("webgpu") && (await browser.gpu?.requestAdapter());
  if (adapter) offered.push("webgpu");
  const webnnContext = providers.includes("webnn") && (await browser.ml?.createContext().catch(() => null));
  if (webnnContext) offered.push("webnn");

  // The runtime gives its profile only by printing it, and does not expose its heap. Both are caught on their way.
  console.log = (line) => printed.push(line);
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct: (original, [limits]) => (memory = new original(limits)),
  });
  shareCompiledRuntime();

  ort = await import(bundle);
  ort.env.wasm.numThreads = threads;
  const tiny = Uint8Array.from(atob(TINY_MODEL), (char) => char.charCodeAt(0));
  const starter = await ort.InferenceSession.create(tiny, { executionProviders: [offered[offered.length - 1]] });
  await starter.run({ x: new ort.Tensor("float32", [0], [1]) });
  // WebGPU's device is destroyed with the last session, so under WebGPU this one is kept.
  if (offered.includes("webgpu")) device = await ort.env.webgpu.device;
  else await starter.release();
  return { offered, threads: ort.env.wasm.numThreads, adapter: adapter ? nameOf(adapter) : null };
}

/** The runtime's wasm file has up to 30 MB. The page fetches and compiles it once, for all its frames. */
function shareCompiledRuntime() {
  const page = /** @type {any} */ (parent);
  const modules = (page.compiledRuntimes ??= new page.Map());
  const fetchAnew = fetch;
  globalThis.fetch = async (url, options) => {
    if (!modules.has(String(url))) return fetchAnew(url, options);
    return /** @type {any} */ ({ url: String(url) }); // Only its address is read, by the function below.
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
  let used = words.length;
  while (used > 0 && words[used - 1] === 0) used--;
  return used * Int32Array.BYTES_PER_ELEMENT;
}

/** @param {Spec} given */
export async function load(given) {
  spec = given;
  files = await Promise.all([spec.url, ...Object.values(spec.external)].map(download));
}

export async function compile() {
  const [model, ...externalFiles] = files;
  const externalData = Object.keys(spec.external).map((path, index) => ({ path, data: externalFiles[index] }));
  session = await ort.InferenceSession.create(model, { ...spec.options, externalData });
  files = [];
}

/** Lists the name, type and shape of the inputs, and then of the outputs, as the Python runtime does. */
export function signature() {
  if (!session.inputMetadata) throw new Error("an .ort file's inputs can be read only from onnxruntime-web 1.22 on");
  /** @type {Record<string, string>} */
  const pythonNames = { float32: "float", float64: "double" };
  return [session.inputMetadata, session.outputMetadata].map((side) =>
    side.map((port) => {
      if (!port.isTensor) return null;
      return [port.name, `tensor(${pythonNames[port.type] ?? port.type})`, port.shape];
    }),
  );
}

/**
 * Fetches feeds, which are given by their numbers, and keeps them as tensors.
 * @param {Record<string, Record<string, Value>>} given
 */
export async function hold(given) {
  for (const [number, feed] of Object.entries(given)) {
    feeds[Number(number)] = {};
    for (const [name, { type, dims, url, strings }] of Object.entries(feed)) {
      const TypedArray = ARRAYS[type] ?? Uint8Array;
      const data = url ? new TypedArray((await download(url)).buffer) : strings;
      feeds[Number(number)][name] = new ort.Tensor(type, data, dims);
    }
  }
}

/** Under io_binding, moves the feeds into GPU buffers. */
export function bind() {
  if (!spec.bound) return;
  for (const feed of feeds) {
    for (const [name, tensor] of Object.entries(feed)) {
      if (tensor.location !== "cpu" || !tensor.size) continue;
      const bytes = bytesOf(/** @type {any} */ (tensor.data));
      const usage = 0x80 | 0x08 | 0x04; // These are GPUBufferUsage's STORAGE, COPY_DST and COPY_SRC.
      const buffer = device.createBuffer({ size: Math.ceil(bytes.length / 16) * 16, usage, mappedAtCreation: true });
      new Uint8Array(buffer.getMappedRange()).set(bytes);
      buffer.unmap();
      feed[name] = ort.Tensor.fromGpuBuffer(buffer, { dataType: /** @type {any} */ (tensor.type), dims: tensor.dims });
    }
  }
}

/**
 * Makes one call with the first feed, and describes its outputs.
 * @param {{withValues: boolean}} given
 */
export async function first({ withValues }) {
  const began = performance.now();
  const outputs = await call(0, true);
  const ms = performance.now() - began;
  /** @type {Record<string, any>} */
  const described = {};
  for (const [name, tensor] of Object.entries(outputs)) {
    /** @type {any} */
    const data = await tensor.getData();
    const isFloat = data instanceof Float32Array || data instanceof Float64Array;
    const finite = !isFloat || data.every(Number.isFinite);
    let values = null;
    if (withValues) values = tensor.type === "string" ? data : await base64(bytesOf(data));
    described[name] = { type: tensor.type, dims: tensor.dims, finite, values };
  }
  return { ms, outputs: described };
}

/**
 * Makes whole batches of calls until there are enough or the time is up, and returns the ms of each call.
 * @param {{feeds: number[], calls: number, batch: number, seconds: number}} given
 */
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
  fedBack = {};
  await load(spec);
  await compile();
  await call(0);
}

export function endProfile() {
  printed.length = 0;
  session.endProfiling();
  return printed.join("\n");
}

/**
 * Makes one call with the feed of that number, and feeds its outputs back as the spec asks.
 * In a generation, feed 0 is the prompt, and each later feed has only the inputs that differ from it.
 * @param {number} number
 * @param {boolean} keepsOutputs The caller will read them, so those on the GPU must not be freed.
 */
async function call(number, keepsOutputs = false) {
  const isPrompt = spec.sequence && number === 0;
  const previous = fedBack;
  const unchanging = spec.sequence ? feeds[0] : {};
  const carried = isPrompt ? {} : previous;
  const outputs = await session.run({ ...unchanging, ...feeds[number], ...carried }, spec.run);
  // With its outputs left on the GPU, run() returns as soon as the work is queued.
  const outputsAreOnGpu = spec.options.preferredOutputLocation;
  if (outputsAreOnGpu) await device.queue.onSubmittedWorkDone();

  fedBack = { ...carried };
  for (const output in spec.feedback) fedBack[spec.feedback[output]] = outputs[output];
  if (isPrompt) {
    for (const output in spec.kept) fedBack[spec.kept[output]] = outputs[output];
  }
  if (outputsAreOnGpu) {
    disposeUnlessFedBack(previous);
    if (!keepsOutputs) disposeUnlessFedBack(outputs);
  }
  return outputs;
}

/**
 * The garbage collector does not free GPU buffers.
 * @param {Tensors} tensors
 */
function disposeUnlessFedBack(tensors) {
  const needed = Object.values(fedBack);
  for (const tensor of Object.values(tensors)) {
    if (!needed.includes(tensor)) tensor.dispose();
  }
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
