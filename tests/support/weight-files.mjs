// Weight files built by hand, so that tests can make them wrong in any way.
import { readFileSync } from "node:fs";

export const fixturePath = (name) => new URL(`../fixtures/files/${name}`, import.meta.url);
export const fixture = (name) => new Uint8Array(readFileSync(fixturePath(name)));

export const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
export const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
export const counted = (text) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

/** A safetensors file from its header (an object, or its text) and its data (bytes, or how many zeros). */
export function safetensors(header, data = 0) {
  const text = typeof header === "string" ? header : JSON.stringify(header);
  return Buffer.concat([counted(text), typeof data === "number" ? Buffer.alloc(data) : new Uint8Array(data.buffer)]);
}

/** A safetensors file of one float32 tensor. */
export function floatFile(name, values, shape = [values.length]) {
  return safetensors(
    { [name]: { dtype: "F32", shape, data_offsets: [0, 4 * values.length] } },
    Float32Array.from(values),
  );
}

/** A GGUF file. `keys` are `[name, type, ...bytes]`; `tensors` are `[name, dims, type, offset]`. */
export function gguf({ version = 3, keys = [], tensors = [], data = Buffer.alloc(0) }) {
  const header = Buffer.concat([
    Buffer.from("GGUF"),
    u32(version),
    u64(tensors.length),
    u64(keys.length),
    ...keys.flatMap(([name, type, ...bytes]) => [counted(name), u32(type), ...bytes]),
    ...tensors.flatMap(([name, dims, type, offset]) => [
      counted(name),
      u32(dims.length),
      ...dims.map(u64),
      u32(type),
      u64(offset),
    ]),
  ]);
  return Buffer.concat([header, Buffer.alloc(-header.length & 31), data]);
}

/** A value's GGUF type and bytes. A float is given as a Float32Array of one, and a list of floats as a longer one. */
export function typed(value) {
  if (typeof value === "string") return [8, counted(value)];
  if (typeof value === "boolean") return [7, Buffer.of(Number(value))];
  if (typeof value === "number") return [4, u32(value)];
  if (value instanceof Float32Array) {
    return [...(value.length === 1 ? [6] : [9, u32(6), u64(value.length)]), Buffer.from(value.buffer)];
  }
  const isText = typeof value[0] === "string";
  return [9, u32(isText ? 8 : 5), u64(value.length), Buffer.concat(value.map(isText ? counted : u32))];
}

/** A stream, of a size that the reader cannot know, in pieces of `size` bytes. */
export function streamOf(bytes, size) {
  let position = 0;
  return new ReadableStream({
    pull(controller) {
      if (position >= bytes.length) return controller.close();
      controller.enqueue(bytes.subarray(position, position + size));
      position += size;
    },
  });
}
