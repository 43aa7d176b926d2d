// Measures one row: prepares every contender, compares the answers, and times them in turns.
import { OPERATORS } from "../operators/index.mjs";
import { isNarrowFloat } from "../page/values.mjs";
import { agree, toleranceOf } from "./agreement.mjs";
import { TookTooLong } from "./browser.mjs";
import { contendersOf, moduleOf } from "./contenders.mjs";

const BATCH_MILLISECONDS = 8;
const FEWEST_ROUNDS = 4;
const MOST_ROUNDS = 12;
const COLD_ROUNDS = 3;
/** Seconds that one step may take before the page is closed. */
const PATIENCE = 20;

const firstLine = (error) =>
  String(error?.message ?? error)
    .split("\n")[0]
    .slice(0, 200);

export function rowMeasurer(browser, options, settings) {
  const pageOf = ({ source, threads, slot, cold, work }) =>
    // An isolated page has a finer timer, which a single call or a short batch needs.
    browser.page(
      source,
      { ...settings, threads, ...(cold && { wasm: options.facts.wasm }) },
      { slot, ...((cold || work.brief) && { isIsolated: true }) },
    );

  /** Asks a contender's page. A failure ends that contender's part in the row, and nothing more. */
  async function ask(contender, method, ...args) {
    let page;
    try {
      page = await pageOf(contender);
      return await page.ask(
        method,
        args,
        contender.work.patience ?? (contender.role === "peer" ? options.peerPatience : PATIENCE),
      );
    } catch (error) {
      contender.error ??= firstLine(error);
      // A trap may leave a library's memory in any state.
      if (
        error instanceof TookTooLong ||
        /RuntimeError|unreachable|out of bounds|crash|closed|Aborted/i.test(`${error.name} ${error.message}`)
      )
        await page?.close();
      return undefined;
    }
  }

  const isInPage = ({ source, cold }) => typeof source === "string" && !cold;

  async function prepare(contender) {
    if (isInPage(contender)) Object.assign(contender, await ask(contender, "prepare", contender.work));
  }

  async function timeOnce(contender, milliseconds) {
    if (isInPage(contender)) return ask(contender, "batch", milliseconds);
    if (!contender.cold) {
      return contender.source(contender.work).catch((error) => {
        contender.error = firstLine(error);
      });
    }
    await ask(contender, "prepare", contender.work);
    await browser.settleAfterNewPages();
    const time = contender.error ? undefined : await ask(contender, "batch");
    await pageOf(contender).then(
      (page) => page.close(),
      () => {},
    );
    return time;
  }

  /** Turns spread noise evenly. A contender goes on while it still gets faster, as it does while the engine optimizes it. */
  async function timeInTurns(contenders, { brief, effort = brief ? 0.1 : 1, rounds }) {
    let running = contenders;
    for (let round = 1; round <= (rounds ?? MOST_ROUNDS) * options.turns; round++) {
      for (const contender of running.filter(({ error }) => !error)) {
        // A page compiles its hot code in the background, on a core that the next turn's threads need.
        if (contender.threads > 1) await browser.settle();
        const time = await timeOnce(contender, BATCH_MILLISECONDS * effort * options.effort);
        if (time === undefined) continue;
        if (!(time > 0.97 * contender.time)) contender.improvedIn = round;
        contender.time = Math.min(time, contender.time ?? Infinity);
      }
      const fastestPeer = Math.min(
        ...contenders.filter(({ role, time, differs }) => role === "peer" && time && !differs).map(({ time }) => time),
      );
      running = running.filter(({ role, time, cold, improvedIn }) => {
        if (cold) return round < COLD_ROUNDS * options.turns;
        if (options.sweep && time > 100_000) return round < 2 && (role !== "peer" || time === fastestPeer);
        const isFarBehind = role === "peer" && time > 4 * fastestPeer;
        // A slow peer gets a few turns all the same: its first may have run unoptimized code.
        if (isFarBehind) return round < 3 && round * time < 60_000;
        return round < FEWEST_ROUNDS * options.turns || round < improvedIn + 2;
      });
    }
  }

  /** Marks the peers that answer differently, and says who confirms our answer. */
  async function compareAnswers(row, ours, peers) {
    const answering = peers.filter(({ answer }) => answer);
    const reference = ours?.answer ? ours : answering.shift();
    for (const other of answering) other.differs = !agree(reference.answer, other.answer, toleranceOf(row));
    // Some of numpy-ts's operators ignore strides. Its users must copy a view first, so that is what is timed.
    const numpy = answering.find(({ name, differs }) => name === "numpy" && differs);
    if (numpy && Object.values(row.inputs).some(({ layout }) => layout)) {
      await ask(numpy, "release");
      numpy.work = { ...row, copyViews: true };
      await prepare(numpy);
      numpy.differs = !agree(reference.answer, numpy.answer, toleranceOf(row));
    }
    if (answering.some(({ differs }) => !differs)) return "agree";
    // Few peers take packed inputs, and some round half floats at every step.
    const widens = Object.values(row.inputs ?? {}).some(isNarrowFloat) && !OPERATORS[row.operator]?.givesStoredBytes;
    if (ours?.answer && widens) {
      const widened = { ...ours, slot: 2, answer: undefined, work: { ...row, widened: true } };
      await prepare(widened);
      await ask(widened, "release");
      if (widened.answer) return agree(ours.answer, widened.answer, toleranceOf(row)) ? "agree" : "differ";
    }
    return answering.length === 0 ? "unchecked" : "differ";
  }

  /** A bare copy that reads or writes as much as `contender` does. */
  async function copyLike({ read, written, slot, work: { brief } }, role) {
    const work = { loop: "copy", bytes: Math.max(read, written), brief };
    const copy = { role, name: "copy", source: moduleOf("limits"), threads: 1, slot, work };
    await prepare(copy);
    return copy;
  }

  return async function measure(row) {
    const contenders = contendersOf(row, options, options.facts.relaxedSimd ?? true).filter(
      ({ role, source }) => !options.peersOnly || (role !== "ours" && source !== moduleOf("tensorlet")),
    );
    await Promise.all(contenders.map(prepare));
    const ours = contenders.find(({ role }) => role === "ours");
    const peers = contenders.filter(({ role }) => role === "peer");
    const answers = await compareAnswers(row, ours, peers);
    const movesBytes = ours?.read + ours?.written > 0;
    if (row.orCopy && movesBytes && peers.every(({ error }) => error)) contenders.push(await copyLike(ours, "copy"));
    if (row.orAsCopies && movesBytes)
      contenders.push(...(await Promise.all(contenders.map((each) => copyLike(each, "control")))));
    await browser.settleAfterNewPages();
    if (!ours?.error) await timeInTurns(contenders, row);
    await Promise.all(contenders.filter(isInPage).map((contender) => ask({ ...contender }, "release")));
    if (row.mostMemory)
      await Promise.all(
        contenders
          .filter(({ role }) => role !== "control")
          .map(async (each) => Object.assign(each, await ask(each, "heapFor", each.work))),
      );
    return {
      answers,
      contenders: contenders.map(({ source, work, answer, ...measured }) => measured),
    };
  };
}
