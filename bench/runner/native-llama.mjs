// llama.cpp, built for this CPU by pip and kept running in a Python process.
import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { cache, output, run } from "../../scripts/lib/run.mjs";
import { chatGguf } from "../../tests/models/real-models.mjs";
import { BENCH } from "./set-up.mjs";

const VERSION = "0.3.38";
let started;

/** A Python that has llama-cpp-python: the one that LLAMA_CPP_PYTHON names, or one that is set up here, in some minutes. */
async function python() {
  if (process.env.LLAMA_CPP_PYTHON) return process.env.LLAMA_CPP_PYTHON;
  const folder = join(cache, `llama-cpp-python-${VERSION}`);
  const path = join(folder, "bin/python");
  if (output(path, ["-c", "import llama_cpp"]) === undefined) {
    // Standard output is kept for the report.
    const options = { stdio: ["ignore", 2, 2], env: { CMAKE_ARGS: "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" } };
    await run("python3", ["-m", "venv", folder], options);
    await run(path, ["-m", "pip", "install", `llama-cpp-python==${VERSION}`], options);
  }
  return path;
}

async function start() {
  const child = spawn(await python(), [join(BENCH, "runner/native_llama.py")], { stdio: ["pipe", "pipe", "inherit"] });
  // A failure shows as the end of the answers. The process ends with this one, when its input closes.
  for (const part of [child, child.stdin, child.stdout]) part.on("error", () => {}).unref();
  return { input: child.stdin, answers: createInterface(child.stdout)[Symbol.asyncIterator]() };
}

/** Microseconds for the work of a row of rows/models.mjs. */
export async function timeNative({ params: { type, task, tokens }, threads }) {
  started ??= start();
  const { input, answers } = await started;
  input.write(`${JSON.stringify({ path: await chatGguf(type), task, tokens, threads })}\n`);
  const { value, done } = await answers.next();
  if (done) throw new Error("llama.cpp stopped");
  return Number(value);
}
