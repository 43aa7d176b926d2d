// Calls made with the engine's stack as good as full. Runs in any engine.
import { Input, mapLeaves } from "../oracle/fixture.mjs";
import { inLayout } from "../oracle/layouts.mjs";
import { invoke } from "../oracle/run.mjs";

/** Fills the stack, then tries `action` at each level on the way back, and gives its first result. */
export function atStackLimit(action) {
  try {
    return atStackLimit(action);
  } catch {
    return action();
  }
}

/** Calls `step` at each level of a recursion that has no end, and gives the error that ends it. */
export function runAway(step, around = (deeper) => deeper()) {
  function recurse() {
    step();
    around(recurse);
    // JavaScriptCore would make a loop of a tail call.
    return 0;
  }
  try {
    recurse();
  } catch (error) {
    return error;
  }
}

const inputBytes = ({ args }) => args.flat().reduce((sum, value) => sum + (value?.bytes?.length ?? 0), 0);

/** The operators whose largest case has another result at the limit of the stack, or leaks there. */
export function differentAtStackLimit(library, cases) {
  const show = (result) => JSON.stringify(mapLeaves(result, (leaf) => leaf.bytes?.().join() ?? leaf));
  return [...cases.keys()].filter((op) => {
    const working = cases.get(op).filter(({ want, error }) => want && !error);
    const { args } = working.reduce((a, b) => (inputBytes(b) > inputBytes(a) ? b : a));
    const outcome = (where) =>
      library.scope(() => {
        const tensors = mapLeaves(args, (value) =>
          value instanceof Input ? inLayout(library, value, "offset") : value,
        );
        return show(where(() => invoke(library, op, tensors)));
      });
    const [expected, before] = [outcome((action) => action()), library.memory()];
    const [actual, after] = [outcome(atStackLimit), library.memory()];
    return actual !== expected || after.tensors > before.tensors || after.bytes > before.bytes;
  });
}
