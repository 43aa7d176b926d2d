// A run's JSON as Markdown.
import { PEERS } from "./contenders.mjs";

export const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en-US", { maximumSignificantDigits: 3 });
export const titleOf = (name) => PEERS[name]?.title ?? name;
const times = (ratio) => ratio && `${rounded(ratio)}x`;
const shown = (row, time) => time && (row.perSecond ? `${rounded((row.perSecond * 1e6) / time)}/s` : rounded(time));

const BAD = ["missed", "differs", "failed"];

function peerCell(row, name) {
  const peer = row.peers[name];
  if (peer?.error) return "n/a";
  return peer?.time && `${shown(row, peer.time)}${peer.differs ? " ≠" : ""}`;
}

export const grid = (titles, lines) =>
  [titles, titles.map(() => "---"), ...lines].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
const megabytes = (bytes) => rounded(bytes / 1e6);

/** With `asCost`, a ratio is shown the other way up: our time over the rival's. */
function table(rows, asCost) {
  const turned = (ratio) => ratio && times(asCost ? 1 / ratio : ratio);
  const peers = [...new Set([...Object.keys(PEERS), ...rows.flatMap((row) => Object.keys(row.peers))])];
  const columns = [
    ["work", (row) => row.name],
    ["tensorlet", (row) => shown(row, row.time)],
    ...peers.map((name) => [titleOf(name), (row) => peerCell(row, name)]),
    ["against", (row) => row.rival && row.rival.role !== "peer" && `${row.rival.name} ${shown(row, row.rival.time)}`],
    [asCost ? "cost" : "ratio", (row) => turned(row.ratio)],
    [asCost ? "most" : "target", (row) => (row.within ? `${rounded(row.within)} µs` : turned(row.target))],
    ["data, MB", (row) => row.memory && megabytes(row.bytes)],
    ["heap, MB", (row) => row.memory && `${megabytes(row.memory.ours)} against ${megabytes(row.memory.rival)}`],

    ["limit", (row) => shown(row, row.limit)],
    ["of limit", (row) => row.share && `${Math.round(row.share * 100)}%`],
    ["answers", (row) => row.answers !== "unchecked" && row.answers],
    ["result", (row) => (BAD.includes(row.verdict) ? `**${row.verdict}**` : row.verdict)],
  ].filter(([, cell]) => rows.some(cell));
  const notes = new Set(rows.map((row) => row.note).filter(Boolean));
  const cells = rows.map((row) => columns.map(([, cell]) => cell(row) || ""));
  return [
    grid(
      columns.map(([title]) => title),
      cells,
    ),
    ...notes,
  ].join("\n\n");
}

/** The rows that miss their target but stay under a regression ceiling, by its cause. */
function ceilingTable(rows) {
  const factor = (row) => row.time / row.rival.time;
  const cells = [...new Set(rows.map(({ ceiling }) => ceiling.why))].map((why) => {
    const alike = rows.filter(({ ceiling }) => ceiling.why === why).sort((a, b) => factor(b) - factor(a));
    const [worst, median] = [alike[0], alike[alike.length >> 1]];
    return [
      why,
      alike.length,
      times(factor(median)),
      `${times(factor(worst))} (${worst.name})`,
      times(worst.ceiling.most),
    ];
  });
  return grid(["cause", "rows", "median time", "worst time", "ceiling"], cells);
}

export const geometricMean = (ratios) =>
  Math.exp(ratios.reduce((total, ratio) => total + Math.log(ratio), 0) / ratios.length);

function meanAgainst(rows, role, rival) {
  const ratios = rows.filter((row) => row.ratio && row.rival.role === role).map((row) => row.ratio);
  if (ratios.length === 0) return "";
  return ` Geometric mean against ${rival}: ${times(geometricMean(ratios))} over ${ratios.length} rows.`;
}

function summary({ rows }) {
  const counts = ["met", ...BAD].map((word) => `${rows.filter((row) => row.verdict?.startsWith(word)).length} ${word}`);
  const underCeilings = rows.filter((row) => row.ceiling).length;
  const known = underCeilings > 0 ? ` Of the misses, ${underCeilings} are under a regression ceiling.` : "";
  return `${rows.length} rows: ${counts.join(", ")}.${known}${meanAgainst(rows, "peer", "the fastest peer")}${meanAgainst(rows, "copy", "a copy")}`;
}

function conditions({ machine, versions, sweep }) {
  const build =
    machine.relaxedSimd === undefined ? "" : `, ${machine.relaxedSimd ? "relaxed SIMD" : "plain SIMD128"} build`;
  const peers = Object.entries(versions)
    .map(([name, version]) => `${titleOf(name)} ${version}`)
    .join(", ");
  return (
    `${machine.browser} on ${machine.cpu} (${machine.cores} cores, ${machine.int8Dot ? "with" : "no"} int8 dot instruction)${build}, ` +
    `${machine.threads === 1 ? "one thread" : `${machine.threads} threads`} unless a row says otherwise. ${peers}.` +
    `${sweep ? ` Seed ${sweep.seed}.` : ""} Times are in µs; ≠ marks a different answer.`
  );
}

/** A table for each group; for a sweep, one for each kind of rival with the `worst` rows first. */
function tables({ rows, sweep }, worst = Infinity) {
  const asCost = sweep && sweep.mode !== "sweep";
  const groupOf = (row) => {
    if (!sweep) return row.group;
    if (["failed", "differs"].includes(row.verdict)) return `${row.group}: failed or different`;
    if (asCost) return `${row.group}: the worst misses that no ceiling covers`;
    return row.rival?.role === "copy" ? "sweep: against a copy of the same bytes" : "sweep: against the fastest peer";
  };
  const known = rows.filter((row) => row.ceiling);
  const others = rows.filter((row) => !row.ceiling);
  const margin = (row) => (row.ratio ?? 0) / (asCost ? row.target : 1);
  const ordered = sweep ? others.sort((a, b) => margin(a) - margin(b)) : others;
  const parts = [...new Set(ordered.map(groupOf))].map((group) => {
    const shownRows = ordered.filter((row) => groupOf(row) === group).slice(0, sweep ? worst : Infinity);
    return `### ${group}\n\n${table(shownRows, asCost)}`;
  });
  if (known.length > 0)
    parts.push(`### ${known[0].group}: misses under a regression ceiling\n\n${ceilingTable(known)}`);
  return parts.join("\n\n");
}

export function markdown(run, { worst, verbose }) {
  const errors = run.rows.flatMap((row) =>
    [["tensorlet", row], ...(verbose ? Object.entries(row.peers) : [])]
      .filter(([, { error }]) => error)
      .map(([name, { error }]) => `- ${row.name}: ${titleOf(name)}: ${error}`),
  );
  return [conditions(run), tables(run, worst), errors.join("\n"), summary(run)].filter(Boolean).join("\n\n");
}
