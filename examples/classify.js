// Prints the best class of a grey picture: node classify.js MODEL
process.env.ORT_DISABLE_TELEMETRY = "1";
const ort = require("onnxruntime-node");

async function main(model) {
  const session = await ort.InferenceSession.create(model, { intraOpNumThreads: 1 });
  const image = new ort.Tensor("float32", new Float32Array(3 * 48 * 48).fill(0.5), [1, 3, 48, 48]);
  const { scores } = await session.run({ image });
  console.log(scores.data.indexOf(Math.max(...scores.data)));
}

main(process.argv[2]);
