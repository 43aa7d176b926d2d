// What every contender of a model row is given.

/** Each is one token for SmolLM2. */
const WORDS = "the old river runs past a quiet mill and then".split(" ");

export const promptOf = (tokens) => Array.from({ length: tokens }, (_, i) => ` ${WORDS[i % WORDS.length]}`).join("");

/** Ordinary words of BERT's vocabulary, between [CLS] and [SEP]. */
export const bertIds = (tokens) => [101, ...Array.from({ length: tokens - 2 }, (_, i) => 2000 + 37 * i), 102];

export const ggufBlob = async (type) => (await fetch(`/smollm/${type}.gguf`)).blob();
