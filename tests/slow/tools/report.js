import { init, ones, scope, tensor } from "tensorlet";
import { loadEmbedder } from "tensorlet/models";
import { compareWithWorker } from "./in-worker.js";

function maskedSums() {
  const x = tensor(new Uint8Array([200, 100, 7, 1, 2, 3]), { shape: [2, 3] });
  return scope(() => x.maskedFill(x.gt(150), 0).sum(1).toArray());
}

export async function serverReport() {
  const { threads, note = "" } = await init({ threads: 2 });
  const worker = await compareWithWorker(process.env.TINY_MODEL, { threads: 2 });
  return `${maskedSums()} on ${threads} threads${note}, ${worker}`;
}

/** Uses both entries, with the threads and the model that the page's URL names, and writes what happened into #report. */
export async function report(options, url) {
  const query = new URLSearchParams(location.search);
  const threads = Number(query.get("threads") ?? 1);
  const build = await init({ threads, ...options });
  const product = scope(() =>
    ones([300, 300])
      .matmul(ones([300, 300]))
      .min()
      .item(),
  );
  const models = await loadEmbedder(new Uint8Array(8)).catch((error) => error.name);
  const worker = query.has("worker") ? await compareWithWorker(query.get("worker"), { threads, url }) : undefined;
  const outcome = { ...build, sums: maskedSums(), product, models, worker };
  document.getElementById("report").textContent = JSON.stringify(outcome);
}
