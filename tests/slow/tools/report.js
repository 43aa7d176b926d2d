import { init, ones, scope, tensor } from "tensorlet";
import { loadEmbedder } from "tensorlet/models";

function maskedSums() {
  const x = tensor(new Uint8Array([200, 100, 7, 1, 2, 3]), { shape: [2, 3] });
  return scope(() => x.maskedFill(x.gt(150), 0).sum(1).toArray());
}

export async function serverReport() {
  const { threads, note = "" } = await init({ threads: 2 });
  return `${maskedSums()} on ${threads} threads${note}`;
}

/** Uses both entries, with as many threads as the page's URL asks for, and writes what happened into #report. */
export async function report(options) {
  const threads = Number(new URLSearchParams(location.search).get("threads") ?? 1);
  const build = await init({ threads, ...options });
  const product = scope(() =>
    ones([300, 300])
      .matmul(ones([300, 300]))
      .min()
      .item(),
  );
  const models = await loadEmbedder(new Uint8Array(8)).catch((error) => error.name);
  document.getElementById("report").textContent = JSON.stringify({ ...build, sums: maskedSums(), product, models });
}
