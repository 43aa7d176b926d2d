// Encodes a long text a slice at a time, with the very tokens that the whole gives. That bounds the memory, leaves
// room for the event loop's turns, and lets a caller stop early.
//
// A slice is encoded with some context on both sides, whose tokens are then dropped. A place counts as a cut only if
// the text before it keeps its tokens when the context after it is added, and that context has the same tokens whether
// it is reached from nearby or from the start of the slice.

/** @internal */
export interface Slicing {
  /** Finds the places that are worth trying. It has the flag `g`. */
  cuts: RegExp;
  /** In UTF-16 units: more than any token or word limit spans. */
  context: number;
  /** The least length of a slice. */
  length: number;
  encode(start: number, end: number): Uint32Array;
}

/** After a word: before a space, a tab, a line break or punctuation. @internal */
export const ANY_CUT = /(?<=\S)[ \t\r\n]|(?<=[\p{L}\p{N}])[\p{P}\p{S}]/gu;
/** For models that choose a word's tokens as a whole. @internal */
export const SPACE_CUT = /(?<=\S)[ \t\r\n]/g;

const holdsAt = (tokens: Uint32Array, offset: number, part: Uint32Array): boolean =>
  offset >= 0 && part.every((id, index) => tokens[offset + index] === id);

/** The tokens of `text`, in runs. A run is empty where a place turned out to be no cut. @internal */
export function* slices(text: string, { cuts, context, length, encode }: Slicing): Generator<Uint32Array> {
  const nothing = new Uint32Array();
  /** Where the context of the next slice starts, and how many tokens that has. */
  let [start, known] = [0, 0];
  for (let from = length; ; ) {
    cuts.lastIndex = from;
    const cut = cuts.exec(text)?.index;
    if (cut === undefined || cut + context >= text.length) break;
    const near = Math.max(0, cut - context);
    const [before, around] = [encode(near, cut), encode(near, cut + context)];
    const after = around.subarray(before.length);
    if (after.length === 0 || !holdsAt(around, 0, before)) {
      // Going a little further each time keeps the cost of the tries below that of the text.
      from = cut + 1 + ((cut - start) >> 4);
      yield nothing;
      continue;
    }
    const tokens = encode(start, cut + context);
    const end = tokens.length - after.length;
    if (end < known || !holdsAt(tokens, end, after)) {
      from = cut + (cut - start) + 1;
      yield nothing;
      continue;
    }
    yield tokens.subarray(known, end);
    [start, known, from] = [near, before.length, cut + length];
  }
  yield encode(start, text.length).subarray(known);
}
