// A node:test reporter for a suite that runs on five builds: failures and skips in full, passes only as a count.
import { relative } from "node:path";
import { inspect } from "node:util";

export default async function* report(events) {
  for await (const { type, data } of events) {
    if (type === "test:fail" && data.details.error.failureType !== "subtestsFailed") {
      const { error } = data.details;
      yield `\nFAILED ${data.name} (${relative(".", data.file ?? "")}:${data.line})\n${inspect(error.cause ?? error)}\n`;
    } else if (type === "test:pass" && data.skip) {
      yield `skipped: ${data.name}${data.skip === true ? "" : ` (${data.skip})`}\n`;
    } else if (type === "test:stdout" || type === "test:stderr") {
      yield data.message;
    } else if (type === "test:diagnostic" && !/^(suites|todo|duration_ms) |^(cancelled|skipped) 0/.test(data.message)) {
      yield `# ${data.message}\n`;
    }
  }
}
