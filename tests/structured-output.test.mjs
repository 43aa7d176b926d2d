// The tiny model is random, so at a high temperature it wanders into every corner that a grammar allows.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { loadLanguageModel, setTextWasm } from "../pkg/models/index.js";
import { assertValid, FIRST_SPARE_ID, loadWithTemplate, templateOf } from "./support/chats.mjs";
import { failure, textOf, tinyModel } from "./support/models.mjs";

const lm = await loadLanguageModel(tinyModel("llama3"));
after(() => lm.dispose());
const ASK = { role: "user", content: "Go." };
const WANDER = { temperature: 50, topK: 0, maxTokens: 200 };
const idOf = (text) => lm.encode(text).at(-1);

async function run(model, messages, options) {
  const reply = model.generate(messages, { ...WANDER, ...options });
  return Object.assign(reply, { text: await textOf(reply) });
}

const object = (properties, required = Object.keys(properties)) => ({ type: "object", properties, required });
const SCHEMAS = [
  object({ 'a"é': { type: "string", minLength: 2, maxLength: 5 }, b: { type: ["boolean", "null"] } }, ['a"é']),
  {
    type: "array",
    items: { type: "integer", minimum: -12, exclusiveMaximum: 340, multipleOf: 7 },
    minItems: 1,
    maxItems: 4,
  },
  { type: "number", minimum: 0.25, maximum: 1.5 },
  { prefixItems: [{ const: { a: [1] } }, { enum: ["語", 2.5, null] }], items: false, type: "array", minItems: 2 },
  { oneOf: [{ type: "string", pattern: "^[a-c]{2}\\d$" }, object({ kind: { const: 1 } })] },
  { $ref: "#/$defs/list", $defs: { list: { anyOf: [{ type: "null" }, object({ next: { $ref: "#/$defs/list" } })] } } },
  { allOf: [object({ a: { type: "boolean" } }), object({ b: { type: "null" } })] },
  ...["date-time", "date", "time", "uuid", "ipv4"].map((format) => ({ type: "string", format })),
];

test("the grammar's wasm is fetched at the first schema, and again after a failure", async () => {
  let fetches = 0;
  const file = new URL("../pkg/tensorlet-grammar.wasm", import.meta.url);
  setTextWasm({ grammar: () => (fetches++ === 0 ? Promise.reject(new Error("offline")) : readFileSync(file)) });
  await run(lm, [ASK], { maxTokens: 1 });
  assert.equal(fetches, 0);
  const nothing = async () => (await run(lm, [ASK], { schema: { type: "null" } })).text.trim();
  await assert.rejects(nothing(), failure("load", /tensorlet-grammar\.wasm/));
  assert.deepEqual([await Promise.all([nothing(), nothing()]), fetches], [["null", "null"], 2]);
});

test("every reply that ends is valid against its schema", async () => {
  for (const schema of SCHEMAS) {
    let ended = 0;
    for (let seed = 0; seed < 3; seed++) {
      const { text, finishReason } = await run(lm, [ASK], {
        schema,
        seed,
        logitBias: { [idOf('"')]: 100, [idOf("}")]: 300 },
      });
      if (finishReason !== "stop") continue;
      assertValid(schema, JSON.parse(text));
      ended++;
    }
    assert.ok(ended > 0, JSON.stringify(schema));
  }
});

