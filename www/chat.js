import { loadLanguageModel } from "../pkg/models/index.js";
import { modelSlot, onSubmit, setStatus, stopJob, VisitorError } from "./model-page.js";
import { $, element, hasTouchScreen, remember, rememberFields } from "./page.js";

const MAX_TOKENS = 512;

const log = $("#log");
const field = $("[name=text]");
const { name, quantize, file, folder } = $("#model").elements;
const loadModel = modelSlot(loadLanguageModel, "the model");

/** The message that is being answered, and its answer so far. */
let turn;
let messages =
  remember("messages", () => [...messages, ...(turn?.answer.content ? [turn.question, turn.answer] : [])]) ?? [];

/** What the box should hold if the message under way gets no answer. */
const draft = () => [turn?.answer.content ? "" : turn?.question.content, field.value].filter(Boolean).join("\n\n");

function addBubble({ role, content }) {
  const bubble = log.appendChild(element("p", { className: role }, content));
  log.scrollTop = log.scrollHeight;
  return bubble;
}

function chosenModel() {
  const picked = [...file.files, ...folder.files];
  return picked.length > 0 ? picked : name.value.trim();
}

/** Calls `onText` with each piece of the reply. */
async function streamReply(reply, onText) {
  let first;
  for await (const text of reply) {
    onText(text);
    // The first token's time is mostly the prompt's, so the rate counts from there.
    const now = { time: performance.now(), tokens: reply.tokens };
    if (!first) setStatus("Writing…");
    first ??= now;
    const perSecond = (1000 * (now.tokens - first.tokens)) / (now.time - first.time);
    $("#rate").textContent = perSecond > 0 ? `${perSecond.toFixed(0)} tokens/s` : "";
  }
}

function explainFull(cause, isFirst) {
  const text = isFirst
    ? "That is more than this model can keep in mind. Send a shorter message."
    : "This chat has grown longer than the model can keep in mind. Start a new chat, or send a shorter message.";
  return new VisitorError(text, { cause });
}

onSubmit($("#ask"), async (signal) => {
  if (field.value.trim() === "") throw new VisitorError("Type a message first.");
  const conversation = messages;
  turn = { question: { role: "user", content: field.value }, answer: { role: "assistant", content: "" } };
  const { question, answer } = turn;
  const bubbles = [question, answer].map(addBubble);
  field.value = "";
  field.focus();
  $("#rate").textContent = "";
  // Screen readers wait for the whole answer.
  log.ariaBusy = "true";
  try {
    const model = await loadModel(chosenModel(), quantize.value || undefined, signal);
    setStatus("Reading…");
    const reply = model.generate([...conversation, question], { maxTokens: MAX_TOKENS, signal });
    await streamReply(reply, (text) => {
      const isFollowing = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      answer.content += text;
      bubbles[1].append(text);
      if (isFollowing) log.scrollTop = log.scrollHeight;
    });
    setStatus(reply.finishReason === "length" ? "The answer reached its length limit." : "Done.");
  } catch (error) {
    // If the visitor has pressed New chat, the old chat's outcome is not shown.
    if (conversation !== messages) return setStatus();
    throw error.code === "context" ? explainFull(error, conversation.length === 0 && !answer.content) : error;
  } finally {
    log.ariaBusy = "false";
    if (answer.content) conversation.push(question, answer);
    else for (const bubble of bubbles) bubble.remove();
    field.value = draft();
    turn = undefined;
  }
});

field.addEventListener("keydown", (event) => {
  // A phone's keyboard has no Shift+Enter, so there Enter starts a line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || hasTouchScreen()) return;
  event.preventDefault();
  $("#ask").requestSubmit();
});

$("#new").addEventListener("click", () => {
  stopJob();
  messages = [];
  log.replaceChildren();
  setStatus();
  $("#rate").textContent = "";
  field.focus();
});

// Typing a name or picking files clears the other pickers, so that the latest choice is the one that loads.
for (const chosen of [name, file, folder]) {
  chosen.addEventListener("input", () => {
    for (const picker of [file, folder]) if (picker !== chosen) picker.value = "";
  });
}

rememberFields("[name=name], [name=quantize]");
field.value = remember("draft", draft) ?? field.value;
for (const message of messages) addBubble(message);
