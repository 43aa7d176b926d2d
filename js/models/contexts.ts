// The key/value caches of one model. They only save work: a sequence that has lost its own computes it again. So any
// that is not in use at this moment can be freed, and nothing ever waits for a reader.
import { TensorError } from "../errors.js";
import type { Decoder, DecoderContext } from "../generated/glue.js";
import { cleanUp } from "../guard.js";

/** The contexts that are kept for later: the most valuable one, and others up to these limits. */
const SPARE = { bytes: 256 * 2 ** 20, finished: 8, unfinished: 64 };
/** A reply counts as abandoned once this many others have begun since it was last read. */
const RECENT = 4;
/** Computing this many tokens again costs less than a second context. */
const CHEAP = 16;

/** Tokens that a reply or `forward` goes on from. @internal */
export interface Sequence {
  readonly ids: number[];
  /** Whether its tokens are being computed, so that its context must stay. */
  busy: boolean;
}

interface Slot {
  context: DecoderContext;
  /** `undefined` once the sequence has ended. */
  owner: Sequence | undefined;
  /** The tokens that the last owner began with. */
  promptLength: number;
  /** The clock when it was last used. */
  used: number;
}

/** @internal */
export class Contexts {
  #slots: Slot[] = [];
  /** Counts the times that a sequence was given a context. */
  #clock = 0;

  #slotOf(sequence: Sequence): Slot | undefined {
    return this.#slots.find((slot) => slot.owner === sequence);
  }

  has(sequence: Sequence): boolean {
    return this.#slotOf(sequence) !== undefined;
  }

  /** How many contexts are being computed. */
  get busy(): number {
    return this.#slots.filter((slot) => slot.owner?.busy).length;
  }

  /** Runs `action` on a context with the sequence's tokens. While memory is short, it frees others and tries again. */
  use<T>(decoder: Decoder, sequence: Sequence, action: (context: DecoderContext) => T): T {
    for (;;) {
      try {
        const own = this.#slotOf(sequence);
        const slot = own ?? this.#assign(decoder, sequence);
        slot.used = this.#clock;
        // The lengths differ after a failure, which drops the tokens that were not computed.
        if (sequence.ids.length === 0) slot.context.truncate(0);
        else if (!own || slot.context.length !== sequence.ids.length) slot.context.replace([sequence.ids]);
        return action(slot.context);
      } catch (error) {
        const victim = this.#byWorth().findLast(({ owner }) => owner !== sequence && !owner?.busy);
        if (!(error instanceof TensorError && error.code === "memory" && victim)) throw error;
        this.#free(victim);
      }
    }
  }

  /** Takes over or forks the context that starts most like the sequence. */
  #assign(decoder: Decoder, sequence: Sequence): Slot {
    const ids = Uint32Array.from(sequence.ids);
    const matches = this.#slots.map((slot) => {
      const shared = ids.length > 0 ? slot.context.shared([ids]) : 0;
      // A context can be taken over at the cost of its old reply, but not of a prompt that its chat will come back to.
      const isFree = !slot.owner && (shared >= slot.promptLength || slot.context.length - shared <= CHEAP);
      return { slot, shared, isFree };
    });
    const [best] = matches.sort((a, b) => b.shared - a.shared || Number(b.isFree) - Number(a.isFree));
    const context = best?.isFree
      ? best.slot.context
      : best?.shared
        ? best.slot.context.fork(best.shared)
        : decoder.context();
    const slot = { context, owner: sequence, promptLength: ids.length, used: ++this.#clock };
    this.#slots = [...this.#slots.filter((each) => each.context !== context), slot];
    this.#trim();
    return slot;
  }

  /**
   * The contexts, most valuable first. Length counts for more than age, so that a long chat outlasts many side
   * requests.
   */
  #byWorth(): Slot[] {
    const worth = (slot: Slot) => slot.context.length / Math.sqrt(1 + this.#clock - slot.used);
    return [...this.#slots].sort((a, b) => worth(b) - worth(a));
  }

  #trim(): void {
    const isSpare = ({ owner, used }: Slot) => !owner || (!owner.busy && this.#clock - used >= RECENT);
    const left = { ...SPARE };
    for (const [rank, slot] of this.#byWorth().filter(isSpare).entries()) {
      const [kind, bytes] = [slot.owner ? "unfinished" : "finished", rank > 0 ? slot.context.bytes : 0] as const;
      if (left[kind] === 0 || bytes > left.bytes) {
        this.#free(slot);
      } else {
        left[kind]--;
        left.bytes -= bytes;
      }
    }
  }

  #free(slot: Slot): void {
    this.#slots = this.#slots.filter((each) => each !== slot);
    cleanUp(() => slot.context.free());
  }

  /** Keeps the sequence's context for others that start alike. */
  release(sequence: Sequence): void {
    const slot = this.#slotOf(sequence);
    if (slot) slot.owner = undefined;
    cleanUp(() => this.#trim());
  }

  /** Frees the sequence's context. */
  discard(sequence: Sequence): void {
    const slot = this.#slotOf(sequence);
    if (slot) this.#free(slot);
  }

  clear(): void {
    for (const slot of this.#slots) this.#free(slot);
  }
}
