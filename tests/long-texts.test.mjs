import assert from "node:assert/strict";
import { test } from "node:test";
import { loadEmbedder } from "../pkg/models/index.js";
import { Random } from "./oracle/random.mjs";
import { loaded, recorded } from "./support/encoders.mjs";
import "./support/library.mjs";
import { assertClose, failure, floats, take } from "./support/models.mjs";

/** The first has a token for each word of its own and each other letter. The second has one for nearly every byte. */
const [WORDS, BYTES] = [{ model: "relative" }, { model: "dense" }];

test("a text past maxTokens is an error that names it, before any text is embedded", async (t) => {
  const embedder = await loaded(t, loadEmbedder, WORDS);
  const longest = "cat ".repeat(embedder.maxTokens - 2);
  take(await embedder.embed(longest));
  const onProgress = () => assert.fail("a batch was run");
  await assert.rejects(
    embedder.embed([longest, longest, longest, `${longest}mill`], { onProgress }),
    failure("context", /^embed: text 3, "cat cat .*198 tokens.*split\(\).*"average" or "truncate"/),
  );
  await assert.rejects(embedder.embed(longest, { prompt: "the " }), failure("context"));
  assert.equal(embedder.encode(`${longest}mill`).length, embedder.maxTokens + 1);
});

test('"average" gives the mean of the passages by their tokens, and leaves short texts as they are', async (t) => {
  for (const recipe of recorded.averages) {
    const embedder = await loaded(t, loadEmbedder, recipe, { long: "average" });
    const { size } = embedder;
    const vectors = take(await embedder.embed(["cat", recorded.paragraphs.join("\n\n"), "cat"], recipe.options));
    assertClose(vectors.subarray(size, 2 * size), floats(recipe.expected));
    const strict = await loaded(t, loadEmbedder, recipe);
    assert.deepEqual(vectors.subarray(2 * size), take(await strict.embed("cat", recipe.options)));
  }
  const bytes = await loaded(t, loadEmbedder, BYTES, { long: "average" });
  assert.deepEqual(take(await bytes.embed("\n".repeat(1000))), take(await bytes.embed("")));
});

/** `pieces`, joined by `glue`, are split into just those where there is room for the longest and `spare` tokens. */
async function assertSplitsInto(embedder, pieces, glue, spare = 0) {
  const maxTokens = Math.max(...pieces.map((piece) => embedder.encode(piece).length)) + spare;
  assert.deepEqual(await embedder.split(pieces.join(glue), { maxTokens }), pieces);
}

test("split cuts at paragraphs, then sentences, lines, clauses and words", async (t) => {
  const embedder = await loaded(t, loadEmbedder, WORDS);
  assert.deepEqual(await embedder.split(" The cat.\n\nThe mill.\n"), ["The cat.\n\nThe mill."]);
  assert.deepEqual(await embedder.split(" \n"), []);
  for (const glue of ["\n\n", "\r\n \r\n", "\r\r", "\n"]) {
    await assertSplitsInto(embedder, ["Cat.", "Sun. The old cat sleeps. Mill.", "Sun. The river runs."], glue, 1);
  }
  await assertSplitsInto(embedder, ['The old cat "sleeps."', "The river\nruns past!", "Sun, in the mill?"], " ", 3);
  await assertSplitsInto(embedder, ["the cat sleeps.", "the river runs."], " ", 2);
  await assertSplitsInto(embedder, ["the cat sleeps", "sun, river runs"], "\n", 2);
  await assertSplitsInto(embedder, ["the cat sleeps,", "the river runs"], " ", 2);
  await assertSplitsInto(embedder, ["the cat sleeps", "the river runs"], " ");
  // A heading stays with a paragraph that has to be cut anyway.
  await assertSplitsInto(embedder, ["Mill\n\nThe old cat sleeps.", "The river runs past."], " ");
});

test("split does not end a sentence at an abbreviation, an initial or a number", async (t) => {
  const embedder = await loaded(t, loadEmbedder, WORDS);
  for (const name of [
    "Dr. Cat",
    "Mrs. Cat",
    "Prof. Cat",
    "J. R. Cat",
    "U.S. Mill",
    "e.g. Cat",
    "No. 5",
    "3.14",
    "vs. Cat",
  ]) {
    await assertSplitsInto(embedder, ["The old cat sleeps.", `The ${name} runs past the old mill.`], " ", 4);
  }
  await assertSplitsInto(embedder, ["1. The cat sleeps", "2. The river runs"], "\n", 3);
  assert.deepEqual(await embedder.split("the old Dr. Cat runs", { maxTokens: 7 }), ["the old", "Dr. Cat runs"]);
});

test("split knows other scripts' sentences and words, and keeps characters whole", async (t) => {
  const embedder = await loaded(t, loadEmbedder, BYTES);
  await assertSplitsInto(embedder, ["猫は川のそばで眠る。", "「水車は古い！」", "今日は晴れですか？"], "", 9);
  await assertSplitsInto(embedder, ["बिल्ली सो रही है।", "नदी बह रही है।"], " ", 12);
  await assertSplitsInto(embedder, ["هل ينام القط؟", "النهر يجري."], " ", 12);
  await assertSplitsInto(embedder, ["ድመቷ ተኝታለች።", "ወንዙ ይፈሳል።"], "", 12);
  await assertSplitsInto(embedder, ["猫在睡觉吗?", "河水在流。"], "", 9);
  await assertSplitsInto(embedder, ["ประเทศ", "สวัสดี"], "", 6);
  await assertSplitsInto(embedder, ["👩‍👩‍👧", "👩‍👩‍👧"], "", 8);
  await assertSplitsInto(embedder, ["𠮷", "𠮷"], "", 3);
  await assert.rejects(embedder.split("a 𠮷", { maxTokens: 5 }), failure("context", /3 tokens.*"𠮷"/));
});

test("overlap repeats whole sentences where it can, and else words", async (t) => {
  const embedder = await loaded(t, loadEmbedder, WORDS);
  assert.deepEqual(
    await embedder.split("The old mill. Cat sleeps. River runs. The sun.", { maxTokens: 9, overlap: 4 }),
    ["The old mill. Cat sleeps.", "Cat sleeps. River runs.", "River runs. The sun."],
  );
  assert.deepEqual(await embedder.split("the river runs past the old mill", { maxTokens: 6, overlap: 1 }), [
    "the river runs past",
    "past the old mill",
  ]);
  for (const options of [{ overlap: -1 }, { overlap: 0.5 }, { overlap: 196 }, { maxTokens: 2 }, { maxTokens: 199 }]) {
    await assert.rejects(embedder.split("cat", options), failure("value", new RegExp(Object.keys(options)[0])));
  }
  await assert.rejects(embedder.split(["cat"]), failure("value", /must be a string/));
});

const PARTS = [
  ...[
    "the",
    "Cat",
    "river.",
    "Dr.",
    "mill,",
    "sun!",
    "3.5",
    "(old)",
    "川の猫。",
    "แมวนอน",
    "🐈",
    "é́",
    "\ud83d",
    "[SEP]",
  ],
  ...[" ", " ", " ", " ", "\n", "\n\n", "\t", "\u00a0", " ".repeat(300), "x".repeat(150), "ab+/".repeat(30)],
];

test("the passages of any text fit, and cover all but its blanks in order", async (t) => {
  for (const model of [WORDS, BYTES]) {
    const embedder = await loaded(t, loadEmbedder, model);
    for (let seed = 0; seed < 30; seed++) {
      const random = new Random(seed);
      const text = Array.from({ length: random.int(1, 80) }, () => random.pick(PARTS)).join("");
      const [maxTokens, prompt] = [random.int(12, 100), random.pick(["", "cat "])];
      const overlap = random.chance() ? random.int(1, maxTokens >> 1) : 0;
      const passages = await embedder.split(text, { maxTokens, prompt, overlap });
      // Where the passages so far may end. With an overlap, repetitive text leaves a choice.
      let ends = [0];
      for (const passage of passages) {
        assert.ok(passage && embedder.encode(passage, { prompt }).length <= maxTokens, `seed ${seed}`);
        ends = [...new Set(ends.flatMap((end) => endsAfter(text, passage, end, overlap > 0)))];
      }
      assert.ok(ends.includes(text.trimEnd().length), `seed ${seed}`);
    }
  }
});

/** Where `passage` may end, if it goes on from `end` with nothing but blanks left out. */
function endsAfter(text, passage, end, overlaps) {
  const fresh = text.length - text.slice(end).trimStart().length;
  const starts = Array.from({ length: overlaps ? passage.length : 1 }, (_, back) => fresh - back);
  return starts.filter((start) => start >= 0 && text.startsWith(passage, start)).map((start) => start + passage.length);
}

test("split gives the event loop its turns, and can be aborted", async (t) => {
  const embedder = await loaded(t, loadEmbedder, WORDS);
  // Only a real task can fire this timer.
  const controller = new AbortController();
  setTimeout(() => controller.abort("enough"));
  const splitting = embedder.split("the cat. ".repeat(5e6), { signal: controller.signal });
  await assert.rejects(splitting, (reason) => reason === "enough");
});
