// Whisper through transformers.js, unchanged. The hook makes it run on tensorlet/onnx, and must be imported first.
import "../pkg/onnx/hook.js";
import { env, pipeline, WhisperTextStreamer } from "./node_modules/@huggingface/transformers/dist/transformers.min.js";

let loaded;

async function load(model) {
  if (loaded?.model === model) return loaded.recognize;
  await loaded?.recognize.dispose();
  loaded = undefined;
  const isFolder = /^[./]/.test(model);
  Object.assign(env, { allowLocalModels: isFolder, allowRemoteModels: !isFolder });
  const progress_callback = ({ status, ...download }) => {
    if (status === "progress_total") postMessage({ download: { loaded: download.loaded, total: download.total } });
  };
  const options = { device: "auto", dtype: "q8", progress_callback };
  loaded = { model, recognize: await pipeline("automatic-speech-recognition", model, options) };
  return loaded.recognize;
}

addEventListener("message", async ({ data: { model, samples } }) => {
  try {
    const recognize = await load(model);
    postMessage({ started: true });
    const start = performance.now();
    const streamer = new WhisperTextStreamer(recognize.tokenizer, {
      skip_prompt: true,
      callback_function: (piece) => postMessage({ piece }),
    });
    // Whisper hears 30 seconds at a time. The timestamps let the overlapping parts be joined.
    const { text } = await recognize(samples, {
      chunk_length_s: 30,
      stride_length_s: 5,
      return_timestamps: true,
      streamer,
    });
    postMessage({ result: { text, milliseconds: performance.now() - start } });
  } catch ({ code, message }) {
    postMessage({ error: { code: code ?? (loaded ? undefined : "load"), message } });
  }
});
