// InferenceSession and Tensor, as onnxruntime's users call them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { memory, scope, tensor } from "./support/library.mjs";
import { failure } from "./support/models.mjs";
import { constant, model, node } from "./support/onnx.mjs";
import { ARITHMETIC, COUNTER } from "./support/onnx-models.mjs";
import { assertFrees, env, float32, InferenceSession, runOnce, sessionFor, Tensor } from "./support/onnx-session.mjs";

const identity = (type) =>
  model({ nodes: [node("Identity", ["x"], ["y"])], inputs: { x: type }, outputs: { y: type } });

const counting = (count, start = 0) => ({ count: new Tensor("int64", [count], []), x: float32([start]) });

test("Tensor takes the forms that onnxruntime's does", () => {
  const data = Float32Array.of(1, 2, 3, 4);
  assert.deepEqual({ ...new Tensor(data, [2, 2]) }, { type: "float32", data, dims: [2, 2], size: 4 });
  assert.equal(new Tensor("float32", data).reshape([4, 1]).data, data);
  assert.deepEqual(new Tensor("int64", [1, 2n]).data, BigInt64Array.of(1n, 2n));
  assert.deepEqual(new Tensor([true, false]).data, Uint8Array.of(1, 0));
  assert.deepEqual(new Tensor(Uint8ClampedArray.of(9)).data, Uint8Array.of(9));
  assert.equal(new Tensor(BigUint64Array.of(1n)).type, "uint64");
  assert.equal(new Tensor(["a"]).type, "string");
  assert.equal(new Tensor("int4", Uint8Array.of(0x21, 3), [3]).size, 3);
  assert.deepEqual([...new Tensor("int32", runInNewContext("Int32Array.of(5)")).data], [5]);

  assert.throws(() => new Tensor("float32", data, [3]), failure("shape", /need data of length 3, not 4/));
  assert.throws(() => new Tensor("float32", data, [-4]), failure("shape"));
  assert.throws(() => new Tensor("int32", data), failure("dtype", /Int32Array/));
  assert.throws(() => new Tensor("constructor", data), failure("dtype"));
  assert.throws(() => new Tensor("bfloat16", [1]), failure("dtype"));
  assert.throws(() => new Tensor("int64", [1.5]), failure("value"));
  assert.throws(() => new Tensor([1, 2]), failure("dtype"));

  const gone = float32([1]);
  gone.dispose();
  assert.equal(gone.location, "none");
  assert.throws(() => gone.data, failure("disposed"));
});

test("env does not claim to be onnxruntime-web, whose files transformers.js would then download", () => {
  assert.equal(env.versions.web, undefined);
});

test("names, metadata and outputs", async () => {
  await assertFrees(async () => {
    const session = await InferenceSession.create(ARITHMETIC, { logSeverityLevel: 3, enableMemPattern: false, own: 1 });
    assert.deepEqual([session.inputNames, session.outputNames], [["x"], ["sum", "positive"]]);
    assert.deepEqual(session.inputMetadata, [{ name: "x", isTensor: true, type: "float32", shape: ["batch", 2] }]);
    const { sum, positive } = await new Proxy(session, {}).run({ x: float32([1, -2, 3, 4], [2, 2]) });
    await session.release();
    await session.release();
    assert.ok(sum instanceof Tensor);
    assert.deepEqual({ ...sum }, { type: "float32", data: Float32Array.of(11, 18, 13, 24), dims: [2, 2], size: 4 });
    assert.deepEqual([...(await positive.getData())], [1, 0, 3, 4]);
    await assert.rejects(session.run({ x: sum }), failure("disposed", /released/));
  });
});

test("fetches", async (t) => {
  const session = await sessionFor(t, ARITHMETIC);
  const feeds = { x: float32([1, -2], [1, 2]) };
  assert.deepEqual(Object.keys(await session.run(feeds, ["positive"])), ["positive"]);
  assert.deepEqual(Object.keys(await session.run(feeds, { sum: null }, {})), ["sum"]);
  assert.deepEqual(Object.keys(await session.run(feeds, { tag: "options" })), ["sum", "positive"]);
  const target = float32([0, 0], [1, 2]);
  assert.equal((await session.run(feeds, { sum: target })).sum, target);
  assert.deepEqual([...target.data], [11, 18]);
  await assert.rejects(session.run(feeds, { sum: float32([0]) }), failure("shape", /"sum" is float32 \[1, 2\]/));
  await assert.rejects(session.run(feeds, ["sun"]), failure("value", /no output "sun".*sum, positive/));
});

