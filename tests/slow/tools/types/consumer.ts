// Only type-checked.
import { init, keep, loadWeights, scope, type Tensor, TensorError, tensor } from "tensorlet";
import { init as initInline } from "tensorlet/inline";
import {
  type Embedder,
  type InWorker,
  loadClassifier,
  loadEmbedder,
  loadLanguageModel,
  loadReranker,
} from "tensorlet/models";
import ort, { InferenceSession, Tensor as OnnxTensor, type ProfiledStep } from "tensorlet/onnx";

const build: { relaxedSimd: boolean; threads: number; note?: string } = await init({ threads: "auto" });
await initInline({ threads: build.threads });

const x: Tensor = tensor(new Uint8Array([200, 100, 7, 1, 2, 3]), { shape: [2, 3], dtype: "uint8" });
export const sums: Tensor = scope(() => keep(x.maskedFill(x.gt(150), 0).sum(1, { keepdim: true })));
export const indices: Tensor = x.topk(2).indices;
export const packed: Tensor = x.to("float32").quantize("q4s", { block: 32 });
export const table: Tensor | undefined = (await loadWeights("model.safetensors")).tensors.get("table");
export const like: Tensor = tensor([1], { dtype: x.dtype }).quantize(packed.dtype, packed.scheme);
export const floats: Float32Array = packed.data();
export const first: number | undefined = packed.data<Float32Array>()[0];
export const stored = new Blob([x.bytes(), packed.toPacked().bytes]);
export const normalized: Tensor = x.layerNorm([3], { weight: table, bias: null });
export const codeOf = (error: unknown): string | undefined => (error instanceof TensorError ? error.code : undefined);

export const vectors: Tensor = await (await loadEmbedder("owner/name")).embed(["a", "b"]);
export const best: number | undefined = (await (await loadReranker("owner/name")).rank("a", ["b"]))[0]?.index;
const classifier = await loadClassifier("owner/name", { long: "average" });
export const label: string | undefined = (await classifier.classify("a"))[0]?.[0]?.label;
const model = await loadLanguageModel("owner/name", { quantize: "q4s" });
for await (const piece of model.generate([{ role: "user", content: "Hello" }], { maxTokens: 8 })) piece.toUpperCase();

export const ids: number[] = model.encode("a");
const remote = await loadLanguageModel([new File([], "a.gguf")], { worker: { threads: "auto" }, context: 9 });
export const promised: Promise<number[]> = remote.encode("a");
export const context: number = remote.context + remote.worker.threads;
for await (const piece of remote.generate("Hello", { maxTokens: 8 })) piece.toUpperCase();
await using embedder: InWorker<Embedder> = await loadEmbedder("owner/name", { worker: true });
export const copied: Tensor = await embedder.embed("a");
// @ts-expect-error: in a worker it is a promise
embedder.encode("a").length;
// @ts-expect-error: it may be a promise
(await loadEmbedder("owner/name", { worker: context > 9 })).encode("a").length;
// @ts-expect-error: not an option
await loadEmbedder("owner/name", { worker: { thread: 2 } });

ort.env.wasm.numThreads = 2;
const options: InferenceSession.SessionOptions = { executionProviders: ["wasm"], quantize: "q8s", cache: true };
const session: InferenceSession = await InferenceSession.create(new URL("model.onnx", import.meta.url), options);
const bits: OnnxTensor = new OnnxTensor("bfloat16", new Uint16Array(2), [2]);
const { y } = await session.run({ x, bits, list: [bits] }, ["y"], { signal: AbortSignal.timeout(9) });
export const output: Tensor | undefined = y && tensor(y);
export const steps: ProfiledStep[] = await session.profile({ ids: new ort.Tensor("int64", [1n]) });

// @ts-expect-error: not an element type
new OnnxTensor("float128", [1]);
// @ts-expect-error: not a dtype
x.to("float128");
// @ts-expect-error: not an option
x.sum(0, { keepDims: true });
// @ts-expect-error: not a thread count
await init({ threads: "many" });
