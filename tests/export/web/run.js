// Runs an ONNX file on onnxruntime-web. Reads a list of feeds as JSON, and prints their outputs.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const cellOf = { int64: BigInt, string: String, float32: Number, float64: Number };

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(process.argv[2]), {
  logSeverityLevel: 3,
});
const answers = [];
for (const given of JSON.parse(readFileSync(0, "utf8"))) {
  const feed = {};
  for (const [name, { type, cells, shape }] of Object.entries(given))
    feed[name] = new ort.Tensor(type, cells.map(cellOf[type]), shape);
  const outputs = Object.entries(await session.run(feed));
  answers.push(Object.fromEntries(outputs.map(([name, { data }]) => [name, Array.from(data)])));
}
console.log(JSON.stringify(answers));
