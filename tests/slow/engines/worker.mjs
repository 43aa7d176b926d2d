// Both a module worker and a service worker.
import { exercise } from "./exercise.mjs";

self.addEventListener("message", (event) => {
  const answered = exercise(event.data).then((result) => event.ports[0].postMessage(result));
  event.waitUntil?.(answered);
});
