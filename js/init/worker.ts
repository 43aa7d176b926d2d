// A thread of the pool: it joins the memory it is sent and takes tasks for good.
import { abandon, initSync, takeTasks } from "../generated/glue-shared.js";
import { builtin } from "../platform.js";
import type { Invitation } from "./pool.js";

const parent = builtin("node:worker_threads")?.parentPort;

function join({ module, memory }: Invitation): void {
  initSync({ module, memory } as Parameters<typeof initSync>[0]);
  (parent ?? self).postMessage("ready");
  try {
    takeTasks();
  } catch (error) {
    // Only a trap ends takeTasks. The threads that wait for this one must hear of it.
    abandon();
    console.error("tensorlet: a worker thread failed", error);
  }
}

if (parent) parent.once("message", join);
else self.addEventListener("message", (event) => join(event.data), { once: true });
