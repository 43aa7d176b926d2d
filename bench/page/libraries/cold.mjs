// tensorlet before the engine has optimized anything. Each measurement gets a new page.
import * as tensorlet from "./tensorlet.mjs";

let settings;

export function load(given) {
  settings = given;
}

async function startUp() {
  const tl = await import(settings.entry);
  const wasm = await (await fetch(settings.wasm)).arrayBuffer();
  return async () => {
    await tl.init({ wasm });
    tl.tensor([1, 2, 3]).sum().item();
  };
}

async function firstCall(work) {
  await tensorlet.load(settings);
  return tensorlet.prepare(work).call;
}

export async function prepare(work) {
  const call = await (work.operator ? firstCall(work) : startUp());
  return {
    async measure() {
      const start = performance.now();
      await call();
      return (performance.now() - start) * 1000;
    },
  };
}
