// The tensor playground in www/, used as a person would.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { fixturePath, floatFile } from "../support/weight-files.mjs";

const server = await serve(root, { headers: { "content-security-policy": "default-src 'self' 'wasm-unsafe-eval'" } });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

async function openDemo(t, options) {
  const page = await openPage(browser, `${server.url}/www/`, options);
  t.after(async () => {
    await page.close();
    assert.deepEqual(page.errors, []);
  });
  await page.waitForSelector("#total td");
  return page;
}

const cells = async (page, step) => (await page.locator(`#${step} .result td`).allTextContents()).join(" ");
const upload = (page, name, buffer) => page.setInputFiles("#file", { name, mimeType: "text/plain", buffer });

test("pasted numbers are cast, masked, quantized, reshaped and summed", async (t) => {
  const page = await openDemo(t);
  await page.fill("[name=numbers]", "7, -7, 1, 0\n2, 3, -4, 7");
  await page.selectOption("[name=dtype]", "int8");
  assert.match(await page.textContent("#x .facts"), /^int8\[2, 4]8 B[\d.]+ [µm]?s$/);
  assert.equal(await cells(page, "total"), "9 -4 -3 7");
  assert.equal(await cells(page, "masked"), "7 0 1 0 2 3 0 7");
  assert.equal(await page.textContent("#masked .call"), "const masked = x.maskedFill(x.lt(0), 0)");
  assert.equal(await cells(page, "q"), "7 -7 1 0 2 3 -4 7");
  assert.equal(await page.textContent("#q .bits div"), "00000000000000000000000110010111");

  assert.match(await page.textContent("#reshaped .facts"), /^int8\[4, 2]/);
  await page.selectOption("#reshaped [name=operand]", "q");
  await page.fill("[name=shape]", "4 x 2");
  await page.selectOption("#total [name=operand]", "reshaped");
  await page.fill("[name=dims]", "1");
  assert.match(await page.textContent("#reshaped .facts"), /^q4s\[4, 2]/);
  assert.equal(await cells(page, "total"), "0 1 5 3");

  await page.fill("[name=numbers]", "1 2\n3 oops");
  assert.match(await page.textContent("#x .error"), /Row 2, column 2: “oops”/);
  assert.equal(await page.textContent("#total .result"), "Waiting for reshaped.");
  assert.equal(await page.evaluate(async () => (await import("../pkg/index.js")).memory().tensors), 0);
});

test("every dtype and format gives results", async (t) => {
  const page = await openDemo(t);
  for (const field of ["dtype", "format"]) {
    for (const option of await page.locator(`[name=${field}] option`).allTextContents()) {
      await page.selectOption(`[name=${field}]`, option);
      assert.deepEqual(await page.locator(".error").allTextContents(), [], option);
      assert.equal(await page.locator(".facts").count(), 5);
    }
  }
});

