// FUZZ_FIRST and FUZZ_CALLS choose other seeds, for instance the one that a failure names.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { loadCases } from "../oracle/fixture.mjs";
import { fuzz } from "../oracle/fuzz.mjs";
import { NEVER_VALID, ODD } from "../oracle/hostile.mjs";
import { Random } from "../oracle/random.mjs";
import { runCases } from "../oracle/run.mjs";
import { installedLibrary } from "./installed.mjs";

const [library, cases] = await Promise.all([installedLibrary(), loadCases(readFile)]);

/** Many draws of each hostile value but the strings, which would name a path or a URL. */
function* hostileValues() {
  const random = new Random(0);
  for (const [name, make] of Object.entries({ ...NEVER_VALID, ...ODD })) {
    for (let draw = 0; draw < 8; draw++) {
      const value = make(library, random);
      if (typeof value !== "string") yield [name, value];
    }
  }
}

async function assertOnlyTensorErrors(calls) {
  const failures = new Set();
  for (const [name, value] of hostileValues()) {
    for (const call of calls) {
      try {
        await call(value);
      } catch (error) {
        if (!(error instanceof library.TensorError) || error.code === "internal")
          failures.add(`${call} with ${name}: ${error}`);
      }
    }
  }
  assert.deepEqual([...failures], []);
}

test("spoilt calls give only right answers or TensorErrors", (context) => {
  const calls = Number(process.env.FUZZ_CALLS ?? 100_000);
  const { refused, failures } = fuzz(library, cases, { first: Number(process.env.FUZZ_FIRST ?? 0), calls });
  context.diagnostic(`${calls} calls, ${refused} refused`);
  assert.ok(failures.length === 0, `${failures.length} calls failed:\n${failures.slice(0, 10).join("\n")}`);
});

test("start-up, scopes and loaders refuse hostile arguments", async () => {
  const { init, initSync, loadWeights, ones, saveSafetensors, scope } = library;
  const file = saveSafetensors({ x: ones([2]) });
  await assertOnlyTensorErrors([
    (value) => init(value),
    (value) => init({ threads: value }),
    (value) => init({ relaxedSimd: value }),
    (value) => void initSync(value),
    (value) => typeof value !== "function" && scope(value),
    (value) => void scope(() => ({ value })),
    (value) => loadWeights(value),
    (value) => loadWeights(file, value),
    (value) => loadWeights(file, { signal: value }),
    (value) => typeof value !== "function" && loadWeights(file, { onProgress: value }),
    (value) => saveSafetensors({}, { key: value }),
    (value) => saveSafetensors(new Map([[value, ones([1])]])),
  ]);
});

test("every member of Tensor refuses a receiver that is no tensor", async () => {
  const { prototype } = library.Tensor;
  const members = Reflect.ownKeys(prototype).filter((key) => key !== "constructor");
  const calls = members.map((key) => {
    const { get, value } = Object.getOwnPropertyDescriptor(prototype, key);
    return Object.assign((receiver) => void (get ?? value).call(receiver), { toString: () => String(key) });
  });
  await assertOnlyTensorErrors([...calls, (value) => new library.Tensor(value).data()]);
});

test("the library still agrees with PyTorch afterwards", () => {
  for (const list of cases.values()) assert.deepEqual(runCases(library, list.slice(0, 20)).failures, []);
});
