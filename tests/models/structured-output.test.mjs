import assert from "node:assert/strict";
import { after, test } from "node:test";
import { loadLanguageModel } from "../../pkg/models/index.js";
import { assertValid } from "../support/chats.mjs";
import { textOf } from "../support/models.mjs";
import { chatGguf } from "./real-models.mjs";

const lm = await loadLanguageModel(await chatGguf("Q4_0"));
after(() => lm.dispose());

test("every one of 100 seeded SmolLM2 replies that ends is valid", async (t) => {
  const properties = {
    name: { type: "string", maxLength: 20 },
    age: { type: "integer", minimum: 1, maximum: 120 },
    pets: { type: "array", items: { enum: ["cat", "dog"] }, maxItems: 2 },
  };
  const schema = { type: "object", properties, required: Object.keys(properties), additionalProperties: false };
  const chat = [{ role: "user", content: "Make up a person, as JSON with a name, an age and pets." }];
  const texts = [];
  for (let seed = 0; seed < 100; seed++) {
    const reply = lm.generate(chat, { schema, seed, temperature: 1, maxTokens: 60 });
    const text = await textOf(reply);
    if (reply.finishReason === "stop") texts.push(text);
  }
  t.diagnostic(`${texts.length} ended, such as ${texts[0]}`);
  for (const text of texts) assertValid(schema, JSON.parse(text));
  assert.ok(new Set(texts).size >= 80);
});

test("SmolLM2, whose template knows no tools, calls one", async () => {
  const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
  const tools = [{ type: "function", function: { name: "get_weather", description: "A city's weather", parameters } }];
  const chat = [{ role: "user", content: "What is the weather in Paris?" }];
  const reply = lm.generate(chat, { tools, toolChoice: "required", maxTokens: 80 });
  assert.equal(await textOf(reply), "");
  assert.deepEqual(reply.toolCalls, [{ id: "call00001", name: "get_weather", arguments: { city: "Paris" } }]);
});
