// Searches 100,000 vectors that are packed to 4 bits, with a filter, then appends to them, stores and reloads them.
// Run it with `node examples/vector-search.mjs` after `npm run build`.

import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { cat, fromPacked, init, randint, randn, scope } from "tensorlet";

await init();

const SIZE = 384;
const BATCH = 10_000;

/** Stands in for an embedding model: unit vectors, so that a dot product is a cosine. */
const embed = (count, seed) => randn([count, SIZE], { seed }).normalize();
const pack = (vectors) => vectors.quantize("q4s", { scaleDtype: "float16" });

/** The nearest vectors among those that `allowed`, a bool tensor, marks. */
function search(table, query, { count = 3, allowed } = {}) {
  return scope(() => {
    let scores = query.linear(table);
    if (allowed) scores = scores.maskedFill(allowed.logicalNot(), -Infinity);
    const { values, indices } = scores.topk(count);
    const cosines = values.toArray();
    return indices
      .toArray()
      .map((id, rank) => ({ id, cosine: cosines[rank] }))
      .filter(({ cosine }) => cosine > -Infinity);
  });
}

function show(title, hits) {
  console.log(`${title}: ${hits.map(({ id, cosine }) => `#${id} (${cosine.toFixed(2)})`).join(", ")}`);
}

// Packing a batch at a time means that the floats, seven times as large, never exist all at once.
let table = scope(() => cat(Array.from({ length: 10 }, (_, seed) => scope(() => pack(embed(BATCH, seed))))));
console.log(`${table.shape[0]} vectors in ${(table.nbytes / 1e6).toFixed(1)} MB`);

// The query is a noisy copy of vector 31,415.
const query = scope(() => embed(BATCH, 3).select(0, 1415).add(embed(1, 99).select(0, 0).mul(0.5)).normalize());
show("nearest", search(table, query));

const years = randint(2000, 2030, [table.shape[0]], { seed: 1 });
const year = scope(() => years.select(0, 31_415).item());
show(
  `not from ${year}`,
  scope(() => search(table, query, { allowed: years.ne(year) })),
);

// Appending joins the packed codes as they are.
const longer = scope(() => cat([table, pack(query.unsqueeze(0))]));
table.dispose();
table = longer;
show("after appending", search(table, query));

// In a browser, put what toPacked() gives straight into IndexedDB.
const folder = await mkdtemp(join(tmpdir(), "vectors-"));
const { bytes, ...description } = table.toPacked();
await writeFile(join(folder, "vectors.bin"), bytes);
await writeFile(join(folder, "vectors.json"), JSON.stringify(description));
table.dispose();

table = fromPacked({
  ...JSON.parse(await readFile(join(folder, "vectors.json"), "utf8")),
  bytes: await readFile(join(folder, "vectors.bin")),
});
show("after reloading", search(table, query));
await rm(folder, { recursive: true });
