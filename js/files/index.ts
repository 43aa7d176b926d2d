// The public functions and types for weight files.

export { type LoadOptions, loadWeights } from "./load.js";
export { saveNpy, saveSafetensors } from "./save.js";
export type { Source } from "./source.js";
export type { Progress, TransferOptions } from "./transfer.js";
export type { Conversion, Convert, Metadata, MetadataValue, StoredTensor, Weights } from "./weights.js";
