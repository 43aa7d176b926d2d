// A file's source, for a load that runs in a worker. What cannot be sent there is read here, as the worker asks for it.
import { chunksOf, type Input, kindOf, locate, open } from "../files/source.js";
import type { Transfer } from "../files/transfer.js";
import { builtin } from "../platform.js";
import type { Channel, Incoming } from "./channel.js";

/** A source that stays with the caller. A blob can be read again, and a response or a stream only once. */
interface Lent {
  id: number;
  name: string;
  size: number | undefined;
  isBlob: boolean;
}

/** @internal */
export type PortableSource = { sent: unknown } | { lent: Lent };

interface Loan {
  transfer: Transfer;
  source: unknown;
  /** A source that can be read only once is opened at once, to learn its size. */
  input: Input | undefined;
}

interface SourceReader {
  transfer: Transfer;
  input: Input;
  chunks: AsyncGenerator<Uint8Array, undefined>;
}

const loans = new Map<number, Loan>();
const readers = new Map<number, SourceReader>();
let nextId = 0;

/** Closes and forgets what belongs to loads that have ended. */
function sweep(): void {
  for (const entries of [loans, readers]) {
    for (const [id, { transfer, input }] of entries) {
      if (!transfer.signal.aborted) continue;
      entries.delete(id);
      input?.close();
    }
  }
}

/** What a worker may ask about the sources that it was lent. @internal */
export const sourceHandlers = {
  async openSource(id: number): Promise<number> {
    const loan = loans.get(id);
    if (!loan) throw new Error("the load has ended");
    const { transfer, source } = loan;
    const input = loan.input ?? (await open(source, transfer));
    readers.set(nextId, { transfer, input, chunks: chunksOf(input, undefined, transfer) });
    return nextId++;
  },

  async readSource(reader: number, call: Incoming): Promise<Uint8Array | undefined> {
    const chunk = (await readers.get(reader)?.chunks.next())?.value;
    if (!chunk) return undefined;
    // A view would take its whole buffer along.
    const copy = new Uint8Array(chunk);
    call.transfer.push(copy.buffer);
    return copy;
  },
};

/** The source may be read until `transfer` ends. @internal */
export async function portableSource(source: unknown, transfer: Transfer): Promise<PortableSource> {
  // A relative URL would mean something else in the worker.
  const url = locate(source, transfer);
  if (url) return { sent: url.href };
  const isBlob = /^(Blob|File)$/.test(kindOf(source));
  // Node crashes when another thread reads a File that was made from `fs.openAsBlob`.
  const canSend = isBlob
    ? !builtin("node:worker_threads")
    : ArrayBuffer.isView(source) || /ArrayBuffer$/.test(kindOf(source));
  if (canSend) return { sent: source };

  const input = isBlob ? undefined : await open(source, transfer);
  const [id, { name, size }] = [nextId++, input ?? (source as File)];
  transfer.signal.throwIfAborted();
  transfer.signal.addEventListener("abort", sweep);
  loans.set(id, { transfer, source, input });
  return { lent: { id, name, size, isBlob } };
}

/** In the worker, the source that `portable` stands for. @internal */
export function receiveSource(op: string, portable: PortableSource, parent: Channel<typeof sourceHandlers>): unknown {
  if ("sent" in portable) return portable.sent;
  const { id, name, size, isBlob } = portable.lent;
  const stream = () => {
    let reader: number | undefined;
    return new ReadableStream<Uint8Array>({
      async pull(controller) {
        reader ??= await parent.call("openSource", id, { op });
        const chunk = await parent.call("readSource", reader, { op }).catch((error) => {
          // The worker's own load will say what was being read.
          throw error.cause ?? error;
        });
        if (chunk) controller.enqueue(chunk);
        else controller.close();
      },
    });
  };
  if (isBlob) return { [Symbol.toStringTag]: "File", name, size, stream };
  return new Response(stream(), { headers: size === undefined ? {} : { "content-length": `${size}` } });
}
