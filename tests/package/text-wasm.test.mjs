// The wasm files that tensorlet/models fetches when it needs them. Each test takes a process of its own.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { concat, leb128, Reader, WasmFile } from "../../scripts/lib/wasm-file.mjs";
import { inFreshProcess } from "../support/fresh.mjs";
import { tinyModel } from "../support/models.mjs";
import { root, serve } from "../support/server.mjs";

const folder = tinyModel("llama");

test("setTextWasm takes a file in every form that init does, or a function that is called once it is needed", () =>
  inFreshProcess(async (_, folder) => {
    const { loadTokenizer, setTextWasm } = await import("tensorlet/models");
    const expected = (await loadTokenizer(folder)).encode("the river");
    const url = wasmFile("tokenizer");
    const bytes = fs.readFileSync(url);
    let calls = 0;
    const lazily = async () => ++calls && bytes;
    for (const tokenizer of [url, "pkg/tensorlet-tokenizer.wasm", bytes, new WebAssembly.Module(bytes), lazily]) {
      setTextWasm({ tokenizer });
      assert.equal(calls, 0);
      for (let load = 0; load < 2; load++)
        assert.deepEqual((await loadTokenizer(folder)).encode("the river"), expected);
    }
    assert.equal(calls, 1);
    assert.throws(() => setTextWasm({ tokeniser: bytes }), { code: "value", message: /"tokenizer"/ });
  }, folder));

test("a file that does not arrive is a load error that names the ways out, and a retry works", async (t) => {
  let requests = 0;
  const flaky = (_, response) =>
    response.writeHead(requests++ === 0 ? 503 : 302, { location: "/tensorlet-tokenizer.wasm" }).end();
  const server = await serve(join(root, "pkg"), {
    routes: { "/page": "<!doctype html>", "/flaky": flaky, "/silent"() {} },
  });
  t.after(server.close);
  await inFreshProcess(
    async (_, { folder, url }) => {
      const { loadTokenizer, setTextWasm } = await import("tensorlet/models");
      for (const [path, message] of [
        ["missing", /404.*setTextWasm.*tensorlet\/models\/inline/],
        ["page", /HTML page/],
        ["tensorlet-plain.wasm", /another file/],
        ["flaky", /503/],
      ]) {
        setTextWasm({ tokenizer: `${url}/${path}` });
        await assert.rejects(loadTokenizer(folder), {
          name: "TensorError",
          code: "load",
          op: "loadTokenizer",
          message,
        });
      }
      await loadTokenizer(folder);
      setTextWasm({ tokenizer: () => new Promise(() => {}) });
      const controller = new AbortController();
      setTimeout(() => controller.abort(), 50);
      await assert.rejects(loadTokenizer(folder, { signal: controller.signal }), { name: "AbortError" });
    },
    { folder, url: server.url },
  );
});

test("a language model that waits for the templates' file can be aborted", () =>
  inFreshProcess(
    async (_, models) => {
      const { loadLanguageModel, setTextWasm } = await import("tensorlet/models");
      for (const model of models) {
        const controller = new AbortController();
        setTextWasm({ template: () => new Promise(() => setTimeout(() => controller.abort(), 200)) });
        await assert.rejects(loadLanguageModel(model, { signal: controller.signal }), { name: "AbortError" });
      }
    },
    [folder, join(root, "tests/fixtures/tiny-decoders/iq4-merged.gguf")],
  ));

test("running out of memory is an error, after which the same tokenizer works", async (t) => {
  const scratch = mkdtempSync(join(tmpdir(), "tensorlet-"));
  t.after(() => rmSync(scratch, { recursive: true }));
  // A copy whose memory ends at 32 MiB.
  const wasm = new WasmFile(join(root, "pkg/tensorlet-tokenizer.wasm"));
  const memory = wasm.sections.find(({ id }) => id === 5);
  const initialPages = new Reader(memory.bytes.subarray(2)).number();
  memory.bytes = concat([1, 1], leb128(initialPages), leb128(512));
  wasm.write(join(scratch, "small.wasm"));
  await inFreshProcess(
    async (_, { folder, small }) => {
      const { loadTokenizer, setTextWasm } = await import("tensorlet/models");
      setTextWasm({ tokenizer: small });
      const [tokenizer, other] = [await loadTokenizer(folder), await loadTokenizer(folder)];
      const expected = other.encode("the river");
      assert.throws(() => tokenizer.encode("a".repeat(4_000_000)), {
        name: "TensorError",
        code: "memory",
        op: "encode",
      });
      for (const each of [tokenizer, other]) assert.deepEqual(each.encode("the river"), expected);
      // With spaces, a text takes the memory of one slice.
      assert.ok(tokenizer.encode("the river ".repeat(400_000)).length > 400_000);

      const vocab = Object.fromEntries(Array.from({ length: 900_000 }, (_, id) => [`token${id}`, id]));
      const file = new Blob([JSON.stringify({ model: { type: "BPE", vocab, merges: [] } })]);
      await assert.rejects(loadTokenizer(new Map([["tokenizer.json", file]])), { code: "memory" });
    },
    { folder, small: join(scratch, "small.wasm") },
  );
});

test("disposing a model lets go of its tokenizer's memory", () =>
  inFreshProcess(
    async ({ init }, folders) => {
      const models = await import("tensorlet/models");
      (await import("node:v8")).setFlagsFromString("--expose-gc");
      const collect = (await import("node:vm")).runInNewContext("gc");
      await init();
      const memories = [];
      WebAssembly.Instance = class extends WebAssembly.Instance {
        constructor(...given) {
          super(...given);
          memories.push(new WeakRef(this.exports.memory));
        }
      };
      const living = async () => {
        await new Promise((resolve) => setTimeout(resolve));
        collect();
        return memories.filter((memory) => memory.deref()).length;
      };
      for (const [loader, folder] of Object.entries(folders)) {
        globalThis.model = await models[loader](folder);
        assert.ok((await living()) > 0, loader);
        globalThis.model.dispose();
        assert.equal(await living(), 0, loader);
      }
    },
    { loadTokenizer: folder, loadLanguageModel: folder, loadEmbedder: tinyModel("bert") },
  ));
