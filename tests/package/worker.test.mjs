// `worker: true` in Node. The oracle is the same model on this thread, which other tests hold to transformers.
import assert from "node:assert/strict";
import { openAsBlob } from "node:fs";
import { test } from "node:test";
import { memory, Tensor, TensorError } from "tensorlet";
import { loadClassifier, loadEmbedder, loadLanguageModel, loadReranker, loadTokenizer } from "tensorlet/models";
import { convertToGguf } from "../support/convert-to-gguf.mjs";
import { inFreshProcess } from "../support/fresh.mjs";
import { failure, filesOf, piecesOf, take, textOf, tinyModel } from "../support/models.mjs";
import { serve } from "../support/server.mjs";
import { createProject } from "../support/tarball.mjs";

const TEXTS = ["the cat sleeps", "a dog"];
const CHAT = [{ role: "user", content: "hello there" }];

/** The model on this thread, and in a worker. */
async function both(t, load, name, options) {
  const models = await Promise.all([false, true].map((worker) => load(tinyModel(name), { ...options, worker })));
  t.after(() => Promise.all(models.map((model) => model.dispose())));
  return models;
}

test("an embedder gives the same bits, as tensors of this thread", async (t) => {
  const [here, there] = await both(t, loadEmbedder, "bert");
  assert.deepEqual([there.size, there.maxTokens, there.worker.threads], [here.size, here.maxTokens, 1]);
  const before = memory().tensors;
  const vectors = await there.embed(TEXTS);
  assert.ok(vectors instanceof Tensor);
  assert.equal(memory().tensors, before + 1);
  assert.deepEqual(take(vectors), take(await here.embed(TEXTS)));
  const ids = there.encode(TEXTS[0]);
  assert.ok(ids instanceof Promise);
  assert.deepEqual(await ids, here.encode(TEXTS[0]));
  assert.deepEqual(take(await there.forward(await ids)), take(here.forward(await ids)));
});

test("a tokenizer, a reranker and a classifier give the same answers, and report their progress", async (t) => {
  const uses = [
    [loadTokenizer, "bert", async (model) => [model.size, await model.decode(await model.encode("a", { pair: "b" }))]],
    [loadReranker, "../tiny-encoders/bert", (model, options) => model.rank("a pet", TEXTS, options)],
    [
      loadClassifier,
      "../tiny-encoders/distilbert",
      async (model, options) => [model.labels, await model.classify(TEXTS, options)],
    ],
    [loadEmbedder, "bert", (model) => model.split(TEXTS.join(". ").repeat(9), { maxTokens: 12 })],
  ];
  for (const [load, name, use] of uses) {
    const outcomeOf = async (model) => {
      const reports = [];
      return { result: await use(model, { onProgress: (report) => reports.push(report) }), reports };
    };
    const [here, there] = await both(t, load, name);
    assert.deepEqual(await outcomeOf(there), await outcomeOf(here));
  }
});

test("arguments are read at the call, also through a framework's proxy", async (t) => {
  const [here, there] = await both(t, loadLanguageModel, "llama");
  const options = { maxTokens: 6, temperature: 1, seed: 3 };
  const chat = new Proxy([new Proxy({ ...CHAT[0] }, {})], {});
  const reply = new Proxy(there, {}).generate(chat, options);
  chat[0].content = "changed";
  assert.equal(await textOf(reply), await textOf(here.generate(CHAT, options)));
  const cyclic = [];
  cyclic.push(cyclic);
  for (const bad of [cyclic, new Array(2 ** 32 - 1), Symbol(), () => {}, Promise.resolve()]) {
    await assert.rejects(there.encode(bad), failure("value"));
    await assert.rejects(textOf(there.generate(bad)), failure("value"));
  }
});

test("a generation streams, with the fields that it has at each piece", async (t) => {
  const states = async (model) => {
    const reply = model.generate(CHAT, { maxTokens: 12, temperature: 1, seed: 1 });
    const seen = [JSON.stringify(reply)];
    for await (const piece of reply) seen.push(JSON.stringify({ piece, ...reply }));
    return [...seen, JSON.stringify(reply)].map((state) => JSON.parse(state));
  };
  const [here, there] = await both(t, loadLanguageModel, "llama");
  const expected = await states(here);
  assert.ok(expected.length > 4);
  assert.deepEqual(await states(there), expected);
});

