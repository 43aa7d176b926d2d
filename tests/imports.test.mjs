// The files of these Rust modules can be read from the bottom up: none imports one that leads back to it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { rustImports } from "./support/rust-imports.mjs";

const GROUPS = [["formats"], ["ops/fft"], ["ops/matmul"], ["ops/norm", "ops/reduce"]];

const imports = rustImports();

/** Chains of imports among `files` that end where they began. There is at least one if there is any cycle. */
function cyclesAmong(files, graph) {
  const [cycles, visited] = [[], new Set()];
  function visit(file, trail) {
    if (trail.includes(file)) cycles.push([...trail.slice(trail.indexOf(file)), file].join(" -> "));
    if (visited.has(file)) return;
    visited.add(file);
    for (const next of graph.get(file)) if (files.includes(next)) visit(next, [...trail, file]);
  }
  for (const file of files) visit(file, []);
  return cycles;
}

test("an import is followed through a re-export, and a cycle is found", () => {
  const [layer, product] = ["nn/linear.rs", "ops/matmul/tensors.rs"];
  const withCycle = new Map(imports).set(product, new Set([layer]));
  assert.deepEqual(cyclesAmong([layer, product], withCycle), [`${layer} -> ${product} -> ${layer}`]);
});

for (const folders of GROUPS) {
  test(`no import cycle in ${folders.join(" and ")}`, () => {
    const files = [...imports.keys()].filter((file) => folders.some((folder) => file.startsWith(`${folder}/`)));
    assert.ok(files.length > 1, "the folder has moved");
    assert.deepEqual(cyclesAmong(files, imports), []);
  });
}

test("the reductions import nothing from the norms that are built on them", () => {
  for (const [file, used] of imports) {
    if (!file.startsWith("ops/reduce/")) continue;
    for (const other of used) assert.ok(!other.startsWith("ops/norm/"), `${file} imports ${other}`);
  }
});
