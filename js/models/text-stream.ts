import type { Tokenizer } from "./tokenizer.js";

/** What a decoder writes for the bytes of an unfinished character. */
const UNFINISHED = "\ufffd";

/** Turns tokens into text as they come. It holds back a part of a character, and what may become a stop string. @internal */
export class TextStream {
  /** Whether a stop string has appeared. The text ends before it. */
  stopped = false;
  readonly #tokenizer: Tokenizer;
  readonly #stops: readonly string[];
  /** Tokens that were decoded already. They go before the next ones, since a text's first space may be dropped. */
  #before: number[] = [];
  #waiting: number[] = [];
  #held = "";

  constructor(tokenizer: Tokenizer, prompt: number[], stops: readonly string[]) {
    this.#tokenizer = tokenizer;
    this.#stops = stops;
    // A character has at most four bytes.
    for (let count = 1; count <= 4; count++) {
      this.#before = prompt.slice(-count);
      if (!tokenizer.decode("generate", this.#before).includes(UNFINISHED)) break;
    }
  }

  /** The text that is now certain, often one token's and sometimes none. */
  push(id: number): string {
    if (this.#tokenizer.isSpecial(id)) return "";
    this.#waiting.push(id);
    const text = this.#decodeWaiting();
    if (text === "" || text.endsWith(UNFINISHED)) return "";
    [this.#before, this.#waiting] = [this.#waiting, []];
    return this.#release(text, false);
  }

  /** The rest, but for a last character that was cut short. */
  finish(): string {
    return this.stopped ? "" : this.#release(this.#decodeWaiting().replace(/\ufffd$/, ""), true);
  }

  #decodeWaiting(): string {
    const known = this.#tokenizer.decode("generate", this.#before).length;
    return this.#tokenizer.decode("generate", [...this.#before, ...this.#waiting]).slice(known);
  }

  #release(fresh: string, isLast: boolean): string {
    const text = this.#held + fresh;
    let end = text.length;
    for (const stop of this.#stops) {
      const found = text.indexOf(stop);
      if (found >= 0) [end, this.stopped] = [Math.min(end, found), true];
    }
    if (!this.stopped && !isLast) {
      end = 0;
      while (end < text.length && !this.#stops.some((stop) => stop.startsWith(text.slice(end)))) end++;
    }
    this.#held = text.slice(end);
    return text.slice(0, end);
  }
}