test("a schema, tools and logprobs give the same reply", async (t) => {
  const [here, there] = await both(t, loadLanguageModel, "llama");
  const schema = {
    type: "object",
    properties: { ok: { type: "boolean" } },
    required: ["ok"],
    additionalProperties: false,
  };
  const outcomeOf = async (model, options) => {
    const reply = model.generate(CHAT, { maxTokens: 60, ...options });
    const text = await textOf(reply).catch(({ code, message }) => `${code} ${message}`);
    const { tokens, finishReason, logprobs, toolCalls } = reply;
    return { text, tokens, finishReason, logprobs, calls: toolCalls.map((call) => [call.name, call.arguments]) };
  };
  const tools = [{ type: "function", function: { name: "check", parameters: schema } }];
  for (const options of [
    { schema, logprobs: 2, logitBias: { 5: -100 } },
    { tools, toolChoice: "required" },
  ]) {
    assert.deepEqual(await outcomeOf(there, options), await outcomeOf(here, options));
  }
  assert.equal(typeof JSON.parse(await textOf(there.generate(CHAT, { schema }))).ok, "boolean");
});

test("break, a signal and dispose each end a generation", async (t) => {
  const [here, there] = await both(t, loadLanguageModel, "llama");
  const options = { maxTokens: 20, temperature: 1, seed: 1 };
  for await (const _ of there.generate(CHAT, options)) break;
  await there.reset();
  assert.deepEqual(take(await there.forward([1, 2])), take(here.forward([1, 2])));

  const [controller, reason] = [new AbortController(), { why: "mine" }];
  const aborted = async () => {
    for await (const _ of there.generate(CHAT, { ...options, signal: controller.signal })) controller.abort(reason);
  };
  await assert.rejects(aborted, (error) => error === reason);
  assert.deepEqual(await piecesOf(there.generate(CHAT, options)), await piecesOf(here.generate(CHAT, options)));

  await assert.rejects(
    async () => {
      for await (const _ of there.generate(CHAT, options)) there[Symbol.dispose]();
    },
    failure("disposed", /^generate:/),
  );
  await assert.rejects(there.encode("a"), failure("disposed", /^encode:/));
});

test("a reply that is left becomes the context, and one that is aborted does not", async (t) => {
  const models = await both(t, loadLanguageModel, "llama");
  for (const actions of [["abort"], ["abort", "next"], ["return"], ["abort", "return"]]) {
    const logitsOf = async (model) => {
      await model.reset();
      take(await model.forward([1, 2]));
      const controller = new AbortController();
      const reply = model.generate(CHAT, { maxTokens: 20, temperature: 1, seed: 1, signal: controller.signal });
      const pieces = reply[Symbol.asyncIterator]();
      await pieces.next();
      if (actions.includes("abort")) controller.abort();
      if (actions.includes("next")) await assert.rejects(pieces.next(), { name: "AbortError" });
      if (actions.includes("return")) await pieces.return();
      await model.decode([1]);
      return take(await model.forward([3]));
    };
    assert.deepEqual(await logitsOf(models[1]), await logitsOf(models[0]), actions.join());
  }
});

test("a reply that is collected does not become the context", () =>
  inFreshProcess(async (_, folder) => {
    const { loadLanguageModel } = await import("tensorlet/models");
    const { setTimeout } = await import("node:timers/promises");
    (await import("node:v8")).setFlagsFromString("--expose-gc");
    const collect = (await import("node:vm")).runInNewContext("gc");
    const model = await loadLanguageModel(folder, { worker: true });
    const expected = (await model.forward([1, 2])).data();
    await model.reset();
    let isCollected = false;
    const registry = new FinalizationRegistry(() => {
      isCollected = true;
    });
    await (() => {
      const pieces = model.generate("a", { maxTokens: 9, temperature: 1, seed: 1 })[Symbol.asyncIterator]();
      registry.register(pieces, 0);
      return pieces.next();
    })();
    while (!isCollected) await setTimeout(10).then(() => collect());
    await setTimeout(10);
    await model.decode([1]);
    assert.deepEqual((await model.forward([1, 2])).data(), expected);
    await model.dispose();
  }, tinyModel("llama")));

