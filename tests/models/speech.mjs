import { execFileSync } from "node:child_process";
import { aptInstall } from "../../scripts/lib/apt.mjs";
import { which } from "../../scripts/lib/run.mjs";

const RATE = 16_000;
const WAV_HEADER_BYTES = 44;

/** `text` as espeak-ng says it, as a WAV file. */
export async function spokenWav(text) {
  if (!which("espeak-ng")) await aptInstall("eSpeak NG", ["espeak-ng"]);
  const wav = execFileSync("espeak-ng", ["-v", "en-us", "-s", "140", "--stdout", text], { maxBuffer: 2 ** 26 });
  // On a pipe it cannot go back to write the two sizes.
  wav.writeUInt32LE(wav.length - 8, 4);
  wav.writeUInt32LE(wav.length - WAV_HEADER_BYTES, WAV_HEADER_BYTES - 4);
  return wav;
}

/** The same in samples at 16 kHz. */
export async function spoken(text) {
  const wav = await spokenWav(text);
  const step = wav.readUInt32LE(24) / RATE;
  const sample = (index) => wav.readInt16LE(WAV_HEADER_BYTES + 2 * index) / 32_768;
  const length = Math.floor(((wav.length - WAV_HEADER_BYTES) / 2 - 1) / step);
  return Float32Array.from({ length }, (_, i) => {
    const [index, fraction] = [Math.floor(i * step), (i * step) % 1];
    return sample(index) * (1 - fraction) + sample(index + 1) * fraction;
  });
}