test("a wrong feed names the input, and what was expected and given", async (t) => {
  const session = await sessionFor(t, ARITHMETIC);
  const x = float32([1, 2], [1, 2]);
  const [gone, freed] = [float32([1, 2], [1, 2]), tensor([[1, 2]])];
  gone.dispose();
  freed.dispose();
  for (const [feeds, code, message] of [
    [{}, "value", /input "x" is missing/],
    [{ x, y: x }, "value", /no input "y"; its inputs are \[x\]/],
    [{ x: new Tensor("int32", [1, 2], [1, 2]) }, "dtype", /"x" must be float32, but is int32/],
    [{ x: float32([1, 2, 3], [1, 3]) }, "shape", /"x" must have shape \[batch, 2\], but has \[1, 3\]/],
    [{ x: { ...x, dims: [2, 2] } }, "shape", /input "x": dims \[2, 2\] need data of length 4/],
    [{ x: { ...x, data: Int32Array.of(1, 2) } }, "dtype", /input "x".*Float32Array/],
    [{ x: { type: "float32", data: [], dims: [2 ** 40, 0] } }, "memory", /input "x"/],
    [{ x: x.data }, "value", /input "x": it must be a Tensor/],
    [{ x: [x] }, "value", /"x" must be a tensor/],
    [{ x: gone }, "disposed", /input "x"/],
    [{ x: freed }, "disposed", /input "x"/],
    [[x], "value", /feeds must be an object/],
  ]) {
    await assertFrees(() => assert.rejects(session.run(feeds), failure(code, message)));
  }
});

test("a failure in a run names the node and its shapes, and frees everything", async (t) => {
  const nodes = [node("Exp", ["a"], ["e"]), node("MatMul", ["e", "b"], ["y"], {}, "product")];
  const session = await sessionFor(t, model({ nodes, inputs: { a: ["float32"], b: ["float32"] }, outputs: ["y"] }));
  const a = float32([1, 2], [1, 2]);
  await assertFrees(() => assert.rejects(session.run({ a, b: a }), failure("shape", /"product".*\[1, 2\].*\[1, 2\]/)));
});

test("a model that cannot run is refused with everything that it lacks", async () => {
  const nodes = [
    node("Frobnicate", ["w"], ["a"]),
    node("Relu", ["a"], ["b"], { slope: 2 }),
    node("Twiddle", ["b"], ["y"]),
  ];
  const file = model({ nodes, outputs: ["y"], initializers: { w: constant("float32", [1]) } });
  const lacks = /^(?=.*Frobnicate)(?=.*slope)(?=.*Twiddle)/s;
  await assertFrees(() =>
    assert.rejects(InferenceSession.create(file), { name: "TensorError", op: "create", message: lacks }),
  );
});

test("options of create", async (t) => {
  for (const executionProviders of [[], ["cpu"], ["webgpu", { name: "wasm" }]]) {
    await sessionFor(t, ARITHMETIC, { executionProviders });
  }
  const refuses = (options, message) =>
    assert.rejects(InferenceSession.create(ARITHMETIC, options), failure("value", message));
  await refuses({ executionProviders: ["webgpu"] }, /only "webgpu"; add "wasm"/);
  await refuses({ freeDimensionOverrides: { batch: -1 } }, /batch/);
  await refuses("wasm", /options must be an object/);
  const fixed = await sessionFor(t, ARITHMETIC, { freeDimensionOverrides: { batch: 3, other: 1 } });
  await assert.rejects(fixed.run({ x: float32([1, 2], [1, 2]) }), failure("shape", /\[3, 2\]/));
});

test("feeds may be changed once run has been called, and are never written to", async (t) => {
  const session = await sessionFor(t, ARITHMETIC);
  const x = float32([1, -2], [1, 2]);
  const first = session.run({ x });
  x.data.fill(-5);
  const second = session.run({ x });
  assert.deepEqual(
    [[...(await first).sum.data], [...(await second).sum.data], [...x.data]],
    [
      [11, 18],
      [5, 15],
      [-5, -5],
    ],
  );
});

