import { examplesIn } from "../../scripts/lib/examples.mjs";
import * as library from "./library.mjs";

const AsyncFunction = (async () => {}).constructor;

/** Runs the block of a page that mentions all these `names`, with the library and `given` in scope, and gives them. */
export function runExample(page, names, given = {}) {
  const blocks = [...examplesIn(page), ...examplesIn(page, "js no-run")];
  const { code } = blocks.find(({ code }) => names.every((name) => code.includes(name)));
  const scope = { ...library, ...given };
  return new AsyncFunction(...Object.keys(scope), `{ ${code}\nreturn { ${names} }; }`)(...Object.values(scope));
}
