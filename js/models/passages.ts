// Cuts a text into passages that fit a model.
//
// The tokenizer gives no offsets, and a piece of a text may have other tokens than it has within the whole. So each
// passage is measured as it will be read, in a binary search over the places where the text can be cut.

/** @internal */
export interface Measures {
  /** The most tokens of a passage. */
  room: number;
  /** The tokens of a passage, with its prompt. */
  count(passage: string): number;
  /** Whether this end of one passage is short enough to begin the next one too. Without it, nothing is repeated. */
  mayRepeat?: ((end: string) => boolean) | undefined;
  takeTurn(): Promise<void>;
  /** The error for a character that does not fit alone. */
  refuse(character: string): Error;
}

/** Places in a text, in order. Some may be the same. */
interface Cuts {
  length: number;
  at(index: number): number | undefined;
}

/** Bounds the search for one passage. Only blanks and endless words have so many characters a token. */
const MOST_CHARACTERS_A_TOKEN = 64;

const TITLES = "Prof|Gen|Rev|Hon|Gov|Sen|Rep|Capt|Col|Maj|Messrs|Mme|Mlle|Sra|Srta|Dra|Dott|Sig|Ing|[Пп]роф|ул|им";
const SHORT_FORMS = "[Ff]igs?|Eq|No|[Vv]ol|Art|Sec|Inc|Co|Corp|Ave|al|approx|ca|Jan|Feb|Apr|Aug|Sept?|Oct|Nov|Dec";
/** Listed words, initials, and words with no vowel, such as "Dr", "Mrs" and "vs". */
const ABBREVIATION = `(?<![\\p{L}\\p{N}'’])(?:${TITLES}|${SHORT_FORMS}|\\p{LC}|[B-DF-HJ-NP-TV-Zb-df-hj-np-tv-z][b-df-hj-np-tv-xz]{1,3})`;
const LIST_NUMBER = "(?:^|\\n)[ \\t]{0,8}\\d{1,3}";
/** Right after a period that belongs to what follows it. */
const NOT_ABBREVIATED = `(?<!(?:${ABBREVIATION}|${LIST_NUMBER})\\.)`;
const CLOSERS = `[\\p{Pe}\\p{Pf}"'“*_]{0,4}`;
const STOP = `[\\p{Sentence_Terminal}…]${NOT_ABBREVIATED}${CLOSERS}`;
/** Chinese and Japanese put no space after these. */
const WIDE_STOP = `[。！？｡][\\p{Pe}\\p{Pf}]{0,4}(?![。！？｡\\p{Pe}\\p{Pf}])`;
const PARAGRAPH = "\\n[^\\S\\n]*\\n|[\\f\\u2029]";

function after(pattern: string): (text: string) => Cuts {
  const expression = new RegExp(pattern, "gu");
  return (text) => Array.from(text.matchAll(expression), (match) => match.index + match[0].length);
}

/** Only the segments that the search asks for are found. */
function between(granularity: "word" | "grapheme"): (text: string) => Cuts {
  let segmenter: Intl.Segmenter | undefined;
  return (text) => {
    segmenter ??= new Intl.Segmenter("en", { granularity });
    const segments = segmenter.segment(text);
    return { length: text.length, at: (index) => segments.containing(index)?.index };
  };
}

const paragraphs = after(PARAGRAPH);
const sentencesThatEndLines = after(`(?:${STOP}|${WIDE_STOP})(?=[^\\S\\n]*\\n)`);
// Intl.Segmenter would end a sentence at "Dr." and at every line break.
const sentences = after(`${STOP}(?=\\s+[^\\s\\p{Ll}])|${WIDE_STOP}|${PARAGRAPH}`);
const lines = after("[\\n\\r\\u2028]");
const sentencesBeforeSmallLetters = after(`${STOP}(?=\\s)`);
const clauses = after("[,;:،؛](?=\\s)|[，、；：]");
const words = after(`\\S(?=[^\\S\\u00a0\\u202f])${NOT_ABBREVIATED}`);
/** The last three serve scripts without spaces, and words that are too long. */
const LEVELS = [
  paragraphs,
  sentencesThatEndLines,
  sentences,
  lines,
  sentencesBeforeSmallLetters,
  clauses,
  words,
  between("word"),
  between("grapheme"),
  after("[^]"),
];
/** A passage that is less than half full is filled with the start of a piece of these levels that cannot stay whole. */
const FILLED_LEVELS = LEVELS.indexOf(sentences);
/** Where the part that is repeated may begin. */
const OVERLAP_LEVELS = LEVELS.slice(FILLED_LEVELS, -1);

