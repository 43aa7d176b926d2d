// FUZZ_FIRST and FUZZ_CALLS choose other seeds, for instance the one that a failure names.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { loadCases } from "../oracle/fixture.mjs";
import { fuzz } from "../oracle/fuzz.mjs";
import { NEVER_VALID, ODD } from "../oracle/hostile.mjs";
import { Random } from "../oracle/random.mjs";
import { runCases } from "../oracle/run.mjs";
import { installedLibrary } from "./installed.mjs";

const [library, cases] = await Promise.all([installedLibrary(), loadCases(readFile)]);

/** Several draws of each hostile value. A loader would take a string for a path or a URL, so those come on request. */
function* hostileValues({ strings }) {
  const random = new Random(0);
  for (const [name, make] of Object.entries({ ...NEVER_VALID, ...ODD })) {
    for (let draw = 0; draw < (name in ODD ? 8 : 1); draw++) {
      const value = make(library, random);
      if (strings || typeof value !== "string") yield [name, value];
    }
  }
}

async function assertOnlyTensorErrors(calls, options = {}) {
  const failures = new Set();
  for (const [name, value] of hostileValues(options)) {
    for (const call of calls) {
      try {
        await call(value);
      } catch (error) {
        if (!(error instanceof library.TensorError) || error.code === "internal")
          failures.add(`${call} with ${name}: ${error}`);
      }
    }
  }
  assert.deepEqual([...failures], []);
}

test("spoilt calls give only right answers or TensorErrors", (context) => {
  const calls = Number(process.env.FUZZ_CALLS ?? 100_000);
  const { refused, failures } = fuzz(library, cases, { first: Number(process.env.FUZZ_FIRST ?? 0), calls });
  context.diagnostic(`${calls} calls, ${refused} refused`);
  assert.ok(failures.length === 0, `${failures.length} calls failed:\n${failures.slice(0, 10).join("\n")}`);
});

test("start-up, scopes and loaders refuse hostile arguments", async () => {
  const { init, initSync, loadWeights, ones, saveSafetensors, scope } = library;
  const file = saveSafetensors({ x: ones([2]) });
  await assertOnlyTensorErrors([
    (value) => init(value),
    (value) => init({ threads: value }),
    (value) => init({ relaxedSimd: value }),
    (value) => void initSync(value),
    (value) => typeof value !== "function" && scope(value),
    (value) => void scope(() => ({ value })),
    (value) => loadWeights(value),
    (value) => loadWeights(file, value),
    (value) => loadWeights(file, { signal: value }),
    (value) => typeof value !== "function" && loadWeights(file, { onProgress: value }),
    (value) => saveSafetensors({}, { key: value }),
    (value) => saveSafetensors(new Map([[value, ones([1])]])),
  ]);
});

test("models refuse hostile arguments, and give the same answers afterwards", async () => {
  const { loadEmbedder, loadLanguageModel } = library;
  const [bert, llama] = ["bert", "llama"].map((name) => new URL(`../fixtures/tiny/${name}/`, import.meta.url));
  const [embedder, model] = [await loadEmbedder(bert), await loadLanguageModel(llama, { context: 64 })];
  const generate = async (prompt, options) => {
    let text = "";
    for await (const piece of model.generate(prompt, options)) text += piece;
    return text;
  };
  const answers = async () => [
    (await embedder.embed("a cat")).data(),
    await generate("a cat", { maxTokens: 5, temperature: 0 }),
  ];
  const before = await answers();
  const each = (keys, call) =>
    keys.map((key) => Object.assign((value) => call({ [key]: value }), { toString: () => key }));
  await assertOnlyTensorErrors([
    async (value) => (await loadEmbedder(value)).dispose(),
    async (value) => (await loadLanguageModel(value)).dispose(),
    async (value) => (await loadEmbedder(bert, value)).dispose(),
    ...each(["quantize", "context", "cache", "revision", "signal"], async (options) =>
      (await loadLanguageModel(llama, options)).dispose(),
    ),
  ]);
  const settings = ["maxTokens", "temperature", "topK", "topP", "repetitionPenalty", "seed", "stop", "signal"];
  const chatSettings = ["logitBias", "logprobs", "template", "continueLast", "schema", "tools", "toolChoice"];
  await assertOnlyTensorErrors(
    [
      (value) => embedder.embed(value),
      (value) => embedder.embed(["a", value]),
      (value) => embedder.forward(value),
      (value) => embedder.encode("a", value),
      (value) => embedder.split(value),
      ...each(["overlap", "maxTokens", "prompt", "promptName", "signal"], (options) => embedder.split("a", options)),
      (value) => model.reset() ?? model.forward(value),
      (value) => model.reset() ?? model.forward([1, value]),
      (value) => model.encode(value),
      (value) => model.encode([{ role: value, content: "a" }]),
      (value) => model.encode([{ role: "user", content: value }]),
      (value) => model.decode(value),
      (value) => generate(value, { maxTokens: 2 }),
      (value) => generate([value], { maxTokens: 2 }),
      (value) => generate("a", value),
      ...each(settings, (options) => generate("a", { maxTokens: 2, temperature: 1, ...options })),
      ...each(chatSettings, (options) => generate([{ role: "user", content: "a" }], { maxTokens: 2, ...options })),
    ],
    { strings: true },
  );
  assert.deepEqual(await answers(), before);
});

test("every member of Tensor refuses a receiver that is no tensor", async () => {
  const { prototype } = library.Tensor;
  const members = Object.getOwnPropertyNames(prototype).filter((key) => key !== "constructor");
  const calls = members.map((key) => {
    const { get, value } = Object.getOwnPropertyDescriptor(prototype, key);
    return Object.assign((receiver) => void (get ?? value).call(receiver), { toString: () => key });
  });
  await assertOnlyTensorErrors([...calls, (value) => new library.Tensor(value).data()]);
});

test("the library still agrees with PyTorch afterwards", () => {
  for (const list of cases.values()) assert.deepEqual(runCases(library, list.slice(0, 20)).failures, []);
});
