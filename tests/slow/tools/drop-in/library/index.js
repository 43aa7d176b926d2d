// Installed as "a-library". It imports onnxruntime as transformers.js does.
import { Tensor } from "onnxruntime-common";
import * as ort from "onnxruntime-web/webgpu";

export async function double(model, flags) {
  const warnings = [];
  console.warn = (warning) => warnings.push(warning);
  Object.assign(ort.env.wasm, flags);
  const session = await ort.InferenceSession.create(model);
  const { y } = await session.run({ x: new Tensor("float32", [1, 2, 3], [1, 3]) });
  return { doubled: [...y.data], isTensor: y instanceof Tensor, warnings };
}
