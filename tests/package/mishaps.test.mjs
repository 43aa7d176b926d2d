// Stack overflows and traps. Each test has a process of its own, which must end by itself.
import assert from "node:assert/strict";
import { test } from "node:test";
import { nodeWithRelaxedSimd } from "../../scripts/lib/nodes.mjs";
import { inFreshProcess } from "../support/fresh.mjs";

const node = await nodeWithRelaxedSimd();

async function runAwayRecursions({ init, memory, ones, saveSafetensors, scope, tensor, zeros }, threads) {
  const { runAway } = await import("./tests/support/overflows.mjs");
  await init({ threads });
  const [x, wide] = [zeros([4]), ones([300])];
  const before = memory();
  const steps = [
    [() => x.assign([[0, 1]], 2)],
    [() => wide.add(1).dispose()],
    [() => wide.chunk(3), scope],
    [() => saveSafetensors({ x }), scope],
  ];
  for (const [step, around] of steps) assert.match(scope(() => runAway(step, around)).message, /call stack/);
  // What could not be freed at the limit waits for a microtask.
  await null;
  assert.deepEqual([memory().tensors, memory().bytes], [before.tensors, before.bytes]);

  const endless = Object.defineProperty([], 0, { get: () => tensor(endless) });
  assert.throws(() => tensor(endless), { code: "value" });
  assert.deepEqual([x.toArray(), wide.sum().item()], [[2, 0, 0, 0], 300]);
}

/** V8 needs more room to compile a function than the check asks for, so these overflow in calls back into JavaScript. */
async function firstUses({ init, tensor }, threads) {
  const { atStackLimit } = await import("./tests/support/overflows.mjs");
  const { loadLanguageModel } = await import("tensorlet/models");
  const { tinyModel } = await import("./tests/support/models.mjs");
  await init({ threads });
  const { stackPointer } = (await import("./tests/support/instance.mjs")).runningInstance();
  const [x, top] = [tensor([1, 2]), stackPointer.value];
  assert.deepEqual(
    atStackLimit(() => x.to("int8").toArray()),
    [1, 2],
  );
  assert.match(
    atStackLimit(() => x.toString()),
    /^tensor/,
  );
  assert.equal(stackPointer.value, top);

  const lm = await loadLanguageModel(tinyModel("qwen3"));
  const logits = atStackLimit(() => lm.forward([1, 2, 3])).data();
  lm.reset();
  assert.deepEqual(lm.forward([1, 2, 3]).data(), logits);
  atStackLimit(() => lm.dispose());
}

/** Spoils the instance's memory, as a bug would, so that a call traps at the given `place`. */
async function trap(library, { threads, place }) {
  const { full, init, loadWeights, memory, saveSafetensors, scope, tensor } = library;
  const { loadLanguageModel } = await import("tensorlet/models");
  const { tinyModel } = await import("./tests/support/models.mjs");
  await init({ threads });
  const instance = (await import("./tests/support/instance.mjs")).runningInstance();
  const lm = await loadLanguageModel(tinyModel("qwen3"));
  const MARK = 0x12345678;
  const [x, file] = [tensor([1]), saveSafetensors({})];
  const victim = full([place === "the allocator" ? 200 : 2 ** 20], MARK, { dtype: "int32" });
  // The memory has its final size before an address is chosen by it.
  victim.sin().dispose();
  const words = new Uint32Array(instance.memory.buffer);
  const start = words.findIndex((_, at) => words[at] === MARK && words[at + 199] === MARK && at > 2 ** 18);
  const pointTo = (address) => {
    for (let at = 0; at < words.length; at++) if (words[at] === 4 * start) words[at] = address;
  };
  const dead = { name: "TensorError", code: "internal", message: /instance is dead/ };

  if (place === "the allocator") {
    // The block now claims to be in use, and to reach far past the end of memory.
    words.fill(0xf0000003, start - 6, start);
    victim.dispose();
  } else if (place === "the last tasks") {
    // Only the far end lies outside the memory, and the workers' shares are there.
    pointTo(words.byteLength - 0.75 * victim.nbytes);
    assert.throws(() => victim.sin(), dead);
  } else if (place === "a getter's call") {
    pointTo(2 ** 32 - 2 ** 24);
    const get = () => assert.throws(() => victim.sum(), dead) ?? 1;
    assert.throws(() => tensor(Object.defineProperty([], 0, { get })), dead);
  } else {
    instance.stackPointer.value = 0;
    assert.throws(() => lm.forward([1]), dead);
  }

  const calls = [() => x.add(1), () => x.shape, () => tensor([1]), memory, () => saveSafetensors({ x })];
  for (const call of [...calls, () => scope(() => x.item()), () => lm.forward([1])]) assert.throws(call, dead);
  for (const call of [init, () => loadWeights(file), () => lm.generate("a")[Symbol.asyncIterator]().next()]) {
    await assert.rejects(call, dead);
  }
  x.dispose();
  lm.dispose();
}

for (const threads of [1, 3]) {
  test(`work goes on after a runaway recursion, and nothing leaks (${threads} threads)`, () =>
    inFreshProcess(runAwayRecursions, threads, { node }));

  test(`first uses at the limit of the stack leave the library and a model working (${threads} threads)`, () =>
    inFreshProcess(firstUses, threads, { node }));

  for (const place of ["the allocator", "the last tasks", "a getter's call", "a model"]) {
    test(`after a trap in ${place}, every call says that the instance is dead (${threads} threads)`, () =>
      inFreshProcess(trap, { threads, place }, { node }));
  }
}
