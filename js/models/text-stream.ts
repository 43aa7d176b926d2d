// Turns generated tokens into text piece by piece, holding back incomplete characters and possible stop strings.

import type { Tokenizer } from "./tokenizer.js";

/** What a decoder writes for the bytes of an unfinished character. */
const UNFINISHED = "\ufffd";

/** Turns a reply's tokens into whole characters, without the special tokens. @internal */
export interface Detokenizer {
  /** The text that is now certain, often one token's and sometimes none. */
  push(id: number): string;
  /** The rest, but for a last character that was cut short. */
  finish(): string;
}

/** @internal */
export class PlainText implements Detokenizer {
  readonly #tokenizer: Tokenizer;
  /** Tokens that were decoded already. They go before the next ones, since a text's first space may be dropped. */
  #before: number[] = [];
  #waiting: number[] = [];

  constructor(tokenizer: Tokenizer, prompt: number[]) {
    this.#tokenizer = tokenizer;
    // A character has at most four bytes.
    for (let count = 1; count <= 4; count++) {
      this.#before = prompt.slice(-count);
      if (!tokenizer.decode("generate", this.#before).includes(UNFINISHED)) break;
    }
  }

  push(id: number): string {
    if (this.#tokenizer.isSpecial(id)) return "";
    this.#waiting.push(id);
    const text = this.#decodeWaiting();
    if (text === "" || text.endsWith(UNFINISHED)) return "";
    [this.#before, this.#waiting] = [this.#waiting, []];
    return text;
  }

  finish(): string {
    return this.#decodeWaiting().replace(/\ufffd$/, "");
  }

  #decodeWaiting(): string {
    const known = this.#tokenizer.decode("generate", this.#before).length;
    return this.#tokenizer.decode("generate", [...this.#before, ...this.#waiting]).slice(known);
  }
}

/** Ends a text before its first stop string. It holds back what may become one. @internal */
export class StopFilter {
  /** Whether a stop string has appeared. */
  stopped = false;
  readonly #stops: readonly string[];
  /** Hidden parts are special tokens, which count for a match but are never given out. */
  #held: { text: string; hidden: boolean }[] = [];

  constructor(stops: readonly string[]) {
    this.#stops = stops;
  }

  /** Gives the text that is now certain. */
  push(text: string): string {
    this.#held.push({ text, hidden: false });
    return this.#release(false);
  }

  pushSpecial(spelling: string): string {
    this.#holdSpecial(spelling);
    return this.#release(false);
  }

  /** A special token that no stop string spells is passed over, so that "end" does not match `<|endoftext|>`. */
  #holdSpecial(spelling: string): void {
    if (this.#stops.some((stop) => stop.includes(spelling))) this.#held.push({ text: spelling, hidden: true });
  }

  /** Takes the last text and the spelling of the token that ended it, if any. Gives all that is left. */
  finish(text: string, ending = ""): string {
    if (this.stopped) return "";
    this.#held.push({ text, hidden: false });
    this.#holdSpecial(ending);
    return this.#release(true);
  }

  #release(isLast: boolean): string {
    const text = this.#held.map((part) => part.text).join("");
    let end = text.length;
    for (const stop of this.#stops) {
      const found = text.indexOf(stop);
      if (found >= 0) [end, this.stopped] = [Math.min(end, found), true];
    }
    if (!this.stopped && !isLast) {
      end = 0;
      while (end < text.length && !this.#stops.some((stop) => stop.startsWith(text.slice(end)))) end++;
    }
    let released = "";
    for (const part of this.#held) {
      const taken = part.text.slice(0, end);
      if (!part.hidden) released += taken;
      part.text = part.text.slice(taken.length);
      end -= taken.length;
    }
    this.#held = this.#held.filter((part) => part.text !== "");
    return released;
  }
}
