import { loadResNet18 } from "./resnet18.js";

// timm's files do not name the classes; this model has the same thousand.
const LABELS = "https://huggingface.co/microsoft/resnet-50/resolve/main/config.json";

const [input, picture, status, list] = ["input", "img", "p.note", "ol"].map((each) => document.querySelector(each));
let model;
let labels;

async function pixelsOf(file) {
  const bitmap = await createImageBitmap(file);
  // A whole photo as floats would take hundreds of megabytes.
  const scale = Math.min(1, 1024 / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return context.getImageData(0, 0, width, height);
}

function onProgress({ loaded }) {
  status.textContent = `Downloading: ${Math.round(loaded / 1e6)} MB`;
}

input.addEventListener("change", async () => {
  const [file] = input.files;
  if (!file) return;
  list.replaceChildren();
  input.disabled = true;
  try {
    const pixels = await pixelsOf(file);
    URL.revokeObjectURL(picture.src);
    Object.assign(picture, { src: URL.createObjectURL(file), hidden: false });
    labels ??= (await (await fetch(LABELS)).json()).id2label;
    model ??= await loadResNet18(undefined, { onProgress });
    const start = performance.now();
    const { classes, probabilities } = model.classify(pixels);
    status.textContent = `Classified in ${Math.round(performance.now() - start)} ms.`;
    for (const [rank, index] of classes.entries()) {
      const item = list.appendChild(document.createElement("li"));
      item.textContent = `${labels[index]}: ${(100 * probabilities[rank]).toFixed(1)}%`;
    }
  } catch (error) {
    status.textContent = error.message;
  }
  input.disabled = false;
});
