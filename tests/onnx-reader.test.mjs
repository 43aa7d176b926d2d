// Reading ONNX files: sources, the forms of tensors, external data, limits, and files that are something else.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join as joinPath } from "node:path";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { memory } from "./support/library.mjs";
import { assertClose, failure } from "./support/models.mjs";
import { constant, external, field, graph, join, model, node, sparse, tensorProto, varint } from "./support/onnx.mjs";
import { assertFrees, float32, InferenceSession, runOnce, sessionFor } from "./support/onnx-session.mjs";
import { serve } from "./support/server.mjs";

const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
const floatBytes = (...values) => bytesOf(Float32Array.from(values));

/** A model whose outputs are these initializers, under their names in capitals. */
function giving(initializers) {
  const names = Object.keys(initializers);
  const nodes = names.map((name) => node("Identity", [name], [name.toUpperCase()]));
  return model({ nodes, initializers, outputs: names.map((name) => name.toUpperCase()) });
}

const valuesOf = async (source, options) => Array.from((await runOnce(source, {}, options)).W.data);
const refuses = (source, code, message, options) =>
  assertFrees(() => assert.rejects(InferenceSession.create(source, options), failure(code, message)));

function streamOf(bytes, size) {
  let start = 0;
  return new ReadableStream({
    pull(controller) {
      if (start >= bytes.length) return controller.close();
      controller.enqueue(bytes.subarray(start, start + size));
      start += size;
    },
  });
}

function folderWith(t, files) {
  const folder = mkdtempSync(joinPath(tmpdir(), "tensorlet-"));
  t.after(() => rmSync(folder, { recursive: true }));
  for (const [name, bytes] of Object.entries(files)) {
    mkdirSync(joinPath(folder, name, ".."), { recursive: true });
    writeFileSync(joinPath(folder, name), bytes);
  }
  return folder;
}

const RAMP = Array.from({ length: 3000 }, (_, i) => i);
const RAMP_MODEL = giving({ w: constant("float32", RAMP) });

test("a file that the onnx package wrote", async () => {
  const file = readFileSync(new URL("fixtures/double.onnx", import.meta.url));
  const session = await InferenceSession.create(file);
  const outputs = await session.run({ [session.inputNames[0]]: float32([1, 2, 3], [1, 3]) });
  assert.deepEqual([...outputs[session.outputNames[0]].data], [2, 4, 6]);
  await session.release();
});

test("every kind of source, and chunks of any size", async (t) => {
  const folder = folderWith(t, { "model.onnx": RAMP_MODEL });
  const padded = join(new Uint8Array(3), RAMP_MODEL, new Uint8Array(2));
  const sources = [
    joinPath(folder, "model.onnx"),
    RAMP_MODEL.slice().buffer,
    padded.subarray(3, -2),
    new Blob([RAMP_MODEL]),
    Promise.resolve(new Response(RAMP_MODEL)),
    ...[7, 63, 64, 65, 8191, 8193].map((size) => streamOf(RAMP_MODEL, size)),
  ];
  for (const source of sources) assert.deepEqual(await valuesOf(source), RAMP);
  assert.deepEqual(await valuesOf(streamOf(giving({ w: constant("int64", [-1, 300]) }), 1)), [-1n, 300n]);
  const session = await InferenceSession.create(padded.buffer, 3, RAMP_MODEL.length, {});
  assert.deepEqual(session.outputNames, ["W"]);
  await session.release();
});

