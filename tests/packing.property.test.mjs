import assert from "node:assert/strict";
import { along, build, dimsOf, reduced, sum } from "./oracle/plain.mjs";
import { assertHolds, property, randomView, refactored, scattered } from "./oracle/property.mjs";
import { difference } from "./oracle/values.mjs";
import { FORMATS, quantizeByLoops, SCALES } from "./quant/reference.mjs";
import { quantizeOrLoad } from "./quant/samples.mjs";
import { fromPacked, memory } from "./support/library.mjs";

/** A tensor quantized under a random scheme, and what plain loops make of the same values. */
function packed(round) {
  const { random, count, log } = round;
  const dtype = random.pick(Object.keys(FORMATS));
  const shape = random.shape(count);
  const rectangle = shape.slice(random.int(0, shape.length - 1)).map(() => random.int(1, 5));
  const store = random.pick(["u32", "u32", dtype === "e2m1" ? "packedNative" : "native"]);
  const scaleDtype = random.pick(Object.keys(SCALES));
  const scheme = {
    block: random.pick([32, 32, 16, 128, 7, "tensor", rectangle]),
    scaleDtype,
    tensorScale: ["float16", "ue4m3"].includes(scaleDtype) && random.chance(0.3),
    store,
    packedDim: store === "native" || random.chance() ? shape.length - 1 : random.int(0, shape.length - 1),
  };
  const source = build(shape, () => Math.fround((random.float() - 0.5) * 8 ** random.float()));
  const t = scattered(round, source, "float32");
  log("quantize", dtype, scheme);
  const plain = { shape, ...quantizeByLoops(source.values, shape, dtype, scheme) };
  return [quantizeOrLoad(t, dtype, scheme), plain];
}

property("quantize gives the values and bytes that plain loops do", 240, (round) => {
  const [q, plain] = packed(round);
  assertHolds(q.dequantize(), plain);
  const stored = q.toPacked();
  assert.equal(difference("uint8", stored.bytes, plain.bytes), undefined);
  assertHolds(fromPacked({ ...stored, bytes: plain.bytes }), plain);
});

property("views and reshapes of a quantized tensor stay packed and exact", 120, (round) => {
  const { random, log } = round;
  let [q, plain] = packed(round);
  const { dtype } = q;
  const shape = refactored(random, plain.shape);
  log("reshape", shape);
  if (random.chance()) [q, plain] = [q.reshape(shape), { ...plain, shape }];
  const { bytes } = memory();
  for (let step = 0; step < 3; step++) {
    const [op, args, result] = randomView(random, plain);
    log(op, ...args);
    [q, plain] = [q[op](...args), result];
  }
  assert.equal(q.dtype, dtype);
  assert.ok(memory().bytes <= bytes, "a view allocated storage");
  assertHolds(q, plain);
  let stored;
  try {
    stored = q.toPacked();
  } catch (error) {
    return assert.equal(error.code, "packing");
  }
  assertHolds(fromPacked(stored), plain);
});

property("sum and indexSelect read any view of packed codes", 160, (round) => {
  const { random, log } = round;
  let [q, plain] = packed(round);
  if (random.chance()) {
    const [op, args, result] = randomView(random, plain);
    log(op, ...args);
    [q, plain] = [q[op](...args), result];
  }
  const dims = random.shuffled(dimsOf(plain.shape)).slice(0, random.int(1, q.ndim));
  log("sum", dims);
  const magnitude = reduced(plain, dims, (values) => sum(values.map(Math.abs))).values.reduce((a, b) => Math.max(a, b));
  assertHolds(q.sum(dims, { keepdim: true }), reduced(plain, dims, sum), { atol: 4 * 2 ** -23 * magnitude });
  const [dim] = dims;
  const lines = Array.from({ length: 3 }, () => random.int(0, plain.shape[dim] - 1));
  log("indexSelect", dim, lines);
  const selected = along(plain, dim, lines.length, (i) => lines[i]);
  assertHolds(q.indexSelect(dim, lines), selected);
});
