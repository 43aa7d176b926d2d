import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { modelRows } from "../rows/models.mjs";
import { PEERS } from "./contenders.mjs";
import { ROOT } from "./set-up.mjs";

const HELP = `npm run bench -- [PATTERN...] [options]

A PATTERN is a regular expression on "group/row name"; a row runs if any matches.
  --list              print the rows' names
  --peers LIST        some of ${Object.keys(PEERS).join(",")}, or none (default: all)
  --peers-only        leave tensorlet out
  --no-limits         leave the bare loops out
  --every-dtype       give each operator a row for every dtype that it takes
  --build NAME        plain or relaxed (default: what init() picks)
  --threads N         for every library (default 1)
  --no-vnni           run as on a CPU without AVX-VNNI (Chromium)
  --browser NAME      chromium or firefox, from PATH or the CHROMIUM or FIREFOX variable
  --pkg FOLDER        the built package (default: pkg, which is built if missing)
  --effort N          time N times as long, for steadier figures
  --turns N           take N times as many turns, for a machine that other work disturbs
  --budget SECONDS    start no row after this (default: none; 60 for a sweep)
  --sweep             draw dtypes, layouts, dims and shapes from a seed; worst rows first
  --costs             each dtype, format and layout of each operator against contiguous float32, for each byte
  --growth            each operator's time and memory against those for a tenth of the data
  --seed N            of these three (default 1)
  --most-values N     the largest input (default: 16000000 for --sweep, 4000000 for --growth)
  --worst N           rows to print in each of their tables (default 40)
  --json FILE         also write the run as JSON
  --verbose           say why a peer could not run a row
  --set-up            only install the peers
  --publish FILE      add a run's JSON to docs/benchmarks.tsv, and remake the tables; may be repeated`;

const SWEEPS = ["sweep", "costs", "growth"];
const FLAGS = [...SWEEPS, "help", "list", "peers-only", "no-limits", "every-dtype", "no-vnni", "verbose", "set-up"];
const VALUES = [
  "peers",
  "build",
  "threads",
  "browser",
  "pkg",
  "effort",
  "turns",
  "budget",
  "seed",
  "most-values",
  "worst",
  "json",
];

export function readOptions() {
  const { values, positionals, tokens } = parseArgs({
    tokens: true,
    allowPositionals: true,
    options: {
      ...Object.fromEntries(FLAGS.map((name) => [name, { type: "boolean" }])),
      ...Object.fromEntries(VALUES.map((name) => [name, { type: "string" }])),
      publish: { type: "string", multiple: true },
    },
  });
  const number = (name, otherwise) => {
    const value = Number(values[name] ?? otherwise);
    if (!(value > 0)) throw new Error(`--${name} takes a positive number, not "${values[name]}"`);
    return value;
  };
  const among = (name, value, known) => {
    if (value === undefined || known.includes(value)) return value;
    throw new Error(`--${name} takes ${known.join(", ")}, not "${value}"`);
  };
  // npm runs scripts in the package's root, wherever the user is.
  const path = (given) => resolve(process.env.INIT_CWD ?? ".", given);
  const peerNames = new Set([
    ...Object.keys(PEERS),
    ...modelRows.flatMap((row) => Object.keys(row.contenders)),
    "none",
  ]);
  const build = among("build", values.build, ["plain", "relaxed"]);
  const browser = among("browser", values.browser, ["chromium", "firefox"]) ?? "chromium";
  if (values["no-vnni"] && browser !== "chromium") throw new Error("--no-vnni works in Chromium only");
  const [mode, otherMode] = SWEEPS.filter((name) => values[name]);
  if (otherMode) throw new Error(`--${mode} and --${otherMode} are separate runs`);
  const words = tokens
    .filter(({ kind, name }) => kind !== "option-terminator" && name !== "json" && name !== "pkg")
    .map(({ rawName, value }) => (rawName ? [rawName, value].filter(Boolean).join(" ") : `'${value}'`));
  return {
    // Without the paths, which mean nothing elsewhere.
    command: ["npm run bench", ...(words.length > 0 ? ["--", ...words] : [])].join(" "),
    help: values.help && HELP,
    list: values.list,
    setUpOnly: values["set-up"],
    publish: values.publish?.map(path),
    patterns: positionals.map((pattern) => new RegExp(pattern, "i")),
    peers: values.peers?.split(",").map((peer) => among("peers", peer, [...peerNames])),
    peersOnly: values["peers-only"],
    limits: !values["no-limits"],
    everyDtype: values["every-dtype"],
    relaxedSimd: build && build === "relaxed",
    threads: number("threads", 1),
    vnni: !values["no-vnni"],
    browser,
    pkg: values.pkg ? path(values.pkg) : join(ROOT, "pkg"),
    effort: number("effort", 1),
    turns: number("turns", 1),
    budget: number("budget", values.sweep ? 60 : Infinity),
    // Some peers need many seconds for a large view, which would use up a sweep's budget.
    peerPatience: values.sweep ? 2 : 20,
    sweep: mode && { mode, seed: number("seed", 1), mostValues: number("most-values", values.growth ? 4e6 : 16e6) },
    worst: number("worst", 40),
    json: values.json && path(values.json),
    verbose: values.verbose,
  };
}