test("getters and toJSON are read as without a worker", async (t) => {
  const [here, there] = await both(t, loadLanguageModel, "llama");
  class Schema {
    self = this;
    toJSON() {
      return { const: "yes" };
    }
  }
  class Question {
    link = new URL("https://example.com/");
    get role() {
      return "user";
    }
    get content() {
      return "hello there";
    }
  }
  assert.deepEqual(await there.encode([new Question()]), here.encode(CHAT));
  const reply = there.generate([new Question()], { schema: new Schema(), maxTokens: 20 });
  assert.equal(JSON.parse(await textOf(reply)), "yes");
});

test("an error keeps its class, code, op and message", async (t) => {
  const models = await both(t, loadLanguageModel, "llama", { context: 8 });
  const mistakes = [
    (model) => textOf(model.generate("a b c d e f g h i j k l m n o p")),
    (model) => textOf(model.generate("a", { maxToken: 1 })),
    (model) => textOf(model.generate("a", { temperature: () => 1 })),
    (model) => textOf(model.generate("a", { signal: {} })),
    (model) => model.decode([1e6]),
    (model) => loadEmbedder(tinyModel("nothing"), { worker: "worker" in model }),
    (model) => loadEmbedder(tinyModel("bert"), { worker: "worker" in model, quantize: "q9" }),
  ];
  for (const mistake of mistakes) {
    const errorOf = (model) => (async () => mistake(model))().then(assert.fail, (error) => error);
    const [expected, actual] = await Promise.all(models.map(errorOf));
    assert.ok(actual instanceof TensorError, String(actual));
    assert.deepEqual([actual.code, actual.op, actual.message], [expected.code, expected.op, expected.message]);
  }
  const revoked = Proxy.revocable({}, {});
  revoked.revoke();
  const throwing = Object.defineProperty({ worker: true }, "cache", { get: assert.fail, enumerable: true });
  for (const options of [revoked.proxy, throwing]) {
    await assert.rejects(loadEmbedder(tinyModel("bert"), options), failure("value", /^loadEmbedder:/));
  }
  for (const worker of [1, "yes", revoked.proxy, { threads: 0 }, { thread: 2 }, { url: 5 }]) {
    await assert.rejects(loadEmbedder(tinyModel("bert"), { worker }), failure("value", /^loadEmbedder:/));
  }
});

test("a load reports progress, and ends with its signal or an exception from onProgress", async () => {
  const gguf = await convertToGguf(tinyModel("llama"), "smollm");
  for (const source of [gguf, new Response(gguf)]) {
    const reports = [];
    const model = await loadLanguageModel(source, { worker: true, onProgress: (report) => reports.push(report) });
    await model.dispose();
    assert.deepEqual(reports.at(-1), { loaded: gguf.length, total: gguf.length });
    assert.ok(reports.every(({ loaded }, i) => i === 0 || loaded >= reports[i - 1].loaded));
  }
  const own = new Error("own");
  const throwing = () => {
    throw own;
  };
  await assert.rejects(loadLanguageModel(gguf, { worker: true, onProgress: throwing }), (error) => error === own);

  const controller = new AbortController();
  const server = await serve({}, { routes: { "/model.gguf": () => controller.abort(own) } });
  const stalled = loadLanguageModel(`${server.url}/model.gguf`, {
    worker: true,
    cache: false,
    signal: controller.signal,
  });
  await assert.rejects(stalled, (error) => error === own).finally(server.close);
});

test("a stream that breaks is a load error, and one that stalls is cancelled with its load", async () => {
  const breaking = new ReadableStream({ pull: (controller) => controller.error(new Error("cable")) });
  await assert.rejects(loadLanguageModel(breaking, { worker: true }), failure("load", /cable/));
  const controller = new AbortController();
  let isCancelled = false;
  const cancel = () => {
    isCancelled = true;
  };
  const stalling = new ReadableStream({ pull: () => controller.abort(), cancel }, { highWaterMark: 0 });
  await assert.rejects(loadLanguageModel(stalling, { worker: true, signal: controller.signal }), {
    name: "AbortError",
  });
  assert.ok(isCancelled);
});

