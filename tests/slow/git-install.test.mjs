import assert from "node:assert/strict";
import { test } from "node:test";
import { readmeExample } from "../../scripts/lib/examples.mjs";
import { root } from "../../scripts/lib/run.mjs";
import { createProject } from "../support/tarball.mjs";

test("npm install git+file:// builds the last commit, which runs the README's example", async () => {
  const project = createProject();
  await project.run("npm", ["install", "--no-audit", "--no-fund", `git+file://${root}`]);
  project.write({ "example.mjs": readmeExample() });
  assert.match(await project.run(process.execPath, ["example.mjs"]), /=> /);
});
