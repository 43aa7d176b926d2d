import assert from "node:assert/strict";
import { test } from "node:test";
import { readmeExample } from "../../scripts/lib/examples.mjs";
import { root } from "../../scripts/lib/run.mjs";
import { readJson } from "../support/models.mjs";
import { createProject } from "../support/tarball.mjs";

const tools = readJson(new URL("tools/package.json", import.meta.url));

test("npm install git+file:// builds the last commit, which runs the README's example and can be bundled", async () => {
  const project = createProject();
  await project.run("npm", ["install", "--no-audit", "--no-fund", `git+file://${root}`]);
  project.write({ "example.mjs": readmeExample() });
  assert.match(await project.run(process.execPath, ["example.mjs"]), /=> /);

  // A bundle has neither the wasm nor the worker beside it, and must find them in the package.
  await project.run("npm", ["install", "--no-audit", "--no-fund", `esbuild@${tools.dependencies.esbuild}`]);
  project.write({
    "app.js": `
      import { init, tensor } from "tensorlet";
      init({ threads: 2 }).then(({ threads }) => console.log(tensor([1, 2]).sum().item() + " on " + threads + " threads"));`,
  });
  for (const [format, file] of Object.entries({ esm: "out/app.mjs", cjs: "out/app.cjs" })) {
    await project.run("npx", [
      "esbuild",
      "app.js",
      "--bundle",
      "--platform=node",
      `--format=${format}`,
      `--outfile=${file}`,
    ]);
    assert.equal(await project.run(process.execPath, [file]), "3 on 2 threads\n");
  }
});