test("picked files load in a worker, also those that Node reads from disk", async (t) => {
  const [here] = await both(t, loadEmbedder, "bert");
  const files = new Map();
  for (const { name, webkitRelativePath: path } of filesOf(tinyModel("bert"))) {
    files.set(path, new File([await openAsBlob(tinyModel(path))], name));
  }
  const there = await loadEmbedder(files, { worker: true });
  assert.deepEqual(take(await there.embed(TEXTS)), take(await here.embed(TEXTS)));
  await there.dispose();
});

test("a worker that cannot start or dies rejects every caller", async () => {
  const project = createProject();
  const real = `import ${JSON.stringify(import.meta.resolve("tensorlet/models/worker"))};`;
  const onCall = (action) =>
    `${real} import { parentPort } from "node:worker_threads";
    parentPort.on("message", ({ op }) => { if (op === "embed") ${action}; });`;
  project.write({
    "empty.js": "",
    "exits.js": onCall("process.exit(3)"),
    "throws.js": onCall('throw new Error("boom")'),
  });
  const load = (script) => loadEmbedder(tinyModel("bert"), { worker: { url: `${project.folder}/${script}` } });

  await assert.rejects(load("missing.js"), failure("load", /could not start.*missing\.js/));
  await assert.rejects(load("empty.js"), failure("load", /could not start: it exited/));
  for (const [script, message] of [
    ["exits.js", /worker failed: it exited with code 3/],
    ["throws.js", /worker failed: boom/],
  ]) {
    const model = await load(script);
    const calls = [model.embed("a"), model.embed("b")];
    await Promise.all(calls.map((call) => assert.rejects(call, failure("load", message))));
    await assert.rejects(model.encode("a"), failure("load", message));
    await model.dispose();
  }
});

test("workers end with dispose or a failed load, and an idle one lets the process end", async () => {
  const counts = await inFreshProcess(async (_, folder) => {
    const { once } = await import("node:events");
    const { loadLanguageModel } = await import("tensorlet/models");
    const exits = [];
    process.on("worker", (worker) => exits.push(once(worker, "exit")));
    const threaded = await loadLanguageModel(folder, { worker: { threads: 2 } });
    await threaded.forward([1, 2, 3]);
    await threaded.dispose();
    await assert.rejects(loadLanguageModel(`${folder}/nothing`, { worker: true }));
    await Promise.all(exits);
    const idle = await loadLanguageModel(folder, { worker: true });
    await idle.generate("a", { maxTokens: 9, temperature: 1, seed: 1 })[Symbol.asyncIterator]().next();
    return { threads: threaded.worker.threads, workers: exits.length };
  }, tinyModel("llama"));
  assert.deepEqual(counts, { threads: 2, workers: 3 });
});

test("a worker whose model was forgotten ends", () =>
  inFreshProcess(async (_, folder) => {
    const { loadEmbedder } = await import("tensorlet/models");
    (await import("node:v8")).setFlagsFromString("--expose-gc");
    const collect = (await import("node:vm")).runInNewContext("gc");
    const timer = setInterval(collect, 50);
    process.on("worker", (worker) => worker.on("exit", () => clearInterval(timer)));
    const vectors = await loadEmbedder(folder, { worker: true }).then((model) => model.embed("a cat"));
    assert.equal(vectors.shape[0], 1);
  }, tinyModel("bert")));

test("the worker runs the wasm that this thread was given", async () => {
  const started = await inFreshProcess(async ({ init }, folder) => {
    await init({ wasm: fs.readFileSync(wasmFile("plain")) });
    const { loadEmbedder, setTextWasm } = await import("tensorlet/models");
    setTextWasm({ tokenizer: "/nowhere.wasm" });
    await assert.rejects(loadEmbedder(folder, { worker: true }), { code: "load", message: /^loadEmbedder:.*nowhere/ });
    setTextWasm({ tokenizer: wasmFile("tokenizer") });
    return (await loadEmbedder(folder, { worker: { threads: 2 } })).worker;
  }, tinyModel("bert"));
  assert.deepEqual([started.relaxedSimd, started.threads], [false, 1]);
  assert.match(started.note, /no shared memory/);
});
