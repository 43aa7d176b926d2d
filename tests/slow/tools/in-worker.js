import { loadEmbedder } from "tensorlet/models";

/** Whether the model in `folder` gives the same vector in a worker as here, and on how many threads. */
export async function compareWithWorker(folder, worker) {
  const [here, there] = await Promise.all([loadEmbedder(folder), loadEmbedder(folder, { worker })]);
  const [expected, actual] = await Promise.all([here.embed("a cat"), there.embed("a cat")]);
  await there.dispose();
  return `${expected.equal(actual) ? "same" : "other"} vector on ${there.worker.threads}`;
}
