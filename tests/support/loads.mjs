// Loads in an engine under test, Node or a browser, with the checks that every load must pass.
import assert from "node:assert/strict";

/** Runs in the engine under test, so it may use nothing from this file. Loads `weights`, or a `model`. */
async function attempt({ pkg, weights, model, options, timeout, abortAt, clear }) {
  const { init, loadWeights, memory } = await import(`${pkg}index.js`);
  const { withModelFiles } = await import(`${pkg}models/files.js`);
  if (clear) return (await import(`${pkg}models/index.js`)).clearModelCache();
  await init();
  const before = memory();
  const progress = [];
  const controller = new AbortController();
  const onProgress = (each) => {
    progress.push(each);
    if (each.loaded >= abortAt) controller.abort();
  };
  const all = { ...options, onProgress, signal: abortAt ? controller.signal : AbortSignal.timeout(timeout ?? 60_000) };
  const sum = ({ tensors, dispose }) => {
    const total = [...tensors.values()].reduce((total, t) => t.data().reduce((a, b) => a + b, total), 0);
    dispose();
    return total;
  };
  let alive = 0;
  async function build(files) {
    const [config, extra] = await Promise.all([
      files.kind === "folder" && files.json("config.json"),
      files.optionalJson("extra.json"),
    ]);
    const total = sum(await files.weights()) + (config?.add ?? 0) + (extra?.add ?? 0);
    if (config && config.size !== 7) throw files.error("format", "wrong settings");
    alive++;
    return { total, dispose: () => alive-- };
  }
  // The waits between retries are noted, and not sat out.
  const waits = [];
  const { setTimeout } = globalThis;
  globalThis.setTimeout = (task, wait, ...rest) => {
    // V8 begins a stack with the error's name, and JavaScriptCore does not.
    const [, caller] = new Error().stack.replace(/^Error\n/, "").split("\n");
    const isRetry = /files\/http\.js/.test(caller);
    if (isRetry) waits.push(wait);
    return setTimeout(task, isRetry ? 0 : wait, ...rest);
  };
  const loading = weights
    ? loadWeights(weights, all).then(sum)
    : withModelFiles("load", model, all, build).then(({ total, dispose }) => dispose() && total);
  const outcome = await loading.then(
    (total) => ({ total }),
    ({ name, code, message }) => ({ code: name === "TensorError" ? code : name, message }),
  );
  globalThis.setTimeout = setTimeout;
  const leaked = [memory().tensors - before.tensors, memory().bytes - before.bytes, alive];
  return { ...outcome, progress, waits, leaked };
}

/** `engine` is `{ pkg, evaluate(fn, argument) }`. */
export function loadsIn(engine) {
  const run = (request) => engine.evaluate(attempt, { pkg: engine.pkg, ...request });
  return {
    clear: () => run({ clear: true }),
    /** `expected` is the sum of the weights, and of the settings' `add`. */
    async loads(request, expected) {
      const outcome = await run(request);
      const { total, message, leaked, progress } = outcome;
      assert.deepEqual([message, total, leaked], [undefined, expected, [0, 0, 0]]);
      assert.ok(progress.every(({ loaded }, i) => loaded >= (progress[i - 1]?.loaded ?? 0)));
      assert.equal(progress.at(-1).loaded, progress.at(-1).total);
      return outcome;
    },
    async fails(request, code, message = /./) {
      const outcome = await run({ ...request, timeout: code === "TimeoutError" ? 100 : undefined });
      assert.deepEqual([outcome.code, outcome.leaked], [code, [0, 0, 0]], outcome.message);
      assert.match(outcome.message, message);
      return outcome;
    },
  };
}