test("on a phone nothing overflows, and the keyboard reaches both errors", async (t) => {
  const page = await openDemo(t, { viewport: { width: 340, height: 700 }, hasTouch: true, isMobile: true });
  for (const code of ["dtype", "packing"]) {
    for (let presses = 0; (await page.evaluate(() => document.activeElement.id)) !== `${code}-error`; presses++) {
      assert.ok(presses < 80);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
    assert.equal(await page.textContent("#mistakes .error b"), `TensorError, code "${code}"`);
  }
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
});

test("a file's tensors can be picked, and its names stay text", async (t) => {
  const page = await openDemo(t);
  await page.setInputFiles("#file", fileURLToPath(fixturePath("dtypes.safetensors")));
  await page.waitForSelector("#opened");
  const labels = await page.locator("[name=tensorName] option").allTextContents();
  for (const index of labels.keys()) {
    await page.selectOption("[name=tensorName]", { index });
    assert.equal(await page.locator("#x .facts").count(), 1, labels[index]);
  }
  await page.selectOption("[name=tensorName]", { index: labels.findIndex((label) => label.startsWith("<img")) });
  assert.match(await page.textContent("#x .call"), /<img src=x/);
  assert.equal(await cells(page, "total"), "12 14 16 18 20 22 24 26 28 30 32 34");

  await upload(page, "<img src=y>.html", Buffer.from("<html>"));
  assert.match(await page.textContent("#file-status .error"), /"format".*<img src=y>\.html.*HTML page/);
  await upload(page, "<img src=z>", floatFile("big", new Float32Array(500 * 400).fill(1), [500, 400]));
  await page.waitForSelector("#q canvas");
  assert.equal(await page.textContent("#file-name"), "<img src=z>");
  assert.equal(await page.locator("main img").count(), 0);

  await page.click("#close");
  assert.match(await page.textContent("#x .facts"), /^float64\[3, 16]/);
});

test("the sample gets smaller with fewer bits", async (t) => {
  const page = await openDemo(t);
  const sizes = [];
  for (const format of ["q8s", "q4s", "q2s"]) {
    await page.selectOption("[name=format]", format);
    sizes.push(await page.textContent("#q .facts span:nth-child(3)"));
  }
  // 48 codes, and a scale of 4 bytes for each of the 3 rows.
  assert.deepEqual(sizes, ["60 B", "36 B", "24 B"]);
});

test("a table is summed only once its reading is settled, which the preview shows and can change", async (t) => {
  const page = await openDemo(t);
  await page.fill("[name=numbers]", "<img src=x>\t2022\t2023\nNorth\t10\t20\nSouth\t1\t2");
  assert.equal(await page.textContent("#total .result"), "Waiting for x.");
  await page.getByRole("button", { name: "Yes, leave it out" }).click();
  assert.equal(await cells(page, "total"), "11 22");
  assert.deepEqual(
    await page.locator("#preview .unused").allTextContents(),
    "<img src=x>|2022|2023|North|South".split("|"),
  );
  await page.getByLabel("Use column 3").uncheck();
  assert.equal(await cells(page, "total"), "11");

  await page.goto(`${server.url}/blank.html`);
  await page.goBack();
  await page.waitForSelector("#total td");
  assert.equal(await cells(page, "total"), "11");

  await upload(page, "excel.txt", Buffer.from("\ufeffOrt;Preis [€]\r\nKöln;126.329\r\nUlm;119\r\n", "utf16le"));
  await page.getByRole("button", { name: /^126329/ }).click();
  assert.equal(await cells(page, "total"), "126448");
  await page.selectOption("[name=mark]", ".");
  assert.equal(await cells(page, "total"), "245.329");
  assert.equal(await page.locator("main img").count(), 0);
});

test("a table's fault is shown above its preview, and a ragged list is refused", async (t) => {
  const page = await openDemo(t);
  await page.fill("[name=numbers]", "a,b,c\n1,n/a,3\n4,5,6");
  assert.match(await page.textContent("#preview > :first-child"), /Row 2, column 2: “n\/a”/);
  assert.equal(await page.textContent("#preview .faulty"), "n/a");
  await page.getByLabel("Use column 2").uncheck();
  assert.equal(await cells(page, "total"), "5 9");
  assert.match(await page.textContent("#reshaped .facts"), /^float64\[4, 1]/);

  await page.fill("[name=numbers]", "[[1, 2, 3], [4, 5, 6]]");
  assert.match(await page.textContent("#reshaped .facts"), /^float64\[3, 2]/);
  await page.fill("[name=numbers]", "[[1, 2], [3]]");
  assert.match(await page.textContent("#x .error"), /ragged/);
});

test("on a desktop all of the sample's numbers are in view", async (t) => {
  const page = await openDemo(t, { viewport: { width: 1280, height: 800 } });
  const isCut = (boxes) => boxes.map((box) => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight);
  assert.deepEqual(await page.locator(".grid").evaluateAll(isCut), Array(6).fill(false));
});

test("every number can be read, and a rounded one says so", async (t) => {
  const page = await openDemo(t);
  await page.fill("[name=numbers]", "12345.67 0.1 0.123456 1 1\n1.11 0.2 1 1 1");
  assert.equal(await cells(page, "total"), "12346.78 0.3 ≈1.123 2 2");
  await page.fill("[name=numbers]", "0.1 1234567.89");
  await page.selectOption("[name=dtype]", "float32");
  assert.match(await page.textContent("#x .warning"), /cannot hold 1 of the values/);

  await upload(page, "long.csv", Buffer.from(Array.from({ length: 500 }, (_, i) => 3 * i).join("\n")));
  await page.locator("#x").getByLabel("Show 50 of 500 rows").fill("499");
  assert.equal(await cells(page, "x"), "1494 1497");
});
