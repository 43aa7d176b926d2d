// Times a model of the zoo on any library that has onnxruntime-web's API.
import { feedsOf } from "../../../tests/models/zoo/feeds.mjs";

const bytesOf = async (file) => new Uint8Array(await (await fetch(`/zoo/${file}`)).arrayBuffer());

export async function prepareSession({ InferenceSession, Tensor }, { task, file, feeds, compares, hasData }) {
  const bytes = await bytesOf(file);
  const externalData = hasData ? [{ path: `${file.split("/").pop()}.data`, data: await bytesOf(`${file}.data`) }] : [];
  const create = () => InferenceSession.create(bytes, { externalData, logSeverityLevel: 3 });
  if (task === "create") {
    return {
      async measure() {
        const start = performance.now();
        const session = await create();
        const microseconds = 1000 * (performance.now() - start);
        await session.release();
        return microseconds;
      },
    };
  }
  const [session, tensors] = [await create(), feedsOf(feeds, Tensor)];
  const call = async () => (await session.run(tensors))[session.outputNames[0]].data;
  return { isAsync: true, call, answer: compares ? call : undefined, release: () => session.release() };
}
