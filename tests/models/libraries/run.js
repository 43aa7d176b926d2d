// Usage: node run.js TASKS INPUTS ANSWERS. Runs a module's tasks, from one file of V8's serialization to another.
import { readFileSync, writeFileSync } from "node:fs";
import { deserialize, serialize } from "node:v8";

const [script, inputsFile, answersFile] = process.argv.slice(2);
const { TASKS } = await import(`./${script}`);
const [inputs, answers] = [deserialize(readFileSync(inputsFile)), {}];
for (const [name, task] of Object.entries(TASKS)) answers[name] = await task(inputs);
writeFileSync(answersFile, serialize(answers));
