// The worker pool in Node. Every process here must also end by itself, with its workers still there.
import assert from "node:assert/strict";
import { availableParallelism } from "node:os";
import { test } from "node:test";
import { nodeWithRelaxedSimd } from "../../scripts/lib/nodes.mjs";
import { inFreshProcess } from "../support/fresh.mjs";

async function runWorkloads(library, options) {
  const { fingerprints } = await import("./tests/support/workloads.mjs");
  const { poolActivity } = await import("./pkg/generated/glue-shared.js");
  assert.deepEqual(await library.init(options), options);
  const unshared = [];
  let jobs = 0;
  const hashes = fingerprints(library, (name) => {
    if (options.threads === 1) return;
    if (poolActivity()[0] === jobs) unshared.push(name);
    [jobs] = poolActivity();
  });
  return { hashes, unshared };
}

/** With this many tokens, some thread counts split a model by rows and others do not. */
async function runModels({ init }, options) {
  const { loadEmbedder, loadLanguageModel, loadReranker } = await import("tensorlet/models");
  const { readJson, tinyModel } = await import("./tests/support/models.mjs");
  const { poolActivity } = await import("./pkg/generated/glue-shared.js");
  await init(options);
  const { encoders, decoders, texts } = readJson(tinyModel("expected.json"));
  const [results, ranks] = [[], []];
  for (const quantize of [undefined, "q8s", "q4_0"]) {
    const embedder = await loadEmbedder(tinyModel("bert"), { quantize });
    const lm = await loadLanguageModel(tinyModel("qwen3"), { quantize });
    const jobs = options.threads > 1 && poolActivity()[0];
    results.push(embedder.forward(encoders.bert.ids), embedder.forward(encoders.bert.ids.slice(0, 13)));
    results.push(...[101, 13, 1].map((count) => lm.forward(decoders.qwen3.ids.slice(0, count))));
    ranks.push(await (await loadReranker(tinyModel("../tiny-encoders/bert"), { quantize })).rank("the cat", texts));
    if (options.threads === 2) assert.ok(poolActivity()[0] > jobs);
  }
  for (const name of ["relative", "dense"]) {
    const embedder = await loadEmbedder(tinyModel(`../tiny-encoders/${name}`), { long: "average" });
    results.push(await embedder.embed(texts));
  }
  return [...results.map((result) => result.bytes().join()), ...ranks];
}

for (const [relaxedSimd, node] of [
  [false, process.execPath],
  [true, await nodeWithRelaxedSimd()],
]) {
  const skip = !node && "needs Node 22 or later";
  test(`large calls use the pool and give the same bits at any thread count (relaxed: ${relaxedSimd})`, {
    skip,
  }, async () => {
    const { hashes } = await inFreshProcess(runWorkloads, { relaxedSimd, threads: 1 }, { node });
    for (const threads of [2, 3, 7]) {
      assert.deepEqual(await inFreshProcess(runWorkloads, { relaxedSimd, threads }, { node }), {
        hashes,
        unshared: [],
      });
    }
  });

  test(`models give the same bits at any thread count (relaxed: ${relaxedSimd})`, { skip }, async () => {
    const run = (threads) => inFreshProcess(runModels, { relaxedSimd, threads }, { node });
    const expected = await run(1);
    for (const threads of [2, 3, 7]) assert.deepEqual(await run(threads), expected, `${threads} threads`);
  });
}

test("small calls leave the pool alone; idle workers sleep, and wake for work", () =>
  inFreshProcess(async ({ init, ones, scope }) => {
    const { poolActivity } = await import("./pkg/generated/glue-shared.js");
    await init({ threads: 3 });
    const x = ones([16, 16]);
    scope(() => x.matmul(x).add(x).exp().softmax(1).sum());
    assert.equal(poolActivity()[0], 0);

    const large = ones([512, 512]);
    for (let round = 0; round < 2; round++) {
      while (poolActivity()[2] < 2) await new Promise((resolve) => setTimeout(resolve, 5));
      const [, tasks] = poolActivity();
      while (poolActivity()[1] === tasks)
        assert.equal(
          scope(() => large.matmul(large).min().item()),
          512,
        );
    }
  }));

test("workers see memory that has just grown", () =>
  inFreshProcess(async ({ init, full, memory }) => {
    await init({ threads: 3 });
    const before = memory().heapBytes;
    // Nothing is freed, so every result lies in new memory.
    const [row, one] = [full([1, 1024], 2), full([1024, 1], 1)];
    for (let round = 0; round < 60; round++) {
      const sums = one.matmul(row).transpose(0, 1).contiguous().add(round).sum(0);
      assert.deepEqual([sums.min().item(), sums.max().item()], Array(2).fill(1024 * (2 + round)));
    }
    assert.ok(memory().heapBytes > before + 2 ** 29);
  }));

test("the heap keeps clear of the page that the standard library takes for its thread-locals", () =>
  inFreshProcess(async ({ init, randn }) => {
    await init({ threads: 2 });
    // This transform's plan is kept, across the end of the heap's first growth.
    const signals = randn([3, 40009], { seed: 1 });
    const [first, second] = [signals.rfft(), signals.rfft()];
    assert.equal(first.imag.sub(second.imag).abs().max().item(), 0);
  }));

test('"auto" takes one thread for each core, up to 8', async () => {
  const { threads } = await inFreshProcess(({ init }) => init({ threads: "auto" }));
  assert.equal(threads, Math.min(availableParallelism(), 8));
});

test("where a shared memory of 4 GiB is refused, threads run in the largest that is granted", () =>
  inFreshProcess(async ({ init, ones, zeros }) => {
    WebAssembly.Memory = class extends WebAssembly.Memory {
      constructor(limits) {
        if (limits.maximum > 2 ** 14) throw new RangeError("Out of memory");
        super(limits);
      }
    };
    const { threads, note } = await init({ threads: 2 });
    assert.deepEqual([threads, note], [2, "the engine limits shared memory to 1 GiB"]);
    assert.throws(() => zeros([2 ** 28]), { code: "memory", message: /all together under 1 GiB/ });
    assert.equal(
      ones([512, 512])
        .matmul(ones([512, 512]))
        .min()
        .item(),
      512,
    );
  }));

test("where shared memory is refused, one thread runs and the note says why", () =>
  inFreshProcess(async ({ init, tensor }) => {
    WebAssembly.Memory = class {
      constructor() {
        throw new RangeError("could not allocate memory");
      }
    };
    const { threads, note } = await init({ threads: 4 });
    assert.equal(threads, 1);
    assert.match(note, /shared memory was refused: could not allocate/);
    assert.equal(tensor([3]).item(), 3);
  }));
