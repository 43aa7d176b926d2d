import { ask, onSubmit, setStatus } from "./model-page.js";
import { $, element } from "./page.js";

const log = $("#log");
const { text: field, stop } = $("#ask").elements;
let messages = [];

function addBubble(role, text) {
  const bubble = log.appendChild(element("p", { className: role }, text));
  log.scrollTop = log.scrollHeight;
  return bubble;
}

onSubmit("chat", async (loadModel) => {
  await loadModel();
  const conversation = messages;
  const question = { role: "user", content: field.value };
  field.value = "";
  const asked = addBubble("user", question.content);
  const answer = addBubble("assistant", "");
  setStatus("Reading…");
  const onText = ({ text, tokens, perSecond }) => {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    answer.textContent += text;
    if (following) log.scrollTop = log.scrollHeight;
    $("#rate").textContent = Number.isFinite(perSecond) ? `${perSecond.toFixed(0)} tokens/s` : "";
    $("#downloaded").textContent = `${tokens} tokens`;
  };
  // Screen readers wait for the whole answer.
  log.ariaBusy = "true";
  try {
    const reason = await ask("chat", { messages: [...conversation, question] }, onText);
    setStatus(reason === "length" ? "The answer reached its length limit." : "Done.");
  } finally {
    log.ariaBusy = "false";
    if (answer.textContent) {
      conversation.push(question, { role: "assistant", content: answer.textContent });
    } else {
      asked.remove();
      answer.remove();
      field.value ||= question.content;
    }
  }
});

$("#new").addEventListener("click", () => {
  stop.click();
  messages = [];
  log.replaceChildren();
  field.focus();
});
