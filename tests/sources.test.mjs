// Every kind of source of loadWeights, shards, progress and cancellation. Servers are in support/faults.mjs.
import assert from "node:assert/strict";
import { File } from "node:buffer";
import { mkdtempSync, openAsBlob, readdirSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { runInNewContext } from "node:vm";
import { loadWeights, memory } from "./support/library.mjs";
import { floatFile, safetensors, streamOf } from "./support/weight-files.mjs";

const folder = mkdtempSync(join(tmpdir(), "tensorlet-"));
after(() => rmSync(folder, { recursive: true }));

function write(name, contents) {
  writeFileSync(join(folder, name), contents);
  return join(folder, name);
}

async function contents(source, options) {
  const weights = await loadWeights(source, options);
  const arrays = Object.fromEntries([...weights.tensors].map(([name, t]) => [name, t.toArray()]));
  weights.dispose();
  return arrays;
}

const [first, second] = [floatFile("a", [1, 2]), floatFile("b", [3])];
const large = floatFile("large", new Float32Array(2 ** 20));

test("every kind of source", async () => {
  const path = write("a b#%41.safetensors", first);
  const shared = new Uint8Array(new SharedArrayBuffer(first.length));
  shared.set(first);
  const sources = [
    ...[path, relative(".", path), pathToFileURL(path), pathToFileURL(path).href],
    `data:application/octet-stream;base64,${first.toString("base64")}`,
    URL.createObjectURL(new Blob([first])),
    ...[new Response(first), Promise.resolve(new Response(first)), streamOf(first, 5)],
    ...[new Blob([first]), new File([first], "a"), await openAsBlob(path)],
    ...[first, new Uint8Array(first).buffer, shared, shared.buffer, runInNewContext("Uint8Array").from(first)],
    new DataView(Uint8Array.of(9, ...first, 9).buffer, 1, first.length),
  ];
  for (const source of sources) assert.deepEqual(await contents(source), { a: [1, 2] });
});

test("dispose frees every tensor, even one taken out of the map", async () => {
  const before = memory();
  const weights = await loadWeights([first, second]);
  weights.tensors.delete("a");
  assert.equal(memory().tensors, before.tensors + 2);
  weights.dispose();
  weights.dispose();
  assert.deepEqual([memory().tensors, memory().bytes], [before.tensors, before.bytes]);
});

test("sources that cannot be read, and wrong arguments", async () => {
  const used = new Response(first);
  await used.arrayBuffer();
  const detached = new Uint8Array(first).buffer;
  structuredClone(detached, { transfer: [detached] });
  const cases = [
    ["load", /missing\.gguf: there is no such file/, join(folder, "missing.gguf")],
    ["load", /EISDIR/, folder],
    ["load", /read already/, used],
    ["load", /answered 500/, new Response("", { status: 500 })],
    ["load", /detached/, detached],
    ["load", /Uint8Arrays/, new Blob(["text"]).stream().pipeThrough(new TextDecoderStream())],
    ...[undefined, null, 1, {}, [[]]].map((source) => ["value", /a source is/, source]),
    ["value", /empty/, []],
    ["value", /did you mean "onProgress"/, first, { onprogress() {} }],
    ["value", /onProgress/, first, { onProgress: 1 }],
    ["value", /AbortSignal/, first, { signal: new AbortController() }],
    ["value", /convert/, first, { convert: "q4s" }],
  ];
  for (const [code, message, ...values] of cases) {
    await assert.rejects(loadWeights(...values), { name: "TensorError", op: "loadWeights", code, message });
  }
});

test("shards, from a list or an index", async () => {
  write("1 #.safetensors", first);
  write("2.safetensors", second);
  const index = (weight_map) => write("model.safetensors.index.json", JSON.stringify({ weight_map }));
  const both = { a: "1 #.safetensors", b: "2.safetensors" };
  assert.deepEqual(await contents(index(both)), { a: [1, 2], b: [3] });
  assert.deepEqual(await contents([new Blob([first]), second]), { a: [1, 2], b: [3] });

  const { tensors } = memory();
  await assert.rejects(loadWeights([first, first]), { code: "format", message: /"a" is in two/ });
  await assert.rejects(loadWeights(index({ ...both, c: "2.safetensors" })), {
    code: "format",
    message: /"c", but no shard/,
  });
  await assert.rejects(loadWeights(index({ ...both, c: "3.safetensors" })), {
    code: "load",
    message: /3\.safetensors/,
  });
  await assert.rejects(loadWeights(index({})), { code: "format", message: /weight_map/ });
  for (const outside of ["../2.safetensors", "/2.safetensors", "..\\2.safetensors", "file:///2.safetensors"]) {
    await assert.rejects(loadWeights(index({ b: outside })), { code: "format", message: /inside the folder/ });
  }
  assert.equal(memory().tensors, tensors);
});

test("progress counts bytes over all files", async () => {
  const total = large.length + first.length;
  const reports = [];
  const onProgress = (progress) => reports.push(progress);
  (await loadWeights([write("large", large), first], { onProgress })).dispose();
  assert.ok(
    reports.length > 4 &&
      reports.every((each, i) => each.total === total && each.loaded > (reports[i - 1]?.loaded ?? 0)),
  );
  assert.equal(reports.splice(0).at(-1).loaded, total);
  (await loadWeights(streamOf(large, 2 ** 21), { onProgress })).dispose();
  assert.deepEqual([reports[0].total, reports.at(-1)], [undefined, { loaded: large.length, total: large.length }]);
});

test("an abort at any point rejects with its reason, frees everything and closes the file", async () => {
  const sources = [first, write("large", large), second];
  const openFiles = () => (process.platform === "linux" ? readdirSync("/dev/fd").length : 0);
  const [before, filesBefore] = [memory(), openFiles()];
  const reason = { mine: true };
  await assert.rejects(loadWeights(first, { signal: AbortSignal.abort(reason) }), (error) => error === reason);
  for (let reportsLeft of [1, 2, 4, 6, 7]) {
    const controller = new AbortController();
    const onProgress = () => --reportsLeft || controller.abort(reason);
    await assert.rejects(loadWeights(sources, { signal: controller.signal, onProgress }), (error) => error === reason);
  }
  await assert.rejects(
    loadWeights(sources, { onProgress: ({ loaded }) => loaded > 1e6 && assert.fail("mine") }),
    /mine/,
  );
  assert.deepEqual([memory().tensors, memory().bytes], [before.tensors, before.bytes]);
  // A load does not wait for its file to close.
  for (let tries = 0; openFiles() > filesBefore && tries < 200; tries++) await sleep(10);
  assert.ok(openFiles() <= filesBefore);
});

test("a stream that never waits cannot starve a timer's abort, and is cancelled", async () => {
  const controller = new AbortController();
  let [position, cancelled] = [0, false];
  const trickle = new ReadableStream({
    pull: (stream) => stream.enqueue(large.subarray(position, ++position)),
    cancel() {
      cancelled = true;
    },
  });
  const onProgress = ({ loaded }) => loaded === 1 && setTimeout(() => controller.abort());
  await assert.rejects(loadWeights(trickle, { signal: controller.signal, onProgress }), { name: "AbortError" });
  assert.ok(cancelled && position < large.length);
});

test("a tensor past 4 GiB of skipped data is read, and one that cannot fit is a memory error", async () => {
  const size = 5 * 2 ** 30;
  const header = safetensors({
    huge: { dtype: "F32", shape: [size / 4], data_offsets: [0, size] },
    last: { dtype: "U8", shape: [2], data_offsets: [size, size + 2] },
  });
  const chunks = [header, ...Array(size / 2 ** 20).fill(new Uint8Array(2 ** 20)), Uint8Array.of(7, 8)];
  const convert = ({ name }) => (name === "huge" ? "skip" : undefined);
  assert.deepEqual(await contents(ReadableStream.from(chunks), { convert }), { last: [7, 8] });

  const sparse = write("sparse", header);
  truncateSync(sparse, header.length + size + 2);
  await assert.rejects(loadWeights(sparse), { code: "memory", message: /one tensor needs 5\.37 GB/ });
});

/** The header of a file of float32 matrices of 0.5 GB each, and that file's size. */
function headerOf(count, prefix = "t") {
  const tensor = (i) => [prefix + i, { dtype: "F32", shape: [125, 1e6], data_offsets: [i * 5e8, (i + 1) * 5e8] }];
  const header = safetensors(Object.fromEntries(Array.from({ length: count }, (_, i) => tensor(i))));
  return { header, size: header.length + count * 5e8 };
}

test("tensors that cannot fit are refused at the header, with what would fit", async () => {
  const endless = (count) => new ReadableStream({ start: (stream) => stream.enqueue(headerOf(count).header) });
  const cases = [
    // A block of 32 values takes 34 bytes as q8_0, and 18 as q4_0.
    [9, undefined, /need 4\.50 GB, and WebAssembly has room for 4\.2\d GB; .* as q8_0, all would fit in 1\.20 GB$/],
    [5, "float64", /need 5\.00 GB/],
    [40, "q8_0", /need 5\.31 GB.* as q4_0, all would fit in 2\.81 GB$/],
    [80, "q4_0", /need 5\.63 GB.* up to 76\d\d million weights at 4 bits$/],
  ];
  for (const [count, dtype, message] of cases) {
    await assert.rejects(loadWeights(endless(count), { convert: () => dtype }), { code: "memory", message });
  }
});

test("shards that fit only one by one are refused before any is read, and convert is asked once", async () => {
  const shards = ["a", "b", "c"].map((name) => {
    const { header, size } = headerOf(3, name);
    truncateSync(write(name, header), size);
    return join(folder, name);
  });
  const onProgress = () => assert.fail("data was read");
  await assert.rejects(loadWeights(shards, { onProgress }), {
    code: "memory",
    message: /the 3 shards: .* need 4\.50 GB/,
  });

  const asked = [];
  const convert = ({ name }) => asked.push(name) && "skip";
  const stop = ({ loaded }) => loaded > 2 ** 21 && assert.fail("past the header");
  await assert.rejects(loadWeights(shards, { convert, onProgress: stop }), /past the header/);
  assert.equal(asked.length, 9);
});
