import { double } from "a-library";

/** Runs the model whose bytes are in the page's URL on two threads, and writes what happened into #report. */
export async function report() {
  const query = new URLSearchParams(location.search);
  const model = Uint8Array.from(query.get("model").split(","), Number);
  const result = await double(model, { numThreads: 2, proxy: query.has("proxy") });
  document.getElementById("report").textContent = JSON.stringify(result);
}
