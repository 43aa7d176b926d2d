import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { readmeExample } from "../../scripts/lib/examples.mjs";
import { root } from "../../scripts/lib/run.mjs";
import { installTarball } from "../support/tarball.mjs";

const project = await installTarball();
const installed = join(project.folder, "node_modules/tensorlet");
const evaluate = (code) => project.run(process.execPath, ["--input-type=module", "--eval", code]);

test("the installed tarball runs the README's example", async () => {
  assert.match(await evaluate(readmeExample()), /=> /);
});

test("it installs no other package", () => {
  assert.deepEqual(
    readdirSync(join(project.folder, "node_modules")).filter((name) => !name.startsWith(".")),
    ["tensorlet"],
  );
});

test("every link in its README and docs leads to a file that it holds", () => {
  const pages = ["README.md", ...readdirSync(join(installed, "docs")).map((name) => `docs/${name}`)];
  for (const page of pages.filter((name) => name.endsWith(".md"))) {
    const prose = readFileSync(join(installed, page), "utf8").replace(/```.*?```|`.*?`/gs, "");
    for (const [, path] of prose.matchAll(/\]\((?!\w+:|#)([^)#]+)/g))
      assert.ok(existsSync(join(installed, page, "..", path)), `${page} links to ${path}`);
  }
});

test("its licence field and notices cover the crates that it bundles", () => {
  const { license } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
  assert.match(license, /^MIT AND Apache-2\.0( AND [\w.-]+)*$/);
  const notices = readFileSync(join(installed, "THIRD-PARTY-LICENSES"), "utf8");
  for (const crate of ["tokenizers", "nalgebra", "dlmalloc"]) assert.match(notices, new RegExp(`^${crate} \\d`, "m"));
});

test("no file names a folder of the machine that built it", () => {
  for (const entry of readdirSync(installed, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile()) continue;
    const text = readFileSync(join(entry.parentPath, entry.name), "latin1");
    for (const folder of [root, `${homedir()}/.`]) assert.ok(!text.includes(folder), `${entry.name} holds ${folder}`);
  }
});

test("the main entry reaches neither the models, ONNX, the inlined wasm nor import()", () => {
  const reached = new Set([join(installed, "index.js")]);
  for (const file of reached) {
    const code = readFileSync(file, "utf8").replace(/\/\*.*?\*\//gs, "");
    assert.doesNotMatch(code, /\bimport\(|\beval\(|new Function\(/, file);
    for (const [, path] of code.matchAll(/^(?:import|export)\b[^;]*?["']([^"']+\.js)["'];/gm))
      reached.add(join(file, "..", path));
  }
  assert.ok(reached.has(join(installed, "generated/glue.js")));
  assert.deepEqual(
    [...reached].filter((file) => /\/models\/|\/onnx|base64/.test(file)),
    [],
  );
});

test("a checkout installed from git has the entries of the tarball", () => {
  const entries = (folder) => Object.keys(JSON.parse(readFileSync(join(folder, "package.json"), "utf8")).exports);
  assert.deepEqual(entries(root), entries(installed));
});

test("the inline entry starts without reading a file, and shares the main entry's state", async () => {
  const printed = await evaluate(`
    import fs from "node:fs";
    import { init } from "tensorlet/inline";
    import { tensor } from "tensorlet";
    fs.readFileSync = globalThis.fetch = undefined;
    console.log(JSON.stringify([await init(), tensor([1, 2]).toArray()]));`);
  assert.deepEqual(JSON.parse(printed), [{ relaxedSimd: false, threads: 1 }, [1, 2]]);
});
