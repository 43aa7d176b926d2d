// Cuts a text into passages that fit a model.
//
// The tokenizer gives no offsets, and a piece of a text may have other tokens than it has within the whole. So each
// passage is measured as it will be read, in a binary search over the places where the text can be cut.

/** @internal */
export interface Measures {
  /** The most tokens of a passage. */
  capacity: number;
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

const TITLES =
  "DR|MRS?|Prof|Gen|Rev|Hon|Gov|Sen|Rep|Capt|Col|Maj|Messrs|Mme|Mlle|Sra|Srta|Dra|Dott|Sig|Ing|[Пп]роф|ул|им";
const SHORT_FORMS = "[Ff]igs?|Eq|No|[Vv]ol|Art|Sec|Inc|Co|Corp|Ave|al|approx|ca|Jan|Feb|Apr|Aug|Sept?|Oct|Nov|Dec";
/** Listed words, initials, and words with no vowel, such as "Dr", "Mrs" and "vs". */
const ABBREVIATION = `(?<![\\p{L}\\p{N}'’])(?:${TITLES}|${SHORT_FORMS}|\\p{LC}|[B-DF-HJ-NP-TV-Zb-df-hj-np-tv-z][b-df-hj-np-tv-xz]{1,3})`;
const LIST_NUMBER = "(?:^|\\n)[ \\t]{0,8}\\d{1,3}";
/** Right after a period that belongs to what follows it. */
const NOT_ABBREVIATED = `(?<!(?:${ABBREVIATION}|${LIST_NUMBER})\\.)`;
const CLOSERS = `[\\p{Pe}\\p{Pf}"'“*_]{0,4}`;
const STOP = `[\\p{Sentence_Terminal}…]${NOT_ABBREVIATED}${CLOSERS}`;
/** The stops of other scripts need no space after them, and Chinese and Japanese put none after any. */
const UNSPACED = "(?![.!?．﹒․])\\p{Sentence_Terminal}|[!?．](?=[\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}])";
const UNSPACED_STOP = `(?:${UNSPACED})[\\p{Pe}\\p{Pf}]{0,4}(?![\\p{Sentence_Terminal}\\p{Pe}\\p{Pf}])`;
const PARAGRAPH = "(?:\\n|\\r(?!\\n))[^\\S\\r\\n]*[\\r\\n]|[\\f\\u2029]";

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
const sentencesThatEndLines = after(`(?:${STOP}|${UNSPACED_STOP})(?=[^\\S\\n]*\\n)`);
// Intl.Segmenter would end a sentence at "Dr." and at every line break.
const sentences = after(`${STOP}(?=\\s+[^\\s\\p{Ll}])|${UNSPACED_STOP}|${PARAGRAPH}`);
const lines = after("[\\n\\r\\u2028]");
const sentencesBeforeSmallLetters = after(`${STOP}(?=\\s)`);
const clauses = after("[,;:](?=\\s)|(?![!-~．])\\p{Terminal_Punctuation}");
const words = after(`\\S(?=[^\\S\\u00a0\\u202f])${NOT_ABBREVIATED}`);
/** These serve scripts without spaces, and words that are too long. */
const segments = [between("word"), between("grapheme")];
const codePoints = after("[^]");

/** The kinds of cuts, best first. */
const LEVELS = [
  paragraphs,
  sentencesThatEndLines,
  sentences,
  lines,
  sentencesBeforeSmallLetters,
  clauses,
  words,
  ...segments,
  codePoints,
];
/** Where the part that is repeated may begin. */
const OVERLAP_LEVELS = [sentences, sentencesBeforeSmallLetters, words, ...segments];

/** How many of the first `length` indices pass `test`, which those after them fail. Near `guess`, it takes few tests. */
function countPassing(length: number, test: (index: number) => boolean, guess = -1): number {
  let [low, high, index] = [0, length, guess];
  for (let step = 1; low < high; step *= 2) {
    if (index < low || index >= high) index = (low + high) >>> 1;
    if (test(index)) [low, index] = [index + 1, index + step];
    else [high, index] = [index, index - step];
  }
  return low;
}

function skipBlanks(text: string, position: number): number {
  const blanks = /\s*/y;
  blanks.lastIndex = position;
  blanks.test(text);
  return blanks.lastIndex;
}

/** A text from some place on: all of it if that is the last passage, and else more than a passage can be. */
interface View {
  text: string;
  isLast: boolean;
  /** About how much of it fits. */
  reach: number;
}

function lookAhead(whole: string, start: number, { capacity, count }: Measures): View {
  for (let length = 6 * capacity; ; length *= 2) {
    const text = whole.slice(start, start + length);
    const tokens = count(text);
    const reach = (text.length * capacity) / tokens;
    if (tokens <= capacity && start + length >= whole.length) return { text, isLast: true, reach };
    if (tokens > capacity || length >= MOST_CHARACTERS_A_TOKEN * capacity) {
      // Half a surrogate pair at its end would offer a cut there.
      return { text: start + length < whole.length ? text.replace(/\p{Surrogate}$/u, "") : text, isLast: false, reach };
    }
  }
}

/** The last cut of one level that is past `least` and ends a passage that fits. */
function lastCut(view: View, cutsIn: (text: string) => Cuts, least: number, measures: Measures): number | undefined {
  const cuts = cutsIn(view.text);
  const at = (index: number) => cuts.at(index) as number;
  const fits = (cut: number) => cut <= least || measures.count(view.text.slice(0, cut).trimEnd()) <= measures.capacity;
  const inReach = countPassing(cuts.length, (index) => at(index) <= view.reach);
  const fitting = countPassing(cuts.length, (index) => fits(at(index)), Math.max(inReach - 1, 0));
  return fitting > 0 && at(fitting - 1) > least ? at(fitting - 1) : undefined;
}

/** Where the passage from `start` ends, if it can take in anything past `fresh`. */
function passageEnd(text: string, start: number, fresh: number, measures: Measures): number | undefined {
  const view = lookAhead(text, start, measures);
  if (view.isLast) return text.length;
  let end: number | undefined;
  for (const cutsIn of LEVELS) {
    end = lastCut(view, cutsIn, end ?? fresh - start, measures) ?? end;
    if (end === undefined) continue;
    const endsParagraph = cutsIn === paragraphs || cutsIn === sentencesThatEndLines;
    if (!endsParagraph || end >= view.reach / 2) break;
    // A short passage, such as a heading, takes in the start of the next paragraph if that must be cut anyway.
    const next = lookAhead(text, skipBlanks(text, start + end), measures);
    if (next.isLast || lastCut(next, cutsIn, 0, measures)) break;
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
  // The passage begins at `start`. The text from there to `fresh` repeats the end of the passage before.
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
