import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

test("the vector search example finds, filters, appends and reloads", () => {
  const example = fileURLToPath(new URL("../examples/vector-search.mjs", import.meta.url));
  const [size, ...searches] = execFileSync(process.execPath, [example], { encoding: "utf8" }).trim().split("\n");
  const [nearest, filtered, appended, reloaded] = searches.map((line) =>
    [...line.matchAll(/#(\d+) \(([\d.]+)\)/g)].map(([, id, cosine]) => [Number(id), Number(cosine)]),
  );
  assert.equal(size, "100000 vectors in 21.6 MB");
  // A unit vector plus half of an unrelated one keeps a cosine of 1 / sqrt(1.25) with the first.
  assert.equal(nearest[0][0], 31_415);
  assert.ok(Math.abs(nearest[0][1] - 1 / Math.sqrt(1.25)) < 0.03);
  assert.equal(filtered.length, 3);
  assert.ok(filtered.every(([id, cosine]) => id !== 31_415 && cosine < 0.3));
  assert.equal(appended[0][0], 100_000);
  assert.ok(Math.abs(appended[0][1] - 1) < 0.02);
  assert.deepEqual(appended.slice(1), nearest.slice(0, 2));
  assert.deepEqual(reloaded, appended);
});
