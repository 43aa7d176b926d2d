// Key/value caches that stay in wasm between runs.
//
// Callers never dispose of these outputs, and finalizers may not run during a loop of promises. So an output holds
// nothing in wasm: it is the first rows of a `Cache`, which the session owns, and which it moves out to JavaScript once
// it has gone unused for a while.
import type { Tensor as WasmTensor } from "../tensor.js";

/** How many runs' caches a session keeps in wasm. A run that only extends them counts as the same. */
const KEPT_RUNS = 3;

type Dims = readonly number[];

const product = (dims: Dims) => dims.reduce((size, dim) => size * dim, 1);

const areEqual = (a: Dims, b: Dims) => a.length === b.length && a.every((size, i) => size === b[i]);

/** Whether the two have the same sizes in all dims but at most one. */
const differInOneDim = (a: Dims, b: Dims) => a.length === b.length && a.filter((size, i) => size !== b[i]).length <= 1;

/** The longest view so far of one append-only buffer. */
class Cache {
  #contents: WasmTensor | Uint8Array | undefined;
  #dims: Dims;
  /** How many outputs are views of this. */
  views = 0;

  constructor(
    tensor: WasmTensor,
    dims: Dims,
    /** Equal for views of one buffer. */
    readonly identity: number | undefined,
  ) {
    this.#contents = tensor;
    this.#dims = dims;
  }

  get tensor(): WasmTensor | undefined {
    return this.#contents instanceof Uint8Array ? undefined : this.#contents;
  }

  /** The tensor in wasm, if the view with these dims is all of it. */
  whole(dims: Dims): WasmTensor | undefined {
    return areEqual(dims, this.#dims) ? this.tensor : undefined;
  }

  /** Takes over another view of the buffer, if that is possible, and keeps the longer. */
  merge(tensor: WasmTensor, dims: Dims): boolean {
    const own = this.tensor;
    if (!own || !differInOneDim(dims, this.#dims)) return false;
    const isLonger = product(dims) > product(this.#dims);
    (isLonger ? own : tensor).dispose();
    if (isLonger) [this.#contents, this.#dims] = [tensor, dims];
    return true;
  }

  /** A copy of the view with these dims. */
  read(dims: Dims): Uint8Array {
    const tensor = this.whole(dims);
    if (tensor) return tensor.bytes();
    const all = this.tensor?.bytes() ?? (this.#contents as Uint8Array);
    const dim = dims.findIndex((size, i) => size !== this.#dims[i]);
    if (dim < 0) return all.slice();
    const planes = product(dims.slice(0, dim));
    const pitch = all.length / planes;
    const kept = (pitch / this.#dims[dim]) * dims[dim];
    const bytes = new Uint8Array(planes * kept);
    for (let plane = 0; plane < planes; plane++)
      bytes.set(all.subarray(plane * pitch, plane * pitch + kept), plane * kept);
    return bytes;
  }

  /** Frees the wasm memory. The views that are left read a copy from now on. */
  moveOut(): void {
    const { tensor } = this;
    this.#contents = this.views > 0 ? (tensor?.bytes() ?? this.#contents) : undefined;
    tensor?.dispose();
  }
}

/** What one output has of a cache. @internal */
export class CacheView {
  constructor(
    readonly cache: Cache,
    readonly dims: Dims,
  ) {
    cache.views++;
  }

  /** What to feed for this view, if it need not be copied. Callers assign to `dims`, so they pass what it is now. */
  inWasm(dims: Dims): WasmTensor | undefined {
    return Array.isArray(dims) && areEqual(dims, this.dims) ? this.cache.whole(dims) : undefined;
  }

  read(): Uint8Array {
    return this.cache.read(this.dims);
  }

  leave(): void {
    if (--this.cache.views === 0) this.cache.moveOut();
  }
}

/** The caches that one session has in wasm. @internal */
export class Caches {
  /** For each, the number of the last run that read or extended it. */
  readonly #lastUse = new Map<Cache, number>();
  readonly #byIdentity = new Map<number | undefined, Cache>();
  /** The earlier runs whose caches the current one has used. */
  readonly #continued = new Set<number>();
  #run = 0;

  /** Takes over an output of the current run. */
  add(tensor: WasmTensor, dims: Dims, identity: number | undefined): CacheView {
    let cache = this.#byIdentity.get(identity);
    if (!cache?.merge(tensor, dims)) {
      cache = new Cache(tensor, dims, identity);
      if (identity !== undefined) this.#byIdentity.set(identity, cache);
    }
    this.#use(cache);
    return new CacheView(cache, dims);
  }

  /** Ends a run that was fed these views, and makes room for the next. */
  endRun(fed: readonly CacheView[]): void {
    for (const { cache } of fed) if (this.#lastUse.has(cache)) this.#use(cache);
    this.#continued.delete(this.#run++);
    // A cache from a run that this one continues, but that it did not use, is obsolete.
    this.#moveOut((lastUse) => this.#continued.has(lastUse));
    this.#continued.clear();
    const runs = [...new Set(this.#lastUse.values())].sort((a, b) => b - a);
    if (runs.length > KEPT_RUNS) this.#moveOut((lastUse) => lastUse <= runs[KEPT_RUNS]);
  }

  release(): void {
    this.#moveOut(() => true);
  }

  #use(cache: Cache): void {
    this.#continued.add(this.#lastUse.get(cache) ?? this.#run);
    this.#lastUse.set(cache, this.#run);
  }

  #moveOut(isStale: (lastUse: number) => boolean): void {
    for (const [cache, lastUse] of this.#lastUse) {
      if (cache.tensor && !isStale(lastUse)) continue;
      cache.moveOut();
      this.#lastUse.delete(cache);
      if (this.#byIdentity.get(cache.identity) === cache) this.#byIdentity.delete(cache.identity);
    }
  }
}
