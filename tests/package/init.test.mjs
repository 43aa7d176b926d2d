// Starting the library in Node. Each test has a process of its own, since `init` only happens once.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { nodeWithRelaxedSimd } from "../../scripts/lib/nodes.mjs";
import { VARIANTS } from "../../scripts/lib/variants.mjs";
import { inFreshProcess } from "../support/fresh.mjs";
import { root, serve } from "../support/server.mjs";

const relaxedNode = await nodeWithRelaxedSimd();
const needsRelaxed = { skip: !relaxedNode && "needs Node 22 or later" };

test("before init, a call is a load error that says what to do", () =>
  inFreshProcess(({ tensor }) => {
    assert.throws(() => tensor([1]), { name: "TensorError", code: "load", message: /init\(\)/ });
  }));

test("init is idempotent, and the first call's options win", () =>
  inFreshProcess(async ({ init, initSync, tensor }) => {
    const [first, second] = await Promise.all([init({ relaxedSimd: false }), init({ threads: 2 })]);
    const x = tensor([1, 2]);
    assert.deepEqual(first, { relaxedSimd: false, threads: 1 });
    for (const later of [second, await init({ wasm: "missing" }), initSync(fs.readFileSync(wasmFile("shared")))]) {
      assert.equal(later, first);
    }
    assert.deepEqual(x.toArray(), [1, 2]);
  }));

test("initSync during a pending init keeps its instance", () =>
  inFreshProcess(async ({ init, initSync, tensor }) => {
    const pending = init({ threads: 2 });
    const result = initSync(fs.readFileSync(wasmFile("plain")));
    const x = tensor([1, 2]);
    assert.equal(await pending, result);
    assert.deepEqual(x.toArray(), [1, 2]);
  }));

test("relaxed SIMD is used where the engine has it", needsRelaxed, async () => {
  const start = ({ init }, options) => init(options);
  assert.deepEqual(await inFreshProcess(start, {}, { node: relaxedNode }), { relaxedSimd: true, threads: 1 });
  const plain = await inFreshProcess(start, { relaxedSimd: false }, { node: relaxedNode });
  assert.deepEqual(plain, { relaxedSimd: false, threads: 1 });
});

for (const { name, relaxed, shared } of VARIANTS) {
  test(`init and initSync recognise the ${name} build`, relaxed ? needsRelaxed : {}, async () => {
    const options = { node: relaxed ? relaxedNode : undefined };
    const viaInit = async ({ init, tensor }, name) => [
      await init({ wasm: wasmFile(name), threads: 2 }),
      tensor([3]).item(),
    ];
    const [{ note, ...result }, value] = await inFreshProcess(viaInit, name, options);
    assert.deepEqual([result, value], [{ relaxedSimd: relaxed, threads: shared ? 2 : 1 }, 3]);
    assert.match(note ?? "", shared ? /^$/ : /no shared memory/);

    const viaSync = ({ initSync, tensor }, name) => [initSync(fs.readFileSync(wasmFile(name))), tensor([3]).item()];
    assert.deepEqual(await inFreshProcess(viaSync, name, options), [{ relaxedSimd: relaxed, threads: 1 }, 3]);
  });
}

for (const kind of [
  "path",
  "file URL text",
  "Response",
  "ArrayBuffer",
  "subarray",
  "another realm's buffer",
  "Module",
]) {
  test(`init takes wasm as: ${kind}`, () =>
    inFreshProcess(async ({ init, tensor }, kind) => {
      const bytes = new Uint8Array(fs.readFileSync(wasmFile("plain")));
      const sources = {
        path: () => "pkg/tensorlet-plain.wasm",
        "file URL text": () => wasmFile("plain").href,
        Response: () => new Response(bytes),
        ArrayBuffer: () => bytes.buffer,
        subarray: () => Buffer.concat([Buffer.alloc(3), bytes, Buffer.alloc(3)]).subarray(3, -3),
        "another realm's buffer": () =>
          process.getBuiltinModule("vm").runInNewContext("new Uint8Array(b).buffer", { b: bytes }),
        Module: () => new WebAssembly.Module(bytes),
      };
      await init({ wasm: sources[kind]() });
      assert.equal(tensor([3]).item(), 3);
    }, kind));
}

test("wrong options are value errors, and init can be called again", () =>
  inFreshProcess(async ({ init, initSync }) => {
    const throwing = {
      get threads() {
        throw new Error("no");
      },
    };
    for (const [options, message] of [
      [{ thread: 2 }, /"thread".*"threads"/],
      ...[0, -1, 1.5, "2", Number.NaN].map((threads) => [{ threads }, /whole number/]),
      [{ relaxedSimd: 1 }, /true or false/],
      [{ wasm: 7 }, /wasm must be/],
      [{ wasm: {} }, /wasm must be/],
      ...["a.wasm", new URL("file:///a.wasm"), new Uint8Array(8)].map((options) => [options, /plain object/]),
      [throwing, /threw/],
    ]) {
      await assert.rejects(init(options), { name: "TensorError", code: "value", op: "init", message });
    }
    assert.throws(() => initSync("a.wasm"), { code: "value", op: "initSync" });
    assert.throws(() => initSync(new Uint8Array(0)), { code: "load", op: "initSync" });
    assert.equal((await init()).threads, 1);
  }));

test("every way in which the wasm fails to arrive is a load error, and a retry works", async (t) => {
  const wasm = readFileSync(join(root, "pkg/tensorlet-plain.wasm"));
  const asWasm = (response) => response.writeHead(200, { "content-type": "application/wasm" });
  const server = await serve(join(root, "pkg"), {
    routes: {
      "/html": "\n<!DOCTYPE html><title>App</title>",
      "/html.wasm": "<!DOCTYPE html><title>App</title>",
      "/short": (_, response) => asWasm(response).end(wasm.subarray(0, 5000)),
      "/cut": (_, response) => asWasm(response).write(wasm.subarray(0, 5000), () => response.destroy()),
      "/foreign": (_, response) => asWasm(response).end(wasm.subarray(0, 8)),
      "/moved": (_, response) => response.writeHead(302, { location: "/tensorlet-plain.wasm" }).end(),
    },
  });
  t.after(server.close);
  await inFreshProcess(async ({ init, tensor }, url) => {
    for (const [wasm, message] of [
      [`${url}/html`, /HTML page/],
      [`${url}/html.wasm`, /HTML page/],
      [`${url}/missing`, /404/],
      [`${url}/short`, /could not load/],
      [`${url}/cut`, /could not load/],
      [`${url}/foreign`, /not one of this package's builds/],
      ["missing.wasm", /missing\.wasm/],
      ["package.json", /not WebAssembly/],
    ]) {
      await assert.rejects(init({ wasm }), { name: "TensorError", code: "load", op: "init", message });
    }
    await init({ wasm: `${url}/moved` });
    assert.equal(tensor([3]).item(), 3);
  }, server.url);
});
