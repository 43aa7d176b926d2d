import assert from "node:assert/strict";
import { test } from "node:test";
import { collectGarbage, inUse } from "./oracle/collect.mjs";
import { assertFails, assertTensor } from "./oracle/expect.mjs";
import { build, init, keep, memory, ones, scope, TensorError, tensor, zeros } from "./support/library.mjs";

const assertDisposed = (t) => assertFails(() => t.data(), "disposed");
const live = () => inUse({ memory });

test("init is idempotent, and the first call's options win", async () => {
  const x = tensor([1]);
  assert.deepEqual(await init({ threads: 5, relaxedSimd: !build.relaxedSimd }), build);
  assertTensor(x, "float32", [1]);
  x.dispose();
});

test("the garbage collector frees forgotten tensors, in and out of scopes, and spares the others", async () => {
  const kept = ones([4]).slice(0, 1);
  await collectGarbage();
  const before = live();
  for (let i = 0; i < 1000; i++) {
    zeros([100]).add(1);
    scope(() => [ones([100]), void keep(ones([100]))]);
    // Collecting a handle that was disposed must not free its successor.
    zeros([1]).dispose();
  }
  const successor = tensor([7]);
  assert.equal(memory().tensors, before.tensors + 4001);
  await collectGarbage();
  assertTensor(successor, "float32", [7]);
  successor.dispose();
  assert.deepEqual(live(), before);
  assertTensor(kept, "float32", [1, 1, 1]);
  kept.dispose();
});

test("memory counts handles, and shared storage once", () => {
  const before = live();
  const x = zeros([1024]);
  const view = x.reshape([32, 32]);
  assert.deepEqual(live(), { tensors: before.tensors + 2, bytes: before.bytes + 4096 });
  assert.ok(memory().heapBytes >= memory().bytes);
  x.dispose();
  assert.deepEqual(live(), { tensors: before.tensors + 1, bytes: before.bytes + 4096 });
  view[Symbol.dispose]();
  for (const t of [x, view]) {
    t.dispose();
    t[Symbol.dispose]();
  }
  assert.deepEqual(live(), before);
});

test("a scope frees what it made, and nothing from outside", () => {
  const outside = tensor([1, 2]);
  const before = live();
  let made;
  const total = scope(() => {
    made = [outside.add(1), outside.slice(0, 1), ...outside.unbind(), ...Object.values(outside.sort())];
    made[1].dispose();
    return made[0].sum().item();
  });
  assert.equal(total, 5);
  made.forEach(assertDisposed);
  assert.deepEqual(live(), before);
  assertTensor(outside, "float32", [1, 2]);
});

test("a scope spares the tensors it returns, also in arrays, objects and Maps, with cycles", () => {
  const before = live();
  const result = scope(() => {
    const twice = tensor([1]).add(1);
    const holder = { twice, list: [[twice, tensor([3])]], map: new Map([["key", { deep: tensor([4]) }]]), text: "" };
    return Object.assign(holder, { holder, nothing: null });
  });
  const returned = [result.twice, result.list[0][1], result.map.get("key").deep];
  const values = returned.map((t) => t.item());
  assert.deepEqual(values, [2, 3, 4]);
  assert.equal(memory().tensors, before.tensors + 3);
});

test("a returned tensor joins the enclosing scope, unless it came from outside", () => {
  const outside = tensor([1]);
  let inner;
  scope(() => {
    inner = scope(() => outside.add(1));
    assert.equal(inner.item(), 2);
    scope(() => outside);
  });
  assertDisposed(inner);
  assert.equal(outside.item(), 1);
});

test("keep lets a tensor outlive every scope", () => {
  let kept;
  scope(() => {
    scope(() => {
      const t = tensor([1]);
      kept = keep(t);
      assert.equal(kept, t);
      return t;
    });
  });
  assert.equal(kept.item(), 1);
});

test("a tensor that is written to keeps its owner", () => {
  const [out, target] = [zeros([1]), zeros([2])];
  scope(() => {
    scope(() => ones([3]).sum(0, { out }));
    // The view makes this a copy on write.
    target.reshape([2, 1]);
    target.assign([[0, 1]], ones([1]));
  });
  assert.equal(out.item(), 3);
  assertTensor(target, "float32", [1, 0]);
});

test("a scope that throws frees everything and passes the error on", () => {
  const before = live();
  const failure = new RangeError("from the caller");
  const failing = () => {
    ones([9]).add(1);
    throw failure;
  };
  assert.throws(
    () => scope(() => scope(failing)),
    (error) => error === failure,
  );
  assert.deepEqual(live(), before);
  const later = tensor([1]);
  scope(() => {});
  assert.equal(later.item(), 1);
});

test("a scope refuses an async function, and one that returns a promise", () => {
  const before = live();
  assert.throws(() => scope(async () => ones([1])), TensorError);
  assert.throws(() => scope(() => Promise.resolve(ones([1]))), TensorError);
  assert.deepEqual(live(), before);
});
