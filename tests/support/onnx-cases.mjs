// Runs the models that scripts/oracle/onnx_cases.py has written, and compares their outputs with the recorded ones.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { InferenceSession, Tensor } from "../../pkg/onnx/index.js";
import "./library.mjs";
import { ARRAYS } from "./onnx.mjs";

/** The values of `graphOptimizationLevel` that turn the passes on and off. */
export const LEVELS = ["all", "disabled"];

/** Each case has a `name`, `file()`, `feeds()`, `create(level)` and `check(session)`. */
export function readCases(folder) {
  const { tables, cases } = JSON.parse(readFileSync(join(folder, "index.json"), "utf8"));
  const data = readFileSync(join(folder, "data.bin"));
  const buffer = ([offset, length]) => Uint8Array.prototype.slice.call(data, offset, offset + length).buffer;

  function toValue(stored) {
    if (stored === null || Array.isArray(stored)) return stored?.map(toValue) ?? null;
    const Elements = ARRAYS[stored.type] ?? (tables[stored.type].bits === 16 ? Uint16Array : Uint8Array);
    return new Tensor(stored.type, new Elements(buffer(stored.bytes)), stored.dims);
  }

  function numbersOf({ type, data, size }) {
    if (ARRAYS[type]) return data;
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    const { bits, values } = tables[type];
    const table = new Float32Array(buffer(values));
    return Float32Array.from({ length: size }, (_, index) => {
      const at = (index * bits) >> 3;
      return table[((bytes[at] | (bytes[at + 1] << 8)) >> ((index * bits) & 7)) & (table.length - 1)];
    });
  }

  function compare(actual, expected, name, { rtol, atol }) {
    if (expected === null) return assert.equal(actual, null, name);
    if (Array.isArray(expected)) {
      assert.equal(actual.length, expected.length, `the length of ${name}`);
      for (const [index, item] of expected.entries()) compare(actual[index], item, `${name}[${index}]`, { rtol, atol });
      return;
    }
    assert.equal(`${name} is ${actual.type} [${actual.dims}]`, `${name} is ${expected.type} [${expected.dims}]`);
    if (atol === Infinity) return;
    // ONNX's own runner allows bfloat16 two of its steps.
    const relative = expected.type === "bfloat16" ? Math.max(rtol, 2 ** -6) : rtol;
    const [values, wanted] = [actual, expected].map(numbersOf);
    const isFloat = expected.type.includes("float");
    for (const [index, want] of wanted.entries()) {
      const value = values[index];
      const isNear = isFloat && Number.isFinite(want) && Math.abs(value - want) <= atol + relative * Math.abs(want);
      if (!isNear && value !== want && !Object.is(value, want))
        assert.fail(`${name}[${index}] is ${value}, not ${want}`);
    }
  }

  const feedsOf = ({ feeds }) =>
    Object.fromEntries(Object.entries(feeds).map(([name, stored]) => [name, toValue(stored)]));

  return cases.map((own) => ({
    name: own.name,
    isPlain: own.isPlain,
    hasStrings: JSON.stringify(own.runs).includes('"type":"string"'),
    file: () => new Uint8Array(buffer(own.model)),
    feeds: () => feedsOf(own.runs[0]),
    create: (level) => InferenceSession.create(new Uint8Array(buffer(own.model)), { graphOptimizationLevel: level }),
    async check(session, atol = own.atol) {
      for (const run of own.runs) {
        const results = await session.run(feedsOf(run));
        for (const [name, stored] of Object.entries(run.outputs))
          compare(results[name], toValue(stored), name, { ...own, atol });
      }
    },
  }));
}
