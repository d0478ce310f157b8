import { readFileSync } from "node:fs";

const { instance } = await WebAssembly.instantiate(readFileSync("sales.wasm"));
const { memory, sales_code, sales_predict } = instance.exports;
const free = memory.grow(1) * 65536; // A new page, for a label, the cells and the answers.

function code(column, label) {
  const { written } = new TextEncoder().encodeInto(label, new Uint8Array(memory.buffer, free, 1024));
  return sales_code(column, free, written);
}

const cells = new Float64Array(memory.buffer, free + 1024, 6);
const answers = new Float64Array(memory.buffer, free + 2048, 1);
cells.set([code(0, "Sat"), 26, NaN, 2.5, code(4, "no"), code(5, "shop7")]);
const fault = sales_predict(cells.byteOffset, 1, answers.byteOffset);
if (fault) throw new Error(`fault ${fault}`);
console.log(answers[0]);
