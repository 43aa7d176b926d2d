// YOLO-style post-processing: threshold the scores, select the rows that pass, and suppress overlapping boxes.
// Run it with `node examples/detections.mjs` after `npm run build`.
import { cat, init, nms, scope, tensor } from "tensorlet";

/** Non-maximum suppression within each class: each class's boxes are first moved clear of all others. */
function survivors(boxes, scores, labels, maxOverlap) {
  if (boxes.numel === 0) return [];
  const span = boxes.max().item() - boxes.min().item() + 1;
  return nms(boxes.to("float64").add(labels.to("float64").mul(span).unsqueeze(1)), scores, maxOverlap);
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
    const kept = survivors(boxes, best.values, labels, maxOverlap);
    const [corners, scores, classes] = [boxes, best.values, labels].map((column) =>
      column.indexSelect(0, kept).toArray(),
    );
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
