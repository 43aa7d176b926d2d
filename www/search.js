import { ask, onSubmit, setStatus } from "./model-page.js";
import { $, element, formatTime } from "./page.js";

const LONGEST_PASSAGE = 400;

/** The lines of a text, with long ones cut into sentences. */
function passagesOf(text) {
  const sentences = new Intl.Segmenter(undefined, { granularity: "sentence" });
  return text
    .split("\n")
    .flatMap((line) =>
      line.length > LONGEST_PASSAGE ? Array.from(sentences.segment(line), ({ segment }) => segment) : line,
    )
    .map((passage) => passage.trim())
    .filter(Boolean);
}

onSubmit("search", async (loadModel) => {
  const query = $("#ask").elements.text.value;
  const passages = passagesOf($("#passages").value);
  if (passages.length === 0) throw new Error("Paste some text to search in.");
  await loadModel();
  setStatus("Searching…");
  const { indices, scores, fresh, milliseconds } = await ask("search", { passages, query });
  const hits = indices.map((index, rank) => {
    const score = element("b", { title: "Cosine similarity" }, scores[rank].toFixed(2));
    const hit = element("li", {}, score, element("span", {}, passages[index]));
    hit.style.setProperty("--score", `${Math.max(scores[rank], 0) * 100}%`);
    return hit;
  });
  $("#hits").replaceChildren(...hits);
  setStatus(
    `${fresh ? "Embedded and searched" : "Searched"} ${passages.length} passages in ${formatTime(milliseconds)}.`,
  );
});
