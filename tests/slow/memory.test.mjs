// Needs a little over 4 GB of free memory.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { describe, test } from "node:test";
import { collectGarbage, inUse } from "../oracle/collect.mjs";
import { assertFails } from "../oracle/expect.mjs";
import { Input, loadCases, mapLeaves, showArgument } from "../oracle/fixture.mjs";
import { inLayout, LAYOUTS } from "../oracle/layouts.mjs";
import { Random } from "../oracle/random.mjs";
import { invoke, runCases } from "../oracle/run.mjs";
import { countOf } from "../oracle/values.mjs";
import { installedLibrary } from "./installed.mjs";

const [MIB, GIB] = [2 ** 20, 2 ** 30];
const cases = await loadCases(readFile);

const tensorsOf = (library, args, layout = "contiguous") =>
  mapLeaves(args, (value) => (value instanceof Input ? inLayout(library, value, layout) : value));

/** Makes ever smaller tensors, down to `least` bytes, for as long as `fits` says so and memory lasts. */
function fill({ zeros }, least, fits = () => true) {
  const ballast = [];
  for (let size = 256 * MIB; size >= least; size /= 2) {
    try {
      while (fits(size)) ballast.push(zeros([size], { dtype: "uint8" }));
    } catch (error) {
      if (error.code !== "memory") throw error;
    }
  }
  return ballast;
}

function assertSuitePasses(library, stride) {
  const some = [...cases.values()].map((list) => list.filter((_, i) => i % stride === 0));
  assert.deepEqual(some.flatMap((list) => runCases(library, list).failures).slice(0, 5), []);
}

/** The call's error code, or undefined. Anything but a TensorError fails the test. */
function codeOf(library, op, args, entry) {
  try {
    library.scope(() => void invoke(library, op, args));
  } catch (error) {
    const isClean = error instanceof library.TensorError && error.code !== "internal";
    assert.ok(isClean, `${op}(${showArgument(entry.args)}): ${error.stack}`);
    return error.code;
  }
}

/** A case's arguments with the leading dim of its first tensor, and of those like it, stretched by a view. */
function stretched(library, args, count) {
  let first;
  return mapLeaves(args, (value) => {
    if (!(value instanceof Input)) return value;
    first ??= value;
    const t = inLayout(library, value, "contiguous");
    if (!first.shape[0] || `${value.shape}` !== `${first.shape}` || countOf(first.shape) === 0) return t;
    return t.slice(0, 0, 1).expand(t.shape.with(0, Math.ceil(count / countOf(t.shape.slice(1)))));
  });
}

for (const threads of [1, 2]) {
  describe(`on ${threads} thread${threads > 1 ? "s" : ""}`, async () => {
    const library = await installedLibrary({ threads });
    const { arange, fromPacked, loadWeights, memory, ones, saveSafetensors, scope, tensor, zeros } = library;

    test("a million mixed calls, failing ones included, leave memory flat", () => {
      const random = new Random(1);
      const lists = [...cases.values()].map((list) =>
        list.filter(({ op, args }) => op !== "assign" && !args.at(-1)?.out),
      );
      const empty = inUse(library);
      scope(() => {
        const calls = Array.from({ length: 10_000 }, () => {
          const list = random.pick(lists);
          const failing = list.filter((entry) => entry.error);
          const entry = random.pick(failing.length > 0 && random.chance(0.15) ? failing : list);
          return [entry.op, tensorsOf(library, entry.args, random.pick(LAYOUTS)), entry];
        });
        const round = () => calls.filter((call) => codeOf(library, ...call)).length;
        assert.ok(round() > 1000);
        round();
        const warm = memory();
        for (let i = 0; i < 100; i++) round();
        assert.deepEqual(memory(), warm);
      });
      assert.deepEqual(inUse(library), empty);
    });

    test("20 GB of forgotten tensors are reclaimed between tasks", async () => {
      const empty = inUse(library);
      for (let task = 0; task < 100; task++) {
        for (let i = 0; i < 25; i++) ones([MIB]).add(1);
        await collectGarbage();
      }
      assert.deepEqual(inUse(library), empty);
      assert.ok(memory().heapBytes < GIB);
    });

    test("tensors above the 2 GiB address hold the right values", async () => {
      // Wherever the free memory lies, taking all of it and giving back the last part leaves only high addresses.
      const ballast = fill(library, 16 * MIB, (size) => memory().bytes + size <= 2 * GIB);
      const crumbs = fill(library, 16);
      assert.ok(memory().heapBytes > 3.9 * GIB);
      for (const t of crumbs.filter((t) => t.numel === 256 * MIB).slice(-4)) t.dispose();
      try {
        assertSuitePasses(library, 3);
        const values = Float32Array.from({ length: 4 * MIB }, (_, i) => i % 251);
        const file = scope(() => {
          const x = tensor(values, { shape: [4096, 1024] });
          assert.deepEqual(x.data(), values);
          const total = values.reduce((a, b) => a + b);
          assert.equal(x.transpose(0, 1).contiguous().sum(null, { dtype: "float64" }).item(), total);
          assert.equal(
            x
              .linear(ones([16, 1024]))
              .sum(null, { dtype: "float64" })
              .item(),
            16 * total,
          );
          const q = x.quantize("q8s");
          assert.deepEqual(fromPacked(q.toPacked()).data(), q.data());
          x.set(values.reverse());
          return saveSafetensors({ x });
        });
        const weights = await loadWeights(file);
        assert.deepEqual(weights.tensors.get("x").data(), values);
        weights.dispose();
      } finally {
        for (const t of [...ballast, ...crumbs]) t.dispose();
      }
    });

    test("a loop without a scope ends in a memory error that says so, for tensors of any size", () => {
      const empty = inUse(library);
      for (const count of [0, 4, 1000, MIB]) {
        scope(() => {
          const x = ones([count]);
          const ballast = fill(library, 16 * MIB);
          ballast.pop().dispose();
          for (const step of [() => x.add(1), () => x.unsqueeze(0)]) {
            const forever = () => {
              for (;;) step();
            };
            assertFails(() => scope(forever), "memory", /\d/, /in use/, /scope/);
          }
          assert.equal(x.sum().item(), count);
        });
      }
      assert.deepEqual(inUse(library), empty);
    });

    test("at the ceiling every operator gives its result or a memory error, and work goes on", (context) => {
      const empty = inUse(library);
      const refused = new Set();
      scope(() => {
        const calls = [...cases.values()].flatMap((list) => {
          const working = list.filter((entry) => !entry.error);
          const some = new Random(2).shuffled(working).slice(0, 12);
          return some.flatMap((entry) => [
            [entry.op, tensorsOf(library, entry.args, "transposed"), entry],
            [entry.op, stretched(library, entry.args, MIB), entry],
          ]);
        });
        const reserves = [1024, 64 * 1024, MIB].map((size) => zeros([size], { dtype: "uint8" }));
        fill(library, 1);
        for (const reserve of [undefined, ...reserves]) {
          reserve?.dispose();
          for (const call of calls) if (codeOf(library, ...call) === "memory") refused.add(call[0]);
        }
        assertFails(() => tensor(new Float32Array(MIB)), "memory");
        assertFails(() => arange(0, MIB), "memory");
      });
      context.diagnostic(`${refused.size} of ${cases.size} operators ran out of memory`);
      assert.ok(refused.size > 140);
      assert.deepEqual(inUse(library), empty);
      assertSuitePasses(library, 20);
    });
  });
}