/** How many of the first `length` indices pass `test`, which those after them fail. */
function countPassing(length: number, test: (index: number) => boolean): number {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

function skipBlanks(text: string, position: number): number {
  const blanks = /\s*/y;
  blanks.lastIndex = position;
  blanks.test(text);
  return blanks.lastIndex;
}

/** The text from `start` on: all of it if it is the last passage, and else more than a passage can be. */
function lookAhead(text: string, start: number, { room, count }: Measures): { view: string; isLast: boolean } {
  for (let length = 6 * room; ; length *= 2) {
    const view = text.slice(start, start + length);
    const fits = count(view) <= room;
    const isLast = fits && start + length >= text.length;
    // A view that ends within a surrogate pair would offer a cut there.
    if (isLast || !fits || length >= MOST_CHARACTERS_A_TOKEN * room)
      return { view: isLast ? view : view.replace(/\p{Surrogate}$/u, ""), isLast };
  }
}

/** The last of the `cuts` in `view` that is past `least` and ends a passage that fits. */
function lastCut(view: string, cuts: Cuts, least: number, { room, count }: Measures): number | undefined {
  const fitting = countPassing(cuts.length, (index) => {
    const cut = cuts.at(index) as number;
    return cut <= least || count(view.slice(0, cut).trimEnd()) <= room;
  });
  const cut = fitting > 0 ? (cuts.at(fitting - 1) as number) : 0;
  return cut > least ? cut : undefined;
}

/** Where the passage from `start` ends, if it can take in anything past `fresh`. */
function passageEnd(text: string, start: number, fresh: number, measures: Measures): number | undefined {
  const { view, isLast } = lookAhead(text, start, measures);
  if (isLast) return text.length;
  let end: number | undefined;
  for (const [level, cutsIn] of LEVELS.entries()) {
    end = lastCut(view, cutsIn(view), end ?? fresh - start, measures) ?? end;
    if (end === undefined) continue;
    if (level >= FILLED_LEVELS || measures.count(view.slice(0, end)) >= measures.room / 2) break;
    const next = lookAhead(text, skipBlanks(text, start + end), measures);
    if (next.isLast || lastCut(next.view, cutsIn(next.view), 0, measures)) break;
  }
  return end === undefined ? undefined : start + end;
}

/** Where in `passage` the next one begins: at a sentence if it can, and else at a word. */
function overlapStart(passage: string, mayRepeat: (end: string) => boolean): number {
  for (const cutsIn of OVERLAP_LEVELS) {
    const cuts = cutsIn(passage);
    const tooLong = countPassing(cuts.length, (index) => {
      const cut = cuts.at(index) as number;
      // Each passage moves on by a quarter at least, which keeps the work linear.
      return cut < passage.length / 4 || !mayRepeat(passage.slice(cut).trimStart());
    });
    const cut = tooLong < cuts.length ? (cuts.at(tooLong) as number) : passage.length;
    if (cut < passage.length) return cut;
  }
  return passage.length;
}

/** The passages are pieces of `whole`, in order. Only the blanks around them are left out. @internal */
export async function splitIntoPassages(whole: string, measures: Measures): Promise<string[]> {
  const text = whole.trim();
  const passages: string[] = [];
  // What lies between the two is in the passage before as well.
  let [start, fresh] = [0, 0];
  while (fresh < text.length) {
    await measures.takeTurn();
    const end = passageEnd(text, start, fresh, measures);
    if (end === undefined) {
      if (start === fresh) throw measures.refuse(String.fromCodePoint(text.codePointAt(start) as number));
      start = fresh;
      continue;
    }
    const passage = text.slice(start, end).trimEnd();
    passages.push(passage);
    const repeated = measures.mayRepeat ? overlapStart(passage, measures.mayRepeat) : passage.length;
    [start, fresh] = [skipBlanks(text, start + repeated), skipBlanks(text, end)];
  }
  return passages;
}
