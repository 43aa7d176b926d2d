import assert from "node:assert/strict";
import { test } from "node:test";
import { detect } from "../examples/detections.mjs";
import { memory, rand, scope, tensor } from "./support/library.mjs";

function overlap(a, b) {
  const side = (axis) => Math.max(0, Math.min(a[axis + 2], b[axis + 2]) - Math.max(a[axis], b[axis]));
  const area = (box) => (box[2] - box[0]) * (box[3] - box[1]);
  return (side(0) * side(1)) / (area(a) + area(b) - side(0) * side(1));
}

function detectPlainly(rows, minScore, maxOverlap) {
  const candidates = rows.map(([x, y, width, height, ...scores]) => ({
    box: [x - width / 2, y - height / 2, x + width / 2, y + height / 2],
    score: Math.max(...scores),
    label: scores.indexOf(Math.max(...scores)),
  }));
  const kept = [];
  for (const next of candidates.filter(({ score }) => score > minScore).sort((a, b) => b.score - a.score)) {
    if (!kept.some(({ box, label }) => label === next.label && overlap(box, next.box) > maxOverlap)) kept.push(next);
  }
  return kept;
}

test("the detection example agrees with a plain greedy loop", () => {
  const draws = scope(() => rand([900, 7], { seed: 5 }).toArray());
  const rows = draws.map((row) => row.map((value, i) => (i < 4 ? 20 + Math.floor(value * (i < 2 ? 100 : 30)) : value)));
  const output = tensor(rows).transpose(0, 1);
  const before = memory().tensors;
  const expected = detectPlainly(rows, 0.75, 0.375);
  assert.ok(expected.length > 20 && expected.length < 300);
  assert.deepEqual(detect(output, { minScore: 0.75, maxOverlap: 0.375 }), expected);
  assert.deepEqual(detect(output, { minScore: 2 }), []);
  assert.equal(memory().tensors, before);
});