test("tensorlet's tensors go in, and tensor() takes an output", async (t) => {
  const session = await sessionFor(t, ARITHMETIC);
  await assertFrees(async () => {
    const x = scope(() =>
      tensor([
        [1, 3],
        [-2, 4],
      ]).transpose(0, 1),
    );
    const running = scope(() => [session.run({ x }), session.run({ x: x.neg() })]);
    const [plain, negated] = await Promise.all(running);
    assert.deepEqual(
      scope(() => tensor(plain.positive).toArray()),
      [
        [1, 0],
        [3, 4],
      ],
    );
    assert.deepEqual([...negated.sum.data], [9, 22, 7, 16]);
    assert.deepEqual(x.toArray(), [
      [1, -2],
      [3, 4],
    ]);
    x.dispose();
  });
});

test("every element type goes in and comes out", async () => {
  const bytes = Uint8Array.from({ length: 24 }, (_, i) => 37 * i + 1);
  const cases = [
    ...[Int8Array, Int16Array, Int32Array, BigInt64Array, Float32Array, Float64Array].map(
      (Type) => new Tensor(new Type(bytes.buffer)),
    ),
    ...[Uint8Array, Uint16Array, Uint32Array, BigUint64Array].map((Type) => new Tensor(new Type(bytes.buffer))),
    new Tensor([true, false]),
    ...["float16", "bfloat16"].map((type) => new Tensor(type, Uint16Array.of(0x3c01, 0x8002, 0x7b00))),
    ...["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0"].map((form) => new Tensor(`float8${form}`, bytes)),
    ...["float6e2m3", "float6e3m2"].map((type) => new Tensor(type, bytes, [32])),
    ...["int4", "uint4", "float4e2m1"].map((type) => new Tensor(type, Uint8Array.of(0xf8, 0x17, 0x09), [5])),
    ...["int2", "uint2"].map((type) => new Tensor(type, bytes, [8, 12])),
    float32([], [0, 3]),
  ];
  for (const x of cases) assert.deepEqual((await runOnce(identity([x.type]), { x })).y, x, x.type);
  const int8 = new Tensor("int8", [100]);
  await assert.rejects(runOnce(identity(["int4"]), { x: int8 }), failure("dtype", /must be int4, but is int8/));
});

test("sequences, optionals and scalars", async () => {
  const items = [float32([1]), float32([2, 3])];
  for (const x of [items, []]) assert.deepEqual((await runOnce(identity({ sequence: ["float32"] }), { x })).y, x);
  const optional = identity({ optional: ["float32"] });
  assert.deepEqual(await runOnce(optional, { x: items[0] }), { y: items[0] });
  assert.deepEqual(await runOnce(optional), { y: null });
  assert.deepEqual((await runOnce(identity(["float32", []]), { x: items[0] })).y.dims, []);
});

test("a run gives the event loop turns, and its signal ends it, even inside a loop", async (t) => {
  const session = await sessionFor(t, COUNTER);
  await assertFrees(async () => {
    const [running, waiting] = [new AbortController(), new AbortController()];
    const runs = [running, waiting].map(({ signal }) => session.run(counting(2 ** 50), { signal }));
    const last = session.run(counting(3));
    setTimeout(() => waiting.abort("waiting"));
    await assert.rejects(runs[1], /^waiting$/);
    running.abort("running");
    await assert.rejects(runs[0], /^running$/);
    assert.deepEqual([...(await last).y.data], [3]);
    await assert.rejects(session.run(counting(1), { signal: running.signal }), /^running$/);
  });
});

test("a loop of short runs gives the event loop turns, and holds nothing", async (t) => {
  const session = await sessionFor(t, ARITHMETIC);
  const { bytes } = memory();
  let hasFired = false;
  setTimeout(() => {
    hasFired = true;
  });
  while (!hasFired) await session.run({ x: float32([1, 2], [1, 2]) });
  assert.equal(memory().bytes, bytes);
});

test("runs overlap, and release waits for them", async () => {
  await assertFrees(async () => {
    const session = await InferenceSession.create(COUNTER);
    const runs = [30_000, 1, 20_000].map((count, start) => session.run(counting(count, start)));
    await session.release();
    assert.deepEqual(
      (await Promise.all(runs)).map(({ y }) => y.data[0]),
      [30_000, 2, 20_002],
    );
  });
});

test("profile lists the steps, and adds up those of a loop", async (t) => {
  const steps = await (await sessionFor(t, COUNTER)).profile(counting(7));
  assert.ok(steps.some(({ operator, calls }) => operator === "Add" && calls === 7));
  assert.ok(steps.every(({ name, milliseconds }) => typeof name === "string" && milliseconds >= 0));
});
