// One page holds one library and times one call at a time, as the runner asks.
//
// A library module exports `load(settings)`, which gives facts for the report, and `prepare(work)`, which gives
//   call()      does the work once and frees the result; `isAsync` says that it must be awaited
//   answer()    does it once and gives the result's values, if there are any to compare
//   release()   frees the inputs
//   sizes       `read` and `written`, in bytes, once `answer` has run
//   scale        what to multiply a call's time by, for a loop that stands for more work than it does
//   measure()   in place of `call`, for work that times itself: gives microseconds

const SAMPLES = 1024;
let library;
let prepared;

/** Evenly spread values, and the sum of all magnitudes. As text, since JSON has no NaN. */
function digest(values) {
  const picks = Math.min(values.length, SAMPLES);
  const sample = Array.from(
    { length: picks },
    (_, i) => values[Math.floor((i * (values.length - 1)) / Math.max(picks - 1, 1))],
  );
  let magnitude = 0;
  for (let i = 0; i < values.length; i++) magnitude += Math.abs(Number(values[i]));
  const isInteger = !values.constructor.name.startsWith("Float");
  return { length: values.length, isInteger, magnitude: String(magnitude), sample: sample.join() };
}

function repeat(call, times) {
  for (let i = 0; i < times; i++) call();
}

async function repeatAsync(call, times) {
  for (let i = 0; i < times; i++) await call();
}

globalThis.bench = {
  async load(url, settings) {
    library = await import(url);
    return library.load?.(settings);
  },

  async prepare(work) {
    prepared = await library.prepare(work);
    const values = await prepared.answer?.();
    return { answer: values && !work.brief ? digest(values) : undefined, ...prepared.sizes };
  },

  /** Microseconds a call, over a batch of at least `milliseconds`: long against the timer's 0.1 ms steps. */
  async batch(milliseconds) {
    const { call, isAsync, measure, scale = 1 } = prepared;
    if (measure) return measure();
    const start = performance.now();
    let [calls, elapsed] = [0, 0];
    while (elapsed < milliseconds) {
      const times = Math.max(1, Math.ceil(calls * Math.min(1, milliseconds / elapsed - 1)));
      if (isAsync) await repeatAsync(call, times);
      else repeat(call, times);
      calls += times;
      elapsed = performance.now() - start;
    }
    return (elapsed * 1000 * scale) / calls;
  },

  heapFor: (work) => library.heapFor(work),

  async release() {
    await prepared?.release?.();
    prepared = undefined;
  },
};
