// Like tasks.js, for the libraries that need a bundler in browsers. kokoro-js runs on transformers.js 3.
import { env } from "@huggingface/transformers";
import vad from "@ricky0123/vad-web";
import { KokoroTTS } from "kokoro-js";

export const TASKS = {
  async detectSpeech({ speech, vadModel }) {
    const detector = await vad.NonRealTimeVAD.new({ modelFetcher: async () => Uint8Array.from(vadModel).buffer });
    const audio = new Float32Array(2 * speech.length + 96_000);
    for (const start of [16_000, speech.length + 64_000]) audio.set(speech, start);
    const segments = [];
    for await (const { start, end } of detector.run(audio, 16_000)) segments.push([start, end]);
    return segments;
  },

  async speak({ zoo }) {
    Object.assign(env, {
      allowRemoteModels: false,
      allowLocalModels: true,
      localModelPath: zoo,
      useBrowserCache: false,
    });
    const tts = await KokoroTTS.from_pretrained("kokoro", { dtype: "fp32" });
    return [...(await tts.generate("Hello world.", { voice: "af_heart" })).audio];
  },
};