test("elements as lists of numbers, packed or one by one", async () => {
  const packed = (number, values) => field(number, values.map(varint));
  const loose = (number, values) => values.map((value) => field(number, value));
  for (const [type, number, values] of [
    ["int8", 5, [-128, 0, 127]],
    ["uint16", 5, [0, 300, 65535]],
    ["int32", 5, [-(2 ** 31), -1, 2 ** 31 - 1]],
    ["bool", 5, [1, 0, 1]],
    ["int64", 7, [-(2n ** 63n), 5n, 2n ** 63n - 1n]],
    ["uint32", 11, [0, 1, 2 ** 32 - 1]],
    ["uint64", 11, [0n, 1n, 2n ** 64n - 1n]],
  ]) {
    const mixed = [packed(number, values.slice(0, 2)), loose(number, values.slice(2))];
    for (const fields of [packed(number, values), loose(number, values), mixed]) {
      assert.deepEqual(await valuesOf(giving({ w: tensorProto(type, [3], fields) })), values, type);
    }
  }
  const floats = [field(4, floatBytes(1.5, 2)), varint((4 << 3) | 5), floatBytes(-3)];
  assert.deepEqual(await valuesOf(giving({ w: tensorProto("float32", [3], floats) })), [1.5, 2, -3]);
  const doubles = field(10, bytesOf(Float64Array.of(0.1, 1e300)));
  assert.deepEqual(await valuesOf(giving({ w: tensorProto("float64", [2], doubles) })), [0.1, 1e300]);

  // A varint holds a half's bits, or a byte of two 4-bit elements.
  const asFloats = (w) =>
    valuesOf(model({ nodes: [node("Cast", ["w"], ["W"], { to: 1 })], initializers: { w }, outputs: ["W"] }));
  assert.deepEqual(await asFloats(tensorProto("float16", [2], packed(5, [0x3c00, 0xc000]))), [1, -2]);
  assert.deepEqual(await asFloats(tensorProto("int4", [3], packed(5, [0x87, 0x0f]))), [7, -8, -1]);
  assert.deepEqual(await asFloats(constant("uint2", Uint8Array.of(0b11100100, 1), [5])), [0, 1, 2, 3, 1]);
  const codes = Uint8Array.of(0x01, 0x38, 0x7e, 0xfe, 0x7f);
  assert.deepEqual(await asFloats(constant("float8e4m3fn", codes)), [2 ** -9, 1, 448, -448, Number.NaN]);
  assert.deepEqual(await asFloats(constant("float4e2m1", Uint8Array.of(0x71, 0x0b), [3])), [0.5, 6, -1.5]);
});

test("sparse initializers", async () => {
  const values = constant("float32", [5, 7]);
  for (const indices of [constant("int64", [1, 5]), constant("int64", [0, 1, 1, 2], [2, 2])]) {
    assert.deepEqual(await valuesOf(giving({ w: sparse(values, indices, [2, 3]) })), [0, 5, 0, 0, 0, 7]);
  }
  await refuses(giving({ w: sparse(values, constant("int64", [1, 6]), [2, 3]) }), "format", /index 6 is outside/);
  await refuses(giving({ w: sparse(values, constant("int64", [1, 5]), [1e9]) }), "format", /limit of 256 MiB/);
});

test("a tensor that does not match its shape is named", async () => {
  await refuses(giving({ w: constant("float32", [1, 2], [3]) }), "format", /tensor "w".*12 bytes, but it has 8/);
  await refuses(giving({ w: constant("float32", [], [1e9]) }), "format", /tensor "w"/);
  await refuses(giving({ w: constant("float32", [], [-1]) }), "format", /negative/);
  await refuses(giving({ w: tensorProto("float32", [1], field(7, 1)) }), "format", /not stored as float32/);
});

test("a file that is cut anywhere says so", async () => {
  const file = giving({ w: constant("float32", [1, 2, 3]) });
  // What follows the first opset is whole without the others.
  const end = Buffer.from(file).indexOf("com.microsoft") - 4;
  for (let length = 1; length < end; length++) {
    await refuses(file.subarray(0, length), "format", /cut short/);
    await refuses(streamOf(file.subarray(0, length), 50), "format", /cut short/);
  }
});

