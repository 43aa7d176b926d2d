// Streams a model's files into wasm, and prepares its graph.
import { engine } from "../engine.js";
import { TensorError } from "../errors.js";
import { chunksOf, type Input } from "../files/source.js";
import type { Store } from "../files/store.js";
import type { Transfer } from "../files/transfer.js";
import { withFiles } from "../files/with-files.js";
import type { OnnxLoader, OnnxSession } from "../generated/glue.js";
import { zeros } from "../generated/operators.js";
import { cleanUp, guarded } from "../guard.js";
import { scope } from "../scope.js";
import { externalSources } from "./external.js";
import type { LoadSettings } from "./options.js";
import { SLICE_MILLISECONDS } from "./runner.js";

const free = (loader: OnnxLoader) => cleanUp(() => loader.free());

/** Calls into wasm. Its errors start with `subject`, and are the transfer's, so that a damaged cache is replaced. */
function step<T>(transfer: Transfer, subject: string, action: () => T): T {
  try {
    return guarded("", action);
  } catch (error) {
    if (!(error instanceof TensorError)) throw error;
    const reason = error.message.slice(error.op.length + 2);
    throw transfer.error(error.code, subject ? `${subject}: ${reason}` : reason, error.cause);
  }
}

const exactSize = (input: Input) => (input.exact ? input.size : undefined);

/** Progress is counted under `key`. */
async function pour(input: Input, key: number, loader: OnnxLoader, transfer: Transfer): Promise<void> {
  for await (const chunk of chunksOf(input, key, transfer)) step(transfer, input.name, () => loader.write(chunk));
  step(transfer, input.name, () => loader.end());
}

async function readFiles(settings: LoadSettings, store: Store, transfer: Transfer): Promise<OnnxLoader> {
  let loader: OnnxLoader | undefined;
  try {
    const model = await store.read(settings.model, async (input) => {
      if (loader) free(loader);
      loader = undefined;
      loader = step(transfer, "", () => new (engine().OnnxLoader)(exactSize(input), [settings.quantize]));
      transfer.listLast([[-1, input.size]]);
      await pour(input, -1, loader, transfer);
      return loader;
    });
    const files: [location: string, size: number][] = step(transfer, "", () => model.locations());
    const sourceOf = externalSources(settings, transfer);
    const sources: unknown[] = [];
    // A bad path is refused before any weights are downloaded.
    for (const [location] of files) sources.push(await sourceOf(location));
    transfer.listLast(files.map(([, size], index) => [index, size]));
    for (const [index, source] of sources.entries()) {
      await store.read(source, (input) => {
        step(transfer, input.name, () => model.begin(index, exactSize(input)));
        return pour(input, index, model, transfer);
      });
    }
    return model;
  } catch (error) {
    if (loader) free(loader);
    throw error;
  }
}

/** The library must have started. @internal */
export async function loadModel(settings: LoadSettings, transfer: Transfer): Promise<OnnxSession> {
  const { model, cache, quantize, dimensions, optimize } = settings;
  // A dtype that cannot be written is refused before anything is downloaded.
  if (quantize !== undefined) step(transfer, "quantize", () => scope(() => void zeros([1, 32]).quantize(quantize)));
  const loader = await withFiles(model, { cache, dispose: free }, transfer, (store) =>
    readFiles(settings, store, transfer),
  );
  try {
    const [names, sizes] = [dimensions.map(([name]) => name), Uint32Array.from(dimensions, ([, size]) => size)];
    step(transfer, "", () => loader.lower(names, sizes, optimize));
    for (;;) {
      await transfer.takeTurn();
      const session = step(transfer, "", () => loader.advance(SLICE_MILLISECONDS));
      if (session) return session;
    }
  } finally {
    free(loader);
  }
}
