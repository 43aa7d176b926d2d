// Usage: node run.js INPUTS ANSWERS. Runs every task, from one file of V8's serialization to another.
import { readFileSync, writeFileSync } from "node:fs";
import { deserialize, serialize } from "node:v8";
import { TASKS as AUDIO_TASKS } from "./audio-tasks.js";
import { TASKS } from "./tasks.js";

const [inputs, answers] = [deserialize(readFileSync(process.argv[2])), {}];
for (const [name, task] of Object.entries({ ...TASKS, ...AUDIO_TASKS })) answers[name] = await task(inputs);
writeFileSync(process.argv[3], serialize(answers));
