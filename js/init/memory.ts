/** At least the builds' stack and static data, in pages of 64 KiB. */
const INITIAL_PAGES = 32;
const PAGES_PER_GIB = 2 ** 14;

/** A shared memory reserves the addresses for its maximum at once, and phones may refuse that many. */
const MAXIMUM_GIB = [4, 2, 1, 0.5];

/** The largest shared memory that the engine grants. `note` says if that is less than wasm can address. */
export function createSharedMemory(): { memory: WebAssembly.Memory; maximum: number; note?: string } {
  let refusal: unknown;
  for (const gib of MAXIMUM_GIB) {
    const maximum = gib * PAGES_PER_GIB;
    try {
      const memory = new WebAssembly.Memory({ initial: INITIAL_PAGES, maximum, shared: true });
      return { memory, maximum, note: refusal ? `the engine limits shared memory to ${gib} GiB` : undefined };
    } catch (error) {
      refusal = error;
    }
  }
  throw refusal;
}
