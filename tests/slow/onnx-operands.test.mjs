import { test } from "node:test";
import { sweepConstants } from "../support/onnx-sweep.mjs";

test("every ONNX operator answers a wrong constant or attribute with a result or a clear error", sweepConstants);
