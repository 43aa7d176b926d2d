import { scope } from "../pkg/index.js";
import { loadEmbedder, loadReranker } from "../pkg/models/index.js";
import { modelSlot, onSubmit, setStatus, showProgress, VisitorError } from "./model-page.js";
import { $, element, formatTime, hasTouchScreen, rememberFields } from "./page.js";

/** The most tokens of a passage: short enough to read as one hit. */
const PASSAGE_TOKENS = 128;
/** How many of the nearest passages the reranker reads, and how many hits are shown. */
const [CANDIDATES, HITS] = [20, 5];

/** An embedder and a reranker. The reranker knows only English, and would spoil the order in other languages. */
const MODELS = {
  english: ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"],
  many: ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ""],
};

const settings = $("#model").elements;
const [textField, questionField] = [$("#passages"), $("[name=text]")];
const getEmbedder = modelSlot(loadEmbedder, "the model");
const getReranker = modelSlot(loadReranker, "the reranker");
/** The passages of the latest text, and their vectors. */
let index;

function paragraphsOf(text) {
  // A long line that stops in mid-sentence was only wrapped, as in mail or a PDF.
  const unwrapped = text.replace(/(?<=[^\n]{40}[\p{L}\p{N},]) *\n *(?=\p{Ll})/gu, " ");
  // A scrap such as “Dr.” or “1.” belongs to the line after it.
  const joined = unwrapped.replace(/^ *(\p{L}{1,4}\.|\d+[.)]) *\n+/gmu, "$1 ");
  return joined.split("\n").filter((line) => /[\p{L}\p{N}]/u.test(line));
}

/** Each text's vector, scaled to a length of 1 so that the product of two is their similarity. */
async function embed(embedder, texts, options) {
  const vectors = await embedder.embed(texts, options);
  const unit = vectors.normalize();
  vectors.dispose();
  return unit;
}

async function indexOf(text, embedder, signal) {
  if (index?.text === text && index.embedder === embedder) return index;
  index?.vectors.dispose();
  index = undefined;
  setStatus("Reading the text…");
  const options = { maxTokens: Math.min(PASSAGE_TOKENS, embedder.maxTokens), signal };
  const pieces = [];
  for (const paragraph of paragraphsOf(text)) pieces.push(await embedder.split(paragraph, options));
  const passages = [...new Set(pieces.flat())];
  const onProgress = ({ done, total }) => showProgress(done, total, `${done} of ${total} passages`);
  index = { text, embedder, passages, vectors: await embed(embedder, passages, { signal, onProgress }) };
  return index;
}

async function nearest({ embedder, passages, vectors }, question, signal) {
  if ((await embedder.encode(question)).length > embedder.maxTokens) {
    throw new VisitorError("That question is too long for the model. Ask it in a sentence or two.");
  }
  const query = await embed(embedder, question, { signal });
  const [similarities, indices] = scope(() => {
    const best = query.linear(vectors).flatten().topk(Math.min(CANDIDATES, passages.length));
    return [best.values.toArray(), best.indices.toArray()];
  });
  query.dispose();
  return indices.map((place, rank) => ({ passage: passages[place], similarity: similarities[rank] }));
}

function drawHit({ passage, similarity, score }, _, [best]) {
  const facts = `${score === undefined ? "" : `reranker ${score.toFixed(1)}, `}similarity ${similarity.toFixed(2)}`;
  const hit = element("li", {}, element("span", {}, passage), element("small", {}, facts));
  // A reranker's score is the logarithm of a hit's odds of being relevant. The bar compares them with the best hit's.
  hit.style.setProperty(
    "--score",
    `${100 * (score === undefined ? Math.max(similarity, 0) : Math.exp(score - best.score))}%`,
  );
  return hit;
}

onSubmit($("#ask"), async (signal) => {
  const [text, question] = [textField.value, questionField.value.trim()];
  const [embedderName, rerankerName] = [settings.name, settings.reranker].map(({ value }) => value.trim());
  const quantize = settings.quantize.value || undefined;
  $("#hits").replaceChildren();
  // On a phone, the keyboard would cover the hits.
  if (!hasTouchScreen()) questionField.focus();
  if (paragraphsOf(text).length === 0) throw new VisitorError("Paste some text to search in.");
  if (question === "") throw new VisitorError("Type what to look for.");
  const embedder = await getEmbedder(embedderName, quantize, signal);
  const reranker = rerankerName && (await getReranker(rerankerName, quantize, signal));

  const start = performance.now();
  const { passages } = await indexOf(text, embedder, signal);
  setStatus("Searching…");
  let hits = await nearest(index, question, signal);
  if (reranker) {
    const ranked = await reranker.rank(
      question,
      hits.map(({ passage }) => passage),
      { signal },
    );
    hits = ranked.map(({ index: place, score }) => ({ ...hits[place], score }));
  }
  if (question !== questionField.value.trim() || text !== textField.value) {
    return setStatus("The text or the question changed meanwhile. Search again.");
  }
  $("#hits").replaceChildren(...hits.slice(0, HITS).map(drawHit));
  setStatus(
    `Searched ${passages.length} passage${passages.length > 1 ? "s" : ""} in ${formatTime(performance.now() - start)}.`,
  );
});

// Hits belong to the text, the question and the model that they came from.
$("main").addEventListener("input", ({ target }) => {
  if (target.name === "language") [settings.name.value, settings.reranker.value] = MODELS[target.value];
  if ($("#hits li")) setStatus();
  $("#hits").replaceChildren();
});

rememberFields("main [name]:not(button)");
