// Runs every ```js block of the README and the docs, and follows their links.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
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

const docs = readdirSync(join(root, "docs"), { recursive: true }).filter((file) => file.endsWith(".md"));
const pages = ["README.md", "CHANGELOG.md", ...docs.map((file) => `docs/${file}`)];
for (const page of pages) {
  for (const { line, code } of examplesIn(page)) {
    test(`${page}:${line}`, async () => {
      const file = join(folder, `${page.replaceAll("/", "-")}-${line}.mjs`);
      writeFileSync(file, checkedProgram(code));
      await import(pathToFileURL(file));
    });
  }
}

const proseOf = (page) => readFileSync(join(root, page), "utf8").replace(/```.*?```/gs, "");

/** The anchors that GitHub gives a page's headings. */
const anchorsOf = (page) =>
  Array.from(proseOf(page).matchAll(/^#+ (.*)/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test("every link leads to a file, and to a heading that it has", () => {
  const broken = pages.flatMap((page) =>
    [
      ...proseOf(page)
        .replace(/`.*?`/g, "")
        .matchAll(/\]\((?!\w+:)([^)#]*)#?([^)]*)\)/g),
    ]
      .filter(([, path, anchor]) => {
        const target = path ? join(page, "..", path) : page;
        return !existsSync(join(root, target)) || (anchor && !anchorsOf(target).includes(anchor));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  assert.deepEqual(broken, []);
});
