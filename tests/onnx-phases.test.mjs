import assert from "node:assert/strict";
import { test } from "node:test";
import { constant, model, node, scalar } from "./support/onnx.mjs";
import { float32, runOnce } from "./support/onnx-session.mjs";

/** The phases of one frame of four samples, as PyTorch exports `torch.angle(torch.stft(x))`. */
const PHASES = model({
  nodes: [
    node("STFT", ["x", "four", "", "four"], ["spectra"]),
    node("Gather", ["spectra", "first"], ["real"], { axis: 3 }),
    node("Gather", ["spectra", "second"], ["imag"], { axis: 3 }),
    node("Div", ["imag", "real"], ["slope"]),
    node("Atan", ["slope"], ["angle"]),
    node("Greater", ["imag", "zero"], ["isAbove"]),
    node("Where", ["isAbove", "pi", "minusPi"], ["turn"]),
    node("Add", ["angle", "turn"], ["turned"]),
    node("Less", ["real", "zero"], ["isLeft"]),
    node("Where", ["isLeft", "turned", "angle"], ["phases"]),
  ],
  inputs: { x: ["float32", [1, 4, 1]] },
  outputs: ["phases"],
  initializers: {
    ...{ four: scalar("int64", 4), first: scalar("int64", 0), second: scalar("int64", 1) },
    ...{ zero: scalar("float32", 0), pi: scalar("float32", Math.PI), minusPi: constant("float32", [-Math.PI]) },
  },
});

test("an exported phase is π for a negative real bin, and a number for one that cancels out", async () => {
  for (const graphOptimizationLevel of ["all", "disabled"]) {
    const { phases } = await runOnce(PHASES, { x: float32([-1, -1, -1, -1], [1, 4, 1]) }, { graphOptimizationLevel });
    assert.equal(phases.data[0], Math.fround(Math.PI));
    assert.ok(phases.data.every(Number.isFinite));
  }
});
