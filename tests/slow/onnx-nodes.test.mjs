// ONNX's own tests of its operators, with the passes on and off. They are generated once, into the cache folder.
// ONNX_NODES=resize runs only those whose name matches, and says why any is refused.
import assert from "node:assert/strict";
import { test } from "node:test";
import { LEVELS, readCases } from "../support/onnx-cases.mjs";
import { nodeTestsFolder } from "./onnx/node-tests.mjs";

const FEWEST_PASSES = 1700;

const pattern = process.env.ONNX_NODES;
const cases = readCases(await nodeTestsFolder()).filter(({ name }) => new RegExp(pattern ?? "").test(name));

/** Tests whose expected values are chance, rounding or in dispute. They get this `atol`, and do not count as passes. */
const UNSOUND = [
  // They expect NumPy's random numbers, so only types and shapes are compared. onnx-rules.test.mjs checks the chances.
  [/^test_(bernoulli|training_dropout(_default)?(_mask)?$)/, Infinity],
  // It counts what ceil_mode adds as padding. The same test of onnx 1.22 does not, nor do onnxruntime and PyTorch, and
  // onnx-operators.test.mjs holds us to that.
  [/^test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$/, Infinity],
  // They expect the 1.9e-7 of NumPy's rounding where the exact result is 0.
  [/^test_dft_inverse(_opset19)?$/, 1e-6],
  // Their nodes compute log(1 + tiny) in a type in which that sum is 1. ONNX's reference fails them too.
  [/^test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?$/, 1e-7],
];

/** Each line of a refusal names an operator, an attribute's value or a type. */
const NAMES_THE_CAUSE = /^create: .*this model cannot be run:(\n- .* not supported.*)+$/;

for (const level of LEVELS) {
  test(`each of ONNX's node tests passes or is refused by name, with graphOptimizationLevel "${level}"`, async (t) => {
    const [passed, wrong] = [[], []];
    for (const own of cases) {
      let session;
      try {
        session = await own.create(level);
        const [, atol] = UNSOUND.find(([names]) => names.test(own.name)) ?? [];
        await own.check(session, atol);
        if (atol === undefined) passed.push(own);
      } catch (error) {
        const report = `${own.name}: ${error.message.replaceAll("\n", " ")}`;
        if (session || !NAMES_THE_CAUSE.test(error.message)) wrong.push(report);
        else if (pattern) t.diagnostic(report);
      }
      await session?.release();
    }
    const plain = (list) => list.filter(({ isPlain }) => isPlain).length;
    t.diagnostic(
      `${passed.length} of ${cases.length} pass; of those on plain tensors, ${plain(passed)} of ${plain(cases)}`,
    );
    assert.ok(wrong.length === 0, `${wrong.length} are wrong:\n${wrong.join("\n")}`);
    assert.ok(plain(passed) >= (pattern ? 0 : FEWEST_PASSES));
  });
}