test("other kinds of file are named", async () => {
  const text = (string) => new TextEncoder().encode(string);
  for (const [bytes, message] of [
    [text(`\n<!doctype html>${" ".repeat(100)}`), /an HTML page/],
    [text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"), /a Git LFS pointer/],
    [join(Uint8Array.of(20, 0, 0, 0), text("ORTM"), new Uint8Array(99)), /\.ort format/],
    [text('{"error": "no such model"}'), /it is JSON/],
    [readFileSync(new URL("fixtures/files/types.gguf", import.meta.url)), /a GGUF file/],
    [readFileSync(new URL("fixtures/files/dtypes.safetensors", import.meta.url)), /a safetensors file/],
    [text("Entry not found"), /does not start like one/],
    [new Uint8Array(), /it is empty/],
  ]) {
    await refuses(bytes, "format", message);
    await refuses(streamOf(bytes, 3), "format", message);
  }
});

test("limits", async () => {
  const nested = (depth) => {
    if (depth === 0) return { nodes: [node("Identity", ["w"], ["W"])], outputs: ["W"] };
    const other = graph(nested(0));
    return {
      nodes: [node("If", ["c"], ["W"], { then_branch: graph(nested(depth - 1)), else_branch: other })],
      outputs: ["W"],
    };
  };
  const initializers = { w: constant("float32", [4]), c: constant("bool", [1]) };
  assert.deepEqual(await valuesOf(model({ ...nested(8), initializers })), [4]);
  await refuses(model({ ...nested(40), initializers }), "format", /nested over the limit of 100/);

  const emptyNodes = new Uint8Array(2_000_002).map((_, i) => (i % 2 ? 0 : 0x0a));
  await refuses(join(field(1, 10), field(7, emptyNodes)), "format", /limit of 1000000 nodes/);
  await refuses(streamOf(join(field(1, 10), varint(0x3a), varint(2 ** 31)), 9), "format", /limit of 2 GiB/);

  // A stream of unknown length gets no memory for bytes that it only announces.
  const announced = [0x3a, 2e9, 0x2a, 2e9 - 9, 0x4a, 2e9 - 18].map(varint);
  const { heapBytes } = memory();
  await refuses(streamOf(join(field(1, 10), announced, new Uint8Array(1000)), 100), "format", /cut short/);
  assert.ok(memory().heapBytes - heapBytes < 2 ** 22);
});

const DATA = floatBytes(0, 1, 2, 3, 4, 5, 6, 7);
const at = (location) => giving({ w: external("float32", [3], { location, offset: 8, length: 12 }) });

test("external data beside a path or a URL, with progress", async (t) => {
  const file = giving({
    b: external("float32", [2], { location: "./data/a b.bin", offset: 20 }),
    a: external("float32", [2, 2], { location: "./data/a b.bin", length: 16 }),
    tied: external("float32", [4], { location: "./data/a b.bin", offset: 0 }),
    c: external("float32", [1], { location: "c", offset: 28 }),
  });
  const folder = folderWith(t, { "model.onnx": file, "data/a b.bin": DATA, c: DATA });
  const server = await serve(folder);
  t.after(server.close);
  for (const source of [joinPath(folder, "model.onnx"), `${server.url}/model.onnx`]) {
    const reports = [];
    const { A, B, C, TIED } = await runOnce(source, {}, { onProgress: (progress) => reports.push(progress) });
    assert.deepEqual(
      [A.dims, ...[A, B, C, TIED].map(({ data }) => [...data])],
      [[2, 2], [0, 1, 2, 3], [5, 6], [7], [0, 1, 2, 3]],
    );
    const total = file.length + 2 * DATA.length;
    assert.deepEqual(reports.at(-1), { loaded: total, total });
  }
});

test("external data that the caller gives", async (t) => {
  const path = joinPath(folderWith(t, { other: DATA }), "other");
  for (const data of [DATA, DATA.buffer, new Blob([DATA]), streamOf(DATA, 3), path]) {
    assert.deepEqual(await valuesOf(at("w.bin"), { externalData: [{ path: "./w.bin", data }] }), [2, 3, 4]);
  }
  assert.deepEqual(await valuesOf(at(path), { externalData: [path] }), [2, 3, 4]);
  await refuses(at("w.bin"), "load", /pass externalData: \[\{ path: "w.bin"/);
  for (const data of [DATA.subarray(0, 19), streamOf(DATA.subarray(0, 19), 4)]) {
    await refuses(at("w.bin"), "format", /cut short: it has 19 bytes/, { externalData: [{ path: "w.bin", data }] });
  }
  const overlapping = {
    a: external("float32", [2], { location: "w" }),
    b: external("float32", [2], { location: "w", offset: 4 }),
  };
  await refuses(giving(overlapping), "format", /"b" overlaps "a"/);
});

test("external data cannot lead out of the model's folder", async (t) => {
  const folder = folderWith(t, { secret: DATA, "model/inside": DATA, "blobs/1": at("linked"), "blobs/2": DATA });
  const server = await serve(folder);
  t.after(server.close);
  const path = joinPath(folder, "model/model.onnx");
  for (const location of [
    "../secret",
    "a/../../secret",
    "..\\secret",
    joinPath(folder, "secret"),
    `${server.url}/secret`,
  ]) {
    writeFileSync(path, at(location));
    for (const source of [path, `${server.url}/model/model.onnx`]) await refuses(source, "format", /not a file inside/);
  }
  writeFileSync(path, at("%2e%2e/secret"));
  await refuses(path, "load", /no such file/);
  assert.ok(!server.requests.includes("/secret"));

  symlinkSync("../secret", joinPath(folder, "model/link"));
  writeFileSync(path, at("link"));
  await refuses(path, "format", /a link that leads out/);

  // As in the Hugging Face cache.
  symlinkSync("../blobs/1", joinPath(folder, "model/linked.onnx"));
  symlinkSync("../blobs/2", joinPath(folder, "model/linked"));
  assert.deepEqual(await valuesOf(joinPath(folder, "model/linked.onnx")), [2, 3, 4]);
});

test("with cache, a second load needs no server", async (t) => {
  const folder = folderWith(t, { "model.onnx": at("w.bin"), "w.bin": DATA });
  process.env.TENSORLET_MODEL_CACHE = joinPath(folder, "cache");
  const server = await serve(folder);
  const url = `${server.url}/model.onnx`;
  assert.deepEqual(await valuesOf(url, { cache: true }).finally(server.close), [2, 3, 4]);
  assert.deepEqual(await valuesOf(url, { cache: true }), [2, 3, 4]);
  await refuses(url, "load", /cannot read/);
});

test("an aborted load frees everything", async () => {
  const controller = new AbortController();
  const onProgress = ({ loaded }) => loaded > 5000 && controller.abort("enough");
  const options = { signal: controller.signal, onProgress };
  await assertFrees(() => assert.rejects(InferenceSession.create(streamOf(RAMP_MODEL, 1000), options), /^enough$/));
});

test("quantize packs the weights of products, and nothing else", async (t) => {
  const [random, size] = [new Random(1), 128];
  const draw = (count) => Float32Array.from({ length: count }, () => random.float() - 0.5);
  const [x, values] = [draw(size), draw(size * size)];
  const product = (transposed) =>
    Array.from(x, (_, j) =>
      x.reduce((sum, value, i) => sum + value * values[transposed ? j * size + i : i * size + j], 0),
    );
  const w = constant("float32", values, [size, size]);
  const externalData = [{ path: "w", data: values }];
  for (const [nodes, initializers, transposed] of [
    [[node("MatMul", ["x", "w"], ["y"])], { w }, false],
    [[node("MatMul", ["x", "w"], ["y"])], { w: external("float32", [size, size], { location: "w" }) }, false],
    [[node("Constant", [], ["w"], { value: w }), node("Gemm", ["x", "w"], ["y"], { transB: 1 })], {}, true],
    [[node("Transpose", ["w"], ["t"]), node("MatMul", ["x", "t"], ["y"])], { w }, true],
  ]) {
    const file = model({ nodes, initializers, inputs: { x: ["float32", [1, size]] }, outputs: ["y"] });
    const before = memory().bytes;
    const session = await sessionFor(t, file, { quantize: "q8s", externalData });
    assert.ok(memory().bytes - before < values.byteLength / 3);
    assertClose((await session.run({ x: float32(x, [1, size]) })).y.data, product(transposed), 0.01);
  }
  assert.deepEqual(await valuesOf(giving({ w }), { quantize: "q4s" }), [...values]);
  await refuses(giving({ w }), "dtype", /q3_k can be read but not written/, { quantize: "q3_k" });
});
