// A zip archive's members as files to read. Its directory comes last, so the archive is first gathered in a Blob.
import { engine } from "../engine.js";
import { CHUNK_BYTES, type Input, streamInput } from "./source.js";
import type { Transfer } from "./transfer.js";

const MAX_ARCHIVE_BYTES = 2 ** 32 - 1;
/** Enough of an archive's end to hold its closing records, even with the longest comment. */
const TAIL_BYTES = 66_000;
const LOCAL_HEADER_BYTES = 30;

interface Listed {
  name: string;
  isDeflated: boolean;
  offset: number;
  storedBytes: number;
  bytes: number;
  crc: number;
}

export interface Member {
  name: string;
  bytes: number;
  /** Gives `use` the member's bytes, from their start. Read to their end, they are checked against their CRC. */
  read<T>(use: (input: Input) => Promise<T>): Promise<T>;
}

/** Runs a call into wasm. */
type Step = <T>(call: () => T) => T;

async function gather(input: Input, start: Uint8Array, rest: AsyncIterable<Uint8Array>, transfer: Transfer) {
  const checkSize = (size: number) => {
    if (size > MAX_ARCHIVE_BYTES) throw transfer.error("format", `${input.name} is over the limit of 4 GiB`);
  };
  checkSize(input.exact ? (input.size ?? 0) : 0);
  // Each chunk is copied: its buffer is reused, and may be shared memory, which a Blob refuses.
  const parts: Blob[] = [];
  let pending = [start.slice()];
  let size = start.length;
  for await (const chunk of rest) {
    size += chunk.length;
    checkSize(size);
    pending.push(new Uint8Array(chunk));
    if (size < (parts.length + 1) * 8 * CHUNK_BYTES) continue;
    parts.push(new Blob(pending));
    pending = [];
  }
  return new Blob([...parts, ...pending]);
}

/** The members of the archive `input`, of which `start` has been read and `rest` is to come. */
export async function membersOf(
  input: Input,
  start: Uint8Array,
  rest: AsyncIterable<Uint8Array>,
  transfer: Transfer,
  step: Step,
): Promise<Member[]> {
  const archive = await gather(input, start, rest, transfer);
  const bytesAt = async (from: number, to?: number) =>
    new Uint8Array(await transfer.input(`cannot read ${input.name}`, () => archive.slice(from, to).arrayBuffer()));

  async function read<T>(member: Listed, use: (input: Input) => Promise<T>): Promise<T> {
    const name = `${JSON.stringify(member.name)} in ${input.name}`;
    const header = await bytesAt(member.offset, member.offset + LOCAL_HEADER_BYTES);
    const from = member.offset + step(() => engine().zipHeaderLength(header));
    const stored = archive.slice(from, from + member.storedBytes).stream();
    const stream = member.isDeflated ? stored.pipeThrough(new DecompressionStream("deflate-raw")) : stored;
    // A deflated member's stated size is not trusted for allocating memory, since it may be false.
    const source = streamInput(name, stream, member.bytes, !member.isDeflated);
    let crc = 0;
    async function readChecked() {
      const chunk = await source.read();
      if (chunk) crc = step(() => engine().crc32(crc, chunk));
      else if (crc !== member.crc) throw new Error("its CRC is wrong");
      return chunk;
    }
    try {
      return await use({ ...source, read: readChecked });
    } catch (error) {
      // The archive has arrived whole, so the fault is in its contents.
      if (transfer.faultOfFile(error) !== "load") throw error;
      throw transfer.error("format", `${name} is damaged; get the file again`, (error as Error).cause);
    } finally {
      source.close();
    }
  }

  const tail = await bytesAt(-TAIL_BYTES);
  const [from, to]: number[] = step(() => engine().zipDirectory(tail, archive.size));
  const directory = await bytesAt(from, to);
  const listed: Listed[] = step(() => engine().zipMembers(directory, from));
  return listed.map((member) => ({ name: member.name, bytes: member.bytes, read: (use) => read(member, use) }));
}
