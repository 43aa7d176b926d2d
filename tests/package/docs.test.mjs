// Runs every ```js block of the README and the docs.
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { checkedProgram, examplesIn } from "../../scripts/lib/examples.mjs";
import { root } from "../../scripts/lib/run.mjs";
import * as library from "../support/library.mjs";

// Short examples leave out their imports and `init`.
Object.assign(globalThis, library, { quietExamples: true });

// Inside the checkout, "tensorlet" names the built package.
const folder = join(root, "target/examples");
mkdirSync(folder, { recursive: true });

const pages = readdirSync(join(root, "docs"), { recursive: true }).filter((file) => file.endsWith(".md"));
for (const page of ["README.md", ...pages.map((file) => `docs/${file}`)]) {
  for (const { line, code } of examplesIn(page)) {
    test(`${page}:${line}`, async () => {
      const file = join(folder, `${page.replaceAll("/", "-")}-${line}.mjs`);
      writeFileSync(file, checkedProgram(code));
      await import(pathToFileURL(file));
    });
  }
}
