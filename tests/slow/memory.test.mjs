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
import { changedModel, textOf } from "../support/models.mjs";
import { installedLibrary } from "./installed.mjs";

const [MIB, GIB] = [2 ** 20, 2 ** 30];
const cases = await loadCases(readFile);

const tensorsOf = (library, args, layout = "contiguous") =>
  mapLeaves(args, (value) => (value instanceof Input ? inLayout(library, value, layout) : value));

/** Makes ever smaller tensors, down to `least` bytes, for as long as memory lasts. */
function fill({ zeros }, least, most = 256 * MIB) {
  const ballast = [];
  for (let size = most; size >= least; size /= 2) {
    try {
      for (;;) ballast.push(zeros([size], { dtype: "uint8" }));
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

/** Calls whose tables and temporaries grow with their input. */
function largeCalls({ attention, cat, fromPacked, irfft, ones, randint, randn, tensor }) {
  const prime = 1_000_003;
  const [line, ids] = [randn([prime], { seed: 1 }), randint(0, 1000, [prime], { seed: 1, dtype: "int32" })];
  const [square, image] = [randn([1024, 1024], { seed: 2 }), randn([1, 64, 128, 128], { seed: 3 })];
  const [signal, mask, half] = [line.reshape([1, 1, -1]), line.gt(0), square.to("float16").transpose(0, 1)];
  const [packed, list, filters] = [square.quantize("q4s"), new Array(prime).fill(1), ones([64, 64, 3, 3])];
  const [stored, parts] = [square.quantize("q8s").toPacked(), new Array(200_000).fill(ones([2]))];
  return [
    () => tensor(list),
    () => line.slice(0, 0, 20_011).rfft(),
    () => line.rfft(0, { n: 2 ** 18 }),
    () => irfft({ real: line, imag: line }, 0, { n: 30_011 }),
    () => line.stft(400),
    () => square.reshape([-1, 64]).svd(),
    () => square.reshape([64, -1]).qr(),
    () => square.slice(0, 0, 400).slice(1, 0, 400).eigh(),
    () => square.slice(0, 0, 400).slice(1, 0, 400).inv(),
    () => line.sort(),
    () => half.topk(900, 0),
    () => half.cumsum(0),
    () => half.softmax(0),
    () => half.layerNorm([1024, 1024], { weight: half }),
    () => half.reshape([2, -1]).var(0),
    () => packed.reshape([2, -1]).sum(0),
    () => line.slice(0, 0, 100_000).unbind(),
    () => cat(parts),
    () => mask.nonzero(),
    () => line.index([mask]),
    () => line.maskedScatter(mask, half),
    () => line.indexSelect(0, list),
    () => line.indexPut([ids], line, { accumulate: true }),
    () => line.scatter(0, ids, line, { reduce: "max" }),
    () => line.repeatInterleave(list),
    () => line.pad([prime - 1, 0], { mode: "reflect" }),
    () => signal.interpolate({ scaleFactor: 1.5, mode: "linear" }),
    () => signal.adaptiveAvgPool1d(900_000),
    () => signal.maxPool1d(3, { stride: 1 }),
    () => signal.convTranspose1d(ones([1, 1, 5]), { stride: 2 }),
    () => image.conv2d(filters, { padding: 1 }),
    () => image.gridSample(square.reshape([1, -1, 1, 2]).slice(1, 0, 20_000), { mode: "bicubic" }),
    () => half.reshape([1, -1]).rope([5]),
    () => attention(square.slice(0, 0, 256), half, packed),
    () => square.slice(0, 0, 256).linear(half),
    () => square.slice(0, 0, 256).linear(packed),
    () => square.slice(1, 0, 8).cdist(half.slice(1, 0, 8)),
    () => half.quantize("q4s", { block: 1, scaleDtype: "float16", tensorScale: true, packedDim: 0 }),
    () => cat([packed, packed], 1),
    () => packed.indexSelect(0, list.slice(0, 5000), { packed: true }),
    () => fromPacked(stored),
  ];
}

for (const threads of [1, 2]) {
  describe(`on ${threads} thread${threads > 1 ? "s" : ""}`, async () => {
    const library = await installedLibrary({ threads });
    const { arange, fromPacked, loadWeights, memory, ones, saveSafetensors, scope, tensor, zeros } = library;

    test("a million mixed calls, failing ones included, leave memory flat", () => {
      const random = new Random(1);
      const lists = [...cases.values()].map((list) => list.filter(({ args }) => !args.at(-1)?.out));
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

    test("5 GB of forgotten tensors are reclaimed between tasks", async () => {
      const empty = inUse(library);
      for (let task = 0; task < 25; task++) {
        for (let i = 0; i < 25; i++) ones([MIB]).add(1);
        await collectGarbage();
      }
      assert.deepEqual(inUse(library), empty);
      assert.ok(memory().heapBytes < GIB);
    });

    test("tensors above the 2 GiB address hold the right values", async () => {
      // Taking all memory and giving back the last gigabyte leaves only high addresses.
      const ballast = fill(library, 16);
      assert.ok(memory().heapBytes > 3.9 * GIB);
      for (const t of ballast.filter((t) => t.numel === 256 * MIB).slice(-4)) t.dispose();
      try {
        assertSuitePasses(library, 5);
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
        for (const t of ballast) t.dispose();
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

    test("at the ceiling a generation takes idle contexts' memory, and one that fails frees all it took", async (t) => {
      const folder = changedModel(t, "llama3", { "config.json": { max_position_embeddings: 2 ** 16 } });
      const lm = await library.loadLanguageModel(folder, { context: 2 ** 16 });
      const reply = (id, length) => textOf(lm.generate(Array(length).fill(id), { maxTokens: 3 }));
      const expected = await reply(70, 900);
      lm.reset();
      const room = library.zeros([4 * MIB], { dtype: "uint8" });
      const ballast = fill(library, 1024);
      room.dispose();
      const before = library.memory().bytes;
      await assert.rejects(reply(70, 30_000), { code: "memory" });
      assert.equal(library.memory().bytes, before);
      const replies = await Promise.all(Array.from({ length: 16 }, (_, index) => reply(85 - index, 900)));
      assert.equal(replies.at(-1), expected);
      for (const each of [lm, ...ballast]) each.dispose();
    });

    test("at the ceiling every operator gives its result or a memory error, and work goes on", () => {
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
        const attempt = (call) => {
          if (codeOf(library, ...call) === "memory") refused.add(call[0]);
        };
        scope(() => {
          for (const call of calls) {
            // A refused call can leave room for views, which need a handle but no buffer.
            assertFails(() => {
              for (;;) reserves[0].unsqueeze(0);
            }, "memory");
            attempt(call);
          }
        });
        for (const reserve of reserves) {
          reserve.dispose();
          calls.forEach(attempt);
        }
        assertFails(() => tensor(new Float32Array(MIB)), "memory");
        assertFails(() => arange(0, MIB), "memory");
      });
      assert.deepEqual(refused, new Set(cases.keys()));
      assert.deepEqual(inUse(library), empty);
      assertSuitePasses(library, 20);
    });

    test("a large call fails cleanly at each of its allocations, as memory comes free", () => {
      const empty = inUse(library);
      scope(() => {
        const calls = largeCalls(library);
        const room = zeros([128 * MIB], { dtype: "uint8" });
        fill(library, 1024);
        room.dispose();
        const steps = [];
        for (const call of calls) {
          steps.push(...fill(library, MIB / 2, MIB / 2));
          let freed = 0;
          for (; ; steps.pop().dispose(), freed++) {
            try {
              scope(() => void call());
              break;
            } catch (error) {
              assert.equal(error.code, "memory", `${call} with ${freed / 2} MB free: ${error.stack}`);
              assert.ok(steps.length > 0, `${call} fails with ${freed / 2} MB free: ${error.message}`);
            }
          }
          assert.ok(freed > 0, `${call} needs no memory`);
        }
      });
      assert.deepEqual(inUse(library), empty);
    });
  });
}
