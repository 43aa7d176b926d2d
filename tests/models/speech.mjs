import { execFileSync } from "node:child_process";
import { aptInstall } from "../../scripts/lib/apt.mjs";
import { which } from "../../scripts/lib/run.mjs";

const RATE = 16_000;
const WAV_HEADER_BYTES = 44;

/** `text` as espeak-ng says it, in samples at 16 kHz. */
export async function spoken(text) {
  if (!which("espeak-ng")) await aptInstall("eSpeak NG", ["espeak-ng"]);
  const wav = execFileSync("espeak-ng", ["-v", "en-us", "-s", "140", "--stdout", text]);
  const step = wav.readUInt32LE(24) / RATE;
  const sample = (index) => wav.readInt16LE(WAV_HEADER_BYTES + 2 * index) / 32_768;
  const length = Math.floor(((wav.length - WAV_HEADER_BYTES) / 2 - 1) / step);
  return Float32Array.from({ length }, (_, i) => {
    const [index, fraction] = [Math.floor(i * step), (i * step) % 1];
    return sample(index) * (1 - fraction) + sample(index + 1) * fraction;
  });
}
