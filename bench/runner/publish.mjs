// Writes runs into the marked part of docs/benchmarks.md, and draws its chart.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { FAMILIES } from "../operators/index.mjs";
import { chart } from "./chart.mjs";
import { conditions, summary, tables } from "./report.mjs";
import { ROOT } from "./set-up.mjs";

const PAGE = join(ROOT, "docs/benchmarks.md");
const FIGURES = /(<!-- figures -->)[\s\S]*(<!-- end of figures -->)/;
const CHARTED_GROUPS = ["headline", "models"];
const WORST_OF_SWEEP = 10;

function section(run) {
  const inFamilies = run.rows.filter(({ group }) => group in FAMILIES);
  const others = run.rows.filter(({ group }) => !(group in FAMILIES));
  const folded = `<details><summary>Every operator. ${summary({ rows: inFamilies })}</summary>\n\n${tables({ rows: inFamilies })}\n\n</details>`;
  const parts = [`## ${run.sweep ? "Sweep" : "Figures"}: \`${run.command}\``, conditions(run), summary(run)];
  return [...parts, tables({ ...run, rows: others }, WORST_OF_SWEEP), inFamilies.length > 0 && folded]
    .filter(Boolean)
    .join("\n\n");
}

/** The chart shows the first run. */
export function publish(runs) {
  const page = readFileSync(PAGE, "utf8");
  if (!FIGURES.test(page)) throw new Error(`${PAGE} has lost the comments that mark its figures`);
  const charted = runs[0].rows.filter(
    ({ group, ratio, verdict }) => CHARTED_GROUPS.includes(group) && ratio && verdict !== "differs",
  );
  const parts = runs.map(section);
  if (charted.length > 0) {
    writeFileSync(join(ROOT, "docs/benchmarks.svg"), chart(charted));
    parts.unshift("![Speed against the fastest peer, for each headline row](benchmarks.svg)");
  }
  writeFileSync(
    PAGE,
    page.replace(FIGURES, (_, start, end) => [start, ...parts, end].join("\n\n")),
  );
}
