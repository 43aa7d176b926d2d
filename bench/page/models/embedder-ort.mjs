import { ort } from "../libraries/ort.mjs";
import { bertIds } from "./inputs.mjs";

export { load } from "../libraries/ort.mjs";

export async function prepare({ params: { tokens, quantize } }) {
  const session = await ort.InferenceSession.create(`/minilm-onnx/onnx/model${quantize ? "_quantized" : ""}.onnx`);
  const input = (values) => new ort.Tensor("int64", BigInt64Array.from(values, BigInt), [1, tokens]);
  const feeds = {
    input_ids: input(bertIds(tokens)),
    attention_mask: input(Array(tokens).fill(1)),
    token_type_ids: input(Array(tokens).fill(0)),
  };
  const call = async () => (await session.run(feeds)).last_hidden_state.data;
  return { isAsync: true, call, answer: call, release: () => session.release() };
}
