import assert from "node:assert/strict";
import { test } from "node:test";
import { build, initOptions } from "./support/library.mjs";

test("the suite runs on the build that was asked for", () => {
  assert.equal(build.threads, initOptions.threads, build.note);
  if (process.env.TENSORLET_RELAXED) assert.equal(build.relaxedSimd, initOptions.relaxedSimd);
});
