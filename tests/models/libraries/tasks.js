// What an app does with each library. The same code runs on onnxruntime and on tensorlet, in Node and in Chromium.
// `inputs` has `zoo` (where the models are), `speech` (samples at 16 kHz), `vadModel` (bytes) and perhaps `device`.
import { env, pipeline, RawImage } from "transformers-4";

async function withPipeline({ zoo, device }, task, model, dtype, use) {
  Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: zoo, useBrowserCache: false });
  const pipe = await pipeline(task, model, { dtype, device });
  try {
    return await use(pipe);
  } finally {
    await pipe.dispose();
  }
}

/** Stripes of the size that the processor crops from, since Node and browsers resize differently. */
function stripes() {
  const pixels = Uint8ClampedArray.from({ length: 256 * 256 * 3 }, (_, i) => (Math.floor(i / 48) % 2 ? 230 : 25));
  return new RawImage(pixels, 256, 256, 3);
}

const embed = (dtype) => (inputs) =>
  withPipeline(inputs, "feature-extraction", "minilm", dtype, async (pipe) => {
    const texts = ["A cat sleeps on the sofa.", "Interest rates rose again in the second quarter of the year."];
    return [...(await pipe(texts, { pooling: "mean", normalize: true })).data];
  });

const transcribe = (dtype) => (inputs) =>
  withPipeline(inputs, "automatic-speech-recognition", "whisper", dtype, (pipe) =>
    pipe(inputs.speech, { return_timestamps: true }),
  );

const chat = (dtype) => (inputs) =>
  withPipeline(inputs, "text-generation", "smol", dtype, async (pipe) => {
    const prompt = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n";
    const [{ generated_text }] = await pipe(prompt, { max_new_tokens: 7, do_sample: false, return_full_text: false });
    return generated_text;
  });

export const TASKS = {
  embedFloat: embed("fp32"),
  embedQuantized: embed("q8"),
  classifyText: (inputs) =>
    withPipeline(inputs, "text-classification", "sst2", "q8", (pipe) =>
      pipe(["A wonderful film.", "Dull and too long."]),
    ),
  classifyImage: (inputs) =>
    withPipeline(inputs, "image-classification", "resnet50", "fp32", (pipe) => pipe(stripes())),
  transcribeFloat: transcribe("fp32"),
  transcribeQuantized: transcribe("q8"),
  chat8Bits: chat("q8"),
  chat4Bits: chat("q4"),
};
