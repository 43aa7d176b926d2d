// YOLO-style post-processing: threshold the scores, select the rows that pass, and suppress overlapping boxes.
// Run it with: node examples/detections.mjs
import { cat, init, scope, tensor } from "tensorlet";

/** The intersection over union of every pair of `[x1, y1, x2, y2]` boxes. */
function overlaps(boxes) {
  const [low, high] = boxes.chunk(2, 1);
  const areas = high.sub(low).prod(1);
  const shared = high.unsqueeze(1).minimum(high).sub(low.unsqueeze(1).maximum(low)).clamp(0).prod(2);
  return shared.div(areas.unsqueeze(1).add(areas).sub(shared));
}

/** Greedy non-maximum suppression of boxes that are sorted by falling score. Gives a mask of those that stay. */
function survivors(boxes, labels, maxOverlap) {
  // Row i marks the later boxes of the same class that box i would suppress.
  const suppresses = overlaps(boxes).gt(maxOverlap).logicalAnd(labels.unsqueeze(1).eq(labels)).triu(1);
  // A suppressed box suppresses nothing. Repeating that rule settles on the greedy answer, in a few rounds.
  for (let kept = suppresses.any(0).logicalNot(); ; ) {
    const next = scope(() => suppresses.logicalAnd(kept.unsqueeze(1)).any(0).logicalNot());
    if (next.eq(kept).all().item()) return next;
    kept = next;
  }
}

/** `output` is `[4 + classes, candidates]`: each column holds a box's centre and size, then a score for each class. */
export function detect(output, { minScore = 0.25, maxOverlap = 0.45, maxCandidates = 1000 } = {}) {
  return scope(() => {
    const passing = output.transpose(0, 1).index([output.slice(0, 4).max(0).gt(minScore)]);
    const best = passing.slice(1, 4).max(1).topk(Math.min(maxCandidates, passing.shape[0]));
    const rows = passing.indexSelect(0, best.indices);
    const [centres, halves] = [rows.slice(1, 0, 2), rows.slice(1, 2, 4).div(2)];
    const boxes = cat([centres.sub(halves), centres.add(halves)], 1);
    const labels = rows.slice(1, 4).argmax(1);
    const kept = survivors(boxes, labels, maxOverlap);
    const [corners, scores, classes] = [boxes, best.values, labels].map((column) => column.index([kept]).toArray());
    return corners.map((box, i) => ({ box, score: scores[i], label: classes[i] }));
  });
}

if (import.meta.filename === process.argv[1]) {
  await init();
  const candidates = [
    [50, 50, 40, 40, 0.875, 0.125],
    [52, 51, 40, 40, 0.75, 0.125],
    [52, 51, 40, 40, 0.125, 0.625],
    [200, 90, 30, 60, 0.125, 0.125],
  ];
  console.log(detect(tensor(candidates).transpose(0, 1)));
}
