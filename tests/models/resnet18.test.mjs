// examples/resnet18 in Chromium, against the logits of timm's model in PyTorch (scripts/oracle/resnet18.py).
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { launchChromium } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { download } from "./download.mjs";

const expected = JSON.parse(readFileSync(new URL("../fixtures/models/resnet18.json", import.meta.url), "utf8"));

async function classifyDrawing() {
  const image = new ImageData(400, 300);
  for (let y = 0; y < 300; y++) {
    for (let x = 0; x < 400; x++) {
      const color = [((x - 200) ** 2 + (y - 150) ** 2) >> 4, x ^ y, (x * y) >> 6, 255];
      image.data.set(
        color.map((value) => value % 256),
        4 * (400 * y + x),
      );
    }
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: 400, height: 300 });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const { loadResNet18 } = await import("./resnet18.js");
  const model = await loadResNet18("/model/model.safetensors");
  return { logits: [...model.classify(image).logits], png: canvas.toDataURL().split(",")[1] };
}

test("the ResNet-18 example gives PyTorch's logits, and its page names the classes", async (t) => {
  const folder = await download("timm/resnet18.a1_in1k", ["model.safetensors"]);
  const server = await serve({ "/": root, "/model/": folder }, { headers: { "access-control-allow-origin": "*" } });
  t.after(server.close);
  const browser = await launchChromium();
  t.after(() => browser.close());
  const page = await browser.newPage();
  const id2label = expected.map((_, index) => `<b>class ${index}</b>`);
  await page.route("**/resolve/main/config.json", (route) => route.fulfill({ json: { id2label } }));
  await page.route("**/resolve/main/model.safetensors", (route) =>
    route.fulfill({ path: `${folder}/model.safetensors` }),
  );
  await page.goto(`${server.url}/examples/resnet18/`);

  const { logits, png } = await page.evaluate(classifyDrawing);
  const worst = Math.max(...expected.map((value, index) => Math.abs(value - logits[index])));
  t.diagnostic(`largest difference from PyTorch: ${worst}`);
  assert.ok(worst < 1e-3, `a logit is off by ${worst}`);

  await page.setInputFiles("input", { name: "drawing.png", mimeType: "image/png", buffer: Buffer.from(png, "base64") });
  const first = await page.locator("li").first().textContent();
  assert.equal(first.split(":")[0], id2label[expected.indexOf(Math.max(...expected))]);
});