test("continueLast begins the JSON, and a date is one that exists", async () => {
  const schema = { type: "string", format: "date" };
  const continued = (content) =>
    run(lm, [ASK, { role: "assistant", content }], { schema, continueLast: true, logitBias: { [idOf("9")]: 1e4 } });
  const leap = await continued('"2024-02-2');
  assert.deepEqual([leap.text, leap.message.content, leap.finishReason], ['9"', '"2024-02-29"', "stop"]);
  assert.match((await continued('"2023-02-2')).text, /^[0-8]"$/);
  await assert.rejects(continued("Sure"), failure("value", /cannot be continued/));
});

test("a pattern's dot is JavaScript's", async () => {
  const logitBias = { [idOf("\\")]: 2e4, [idOf("r")]: 1e4 };
  const schema = { type: "string", pattern: "^.[.]\\.$" };
  assertValid(schema, JSON.parse((await run(lm, [ASK], { schema, logitBias })).text));
});

test("a keyword that cannot be enforced is refused by name", async () => {
  const draft7 = "http://json-schema.org/draft-07/schema#";
  for (const [schema, message] of [
    [object({ a: { type: "array", uniqueItems: true } }), /uniqueItems at #\/properties\/a/],
    [{ not: { type: "null" } }, /not at #/],
    [{ type: "string", maxlength: 3 }, /maxlength/],
    [{ $schema: draft7, dependentRequired: {} }, /dependentRequired/],
    [{ type: "object", minProperties: 2 }, /minProperties/],
    [{ oneOf: [{ type: "integer" }, { type: "number" }], "x-guidance": { coerce_one_of: true } }, /oneOf/],
    [{ type: "string", format: "colour" }, /format.*colour/],
    [{ type: "string", pattern: "(?=a)" }, /pattern/],
    [{ $ref: "other.json" }, /\$ref/],
    [{ type: "integer", minimum: 2, maximum: 1 }, /minimum/],
    [false, /no value/],
    [{ $ref: "#" }, /no next token/],
    ["object", /no schema/],
  ]) {
    await assert.rejects(run(lm, [ASK], { schema }), failure("value", message));
  }
  await assert.rejects(run(lm, [ASK], { schema: true, stop: "}" }), failure("value", /stop cannot/));
  const annotated = {
    $schema: draft7,
    type: "array",
    prefixItems: [{ const: 1, title: "One" }],
    minItems: 1,
    maxItems: 1,
  };
  assert.equal((await run(lm, "A list:", { schema: annotated })).text.trim(), "[1]");
});

const tool = (name, parameters) => ({ type: "function", function: { name, parameters } });
const PARAMETERS = { get: object({ n: { enum: [1, "}"] } }), get_all: { type: "object", maxProperties: 0 } };
const tools = [tool("get", PARAMETERS.get), tool("get_all")];

/** Each family's template, the tokens that it has for its tags, and a reply up to its last argument. */
const FAMILIES = {
  hermes: [
    templateOf("hermes"),
    ["<tool_call>", "</tool_call>"],
    'So.\n<tool_call>\n{"name": "get_all", "arguments": {}}\n</tool_call>\n<tool_call>\n{"name": "get", "arguments": {"n": 1',
  ],
  llama3: [templateOf("llama3"), [], '{"name": "get", "parameters": {"n": 1'],
  mistral: [
    templateOf("mistral"),
    ["[TOOL_CALLS]"],
    '[TOOL_CALLS] [{"name": "get_all", "arguments": {}, "id": "abcdefghi"}, {"name": "get", "arguments": {"n": 1',
  ],
  "mistral-args": [
    templateOf("mistral-args"),
    ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    '[TOOL_CALLS]get_all[CALL_ID]abcdefghi[ARGS]{}[TOOL_CALLS]get[CALL_ID]123456789[ARGS]{"n": 1',
  ],
  "no tools": [
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}",
    [],
    'So. <tool_call>\n{"name": "get", "arguments": {"n": 1',
  ],
};

/** Makes a reply end where it can, and a short model's context do. */
const BRIEF = { tools, logitBias: { 2: 1e4, [idOf("]")]: 1e3 } };

for (const [name, [template, tags, start]] of Object.entries(FAMILIES)) {
  test(`${name}: calls are valid, in the template's own syntax, and go back into the chat`, async (t) => {
    const model = await loadWithTemplate(t, template, tags, name.startsWith("mistral"));
    for (const [seed, toolChoice] of ["required", "required", tools[0], tools[1]].entries()) {
      const { text, toolCalls, message, finishReason } = await run(model, [ASK], { ...BRIEF, toolChoice, seed });
      assert.deepEqual([text, finishReason, toolCalls.length], ["", "stop", 1]);
      const [call] = toolCalls;
      assertValid(PARAMETERS[call.name], call.arguments);
      if (toolChoice.function) assert.equal(call.name, toolChoice.function.name);
      const next = model.encode([ASK, message, { role: "tool", tool_call_id: call.id, content: "7" }]);
      assert.ok(model.decode(next).includes(call.name));
    }
    const reply = await run(model, [ASK, { role: "assistant", content: start }], { ...BRIEF, continueLast: true });
    const expected = [...(start.includes("get_all") ? [["get_all", {}]] : []), ["get", { n: 1 }]];
    assert.deepEqual(
      reply.toolCalls.map((call) => [call.name, call.arguments]),
      expected,
    );
    assert.deepEqual([reply.text, reply.message.content], ["", start.startsWith("So.") ? "So." : ""]);
    assert.equal(new Set(reply.toolCalls.map((call) => call.id)).size, expected.length);
  });
}

test("left to choose, a model may answer as it would anyway, or begin a call with a tag", async (t) => {
  const model = await loadWithTemplate(t, templateOf("mistral-args"), ["[TOOL_CALLS]", "[ARGS]"], true);
  const logitBias = { [FIRST_SPARE_ID]: Number.NEGATIVE_INFINITY, [FIRST_SPARE_ID + 1]: 200 };
  const options = { seed: 1, maxTokens: 40, logitBias };
  const answer = await run(model, [ASK], { tools, ...options });
  assert.deepEqual(
    [answer.text, answer.toolCalls],
    [(await run(model, model.encode([ASK], { tools }), options)).text, []],
  );
  const calling = { tools: tools.slice(1), logitBias: { [FIRST_SPARE_ID]: 1e5 } };
  const cut = await run(model, [ASK], { ...calling, maxTokens: 5 });
  assert.deepEqual([cut.text, cut.toolCalls, cut.finishReason], ["", [], "length"]);
  const single = await loadWithTemplate(t, templateOf("llama3"));
  const called = await run(single, [ASK], { tools, logitBias: { [idOf("{")]: 1e5 } });
  assert.deepEqual([called.text, called.toolCalls.length], ["", 1]);
});

test("with a schema too, a reply is either that JSON or calls", async (t) => {
  const model = await loadWithTemplate(t, templateOf("llama3"));
  const schema = object({ name: { const: "guess" } });
  const messages = [ASK, { role: "assistant", content: '{"name": "g' }];
  const goOn = (letter) =>
    run(model, messages, { tools, schema, continueLast: true, logitBias: { [idOf(letter)]: 1e4 } });
  const [answer, call] = [await goOn("u"), await goOn("e")];
  assert.deepEqual([answer.text, answer.message.content, answer.toolCalls], ['uess"}', '{"name": "guess"}', []]);
  assert.deepEqual([call.text, call.message.content, call.toolCalls.length], ["", "", 1]);
});

test("a tool whose parameters name no property gets no arguments", async (t) => {
  const model = await loadWithTemplate(t, templateOf("llama3"));
  const begun = [ASK, { role: "assistant", content: '{"name": "f", "parameters": {"' }];
  const invent = (parameters) =>
    run(model, begun, { tools: [tool("f", parameters)], continueLast: true, maxTokens: 1 });
  for (const parameters of [
    { type: "object", required: [] },
    { description: "None", title: "F", $schema: "any" },
  ]) {
    await assert.rejects(invent(parameters), failure("value", /cannot be continued/));
  }
  for (const parameters of [{ additionalProperties: true }, { required: ["a"] }]) {
    assert.equal((await invent(parameters)).tokens, 1);
  }
});

test("bad tools are clear errors", async (t) => {
  const model = await loadWithTemplate(t, templateOf("hermes"));
  for (const [options, message] of [
    [{ tools: [{ name: "f" }] }, /type: "function"/],
    [{ tools: [tool("a b")] }, /name/],
    [{ tools: [tool("f"), tool("f")] }, /same name/],
    [{ tools: [tool("f", { type: "string" })] }, /of an object/],
    [{ tools: [tool("f", { if: {} })] }, /parameters of f: if at #/],
    [{ tools: [tool("f"), tool("g", object({ a: { format: "colour" } }))] }, /parameters of g.*colour/],
    [{ tools, toolChoice: "any" }, /toolChoice must be/],
    [{ tools, toolChoice: tool("put") }, /"put", which is no tool/],
    [{ toolChoice: "required" }, /no tools/],
  ]) {
    await assert.rejects(run(model, [ASK], options), failure("value", message));
  }
});
