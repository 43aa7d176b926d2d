import assert from "node:assert/strict";
import { along, at, build } from "./oracle/plain.mjs";
import { assertHolds, operand, property, randomView, refactored, scattered } from "./oracle/property.mjs";
import { DTYPES } from "./oracle/values.mjs";
import { cat, memory, stack } from "./support/library.mjs";

property("a chain of views copies nothing and holds the right elements", 160, (round) => {
  const { random, count, log } = round;
  let [t, plain] = operand(round, random.pick(DTYPES), random.shape(count));
  for (let step = 0; step < 4; step++) {
    const [op, args, result] = randomView(random, plain);
    log(op, ...args);
    const { bytes } = memory();
    [t, plain] = [t[op](...args), result];
    assert.ok(memory().bytes <= bytes, "the view allocated storage");
  }
  for (const copy of [t, t.contiguous(), t.clone(), t.to("float64")]) assertHolds(copy, plain);
});

property("reshape keeps the order of any layout; view does too, or refuses", 160, (round) => {
  const { random, count, log } = round;
  const [t, plain] = operand(round, random.pick(DTYPES), random.shape(count));
  const shape = refactored(random, plain.shape);
  log("reshape", shape);
  assertHolds(t.reshape(shape.with(random.int(0, shape.length - 1), -1)), { ...plain, shape });
  assertHolds(t.contiguous().view(shape), { ...plain, shape });
  let viewed;
  try {
    viewed = t.view(shape);
  } catch (error) {
    assert.equal(error.code, "shape");
    return assert.match(error.message, /reshape/);
  }
  assertHolds(viewed, { ...plain, shape });
});

property("cat and stack undo split and unbind, and roll moves lines around", 80, (round) => {
  const { random, count, log } = round;
  const [t, plain] = operand(round, random.pick(DTYPES), random.shape(count));
  const dim = random.int(0, t.ndim - 1);
  const size = t.shape[dim];
  const cut = random.int(0, size);
  log("split", dim, cut);
  const rolled = along(plain, dim, size, (i) => (i + cut) % size);
  assertHolds(cat(t.split([cut, size - cut], dim).reverse(), dim), rolled);
  assertHolds(t.roll(-cut, dim), rolled);
  if (size < 300) assertHolds(stack(t.unbind(dim), dim), plain);
});

property("indexSelect and gather pick the elements that a loop does", 80, (round) => {
  const { random, count, log } = round;
  const [t, plain] = operand(round, random.pick(DTYPES), random.shape(count));
  const dim = random.int(0, t.ndim - 1);
  const size = random.int(1, t.shape[dim] + 1);
  log("pick", dim, size);
  const anywhere = () => random.int(0, plain.shape[dim] - 1);
  const lines = Int32Array.from({ length: size }, anywhere);
  const selected = along(plain, dim, size, (i) => lines[i]);
  assertHolds(t.indexSelect(dim, lines), selected);
  const index = build(plain.shape.with(dim, size), anywhere);
  const gathered = along(plain, dim, size, (_, place) => at(index, place));
  assertHolds(t.gather(dim, scattered(round, index, random.pick(["int32", "int64", "uint32"]))), gathered);
});

property("assign changes its range, and no tensor that shares the storage", 80, (round) => {
  const { random, count, log } = round;
  const dtype = random.pick(DTYPES);
  const [t, plain] = operand(round, dtype, random.shape(count));
  const target = t.contiguous();
  const starts = plain.shape.map((size) => random.int(0, size >> 1));
  const steps = plain.shape.map(() => random.int(1, 2));
  const ranges = plain.shape.map((size, dim) => [starts[dim], size, steps[dim]]);
  const sizes = ranges.map(([start, end, step]) => Math.ceil((end - start) / step));
  const [values, plainValues] = operand(round, dtype, sizes);
  log("assign", ranges);
  const written = target.clone();
  const alias = written.to(dtype);
  written.assign(ranges, values);
  const want = build(plain.shape, (place, i) => {
    const source = place.map((p, dim) => (p - starts[dim]) / steps[dim]);
    return source.every((p) => p >= 0 && Number.isInteger(p)) ? at(plainValues, source) : plain.values[i];
  });
  assertHolds(written, want);
  for (const untouched of [t, target, alias]) assertHolds(untouched, plain);
});
