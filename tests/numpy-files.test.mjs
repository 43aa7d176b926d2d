// .npy and .npz files: good ones from NumPy (scripts/oracle/numpy_files.py), and bad ones.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { crc32, deflateRawSync } from "node:zlib";
import { arange, loadWeights, memory, saveNpy, scope, tensor } from "./support/library.mjs";
import { describeAll, refused } from "./support/loaded-weights.mjs";
import { failure } from "./support/models.mjs";
import { floatFile, streamOf, u32 } from "./support/weight-files.mjs";

const fixture = (name) => readFileSync(new URL(`./fixtures/numpy/${name}`, import.meta.url));
const expected = JSON.parse(fixture("expected.json"));

const u16 = (value) => u32(value).subarray(0, 2);
const npy = (dict, data = []) =>
  Buffer.concat([Buffer.from("\x93NUMPY\x01\x00", "latin1"), u16(dict.length), Buffer.from(dict), Buffer.from(data)]);
const array = (descr, shape, data, fortran = "False") =>
  npy(`{'descr': '${descr}', 'fortran_order': ${fortran}, 'shape': (${shape}), }\n`, data);

/** A compressed archive of `[name, bytes, offset?]`. */
function zip(...members) {
  const [files, directory] = [[], []];
  for (const [name, bytes, offset = Buffer.concat(files).length] of members) {
    const stored = deflateRawSync(bytes);
    const sizes = [u32(crc32(bytes)), u32(stored.length), u32(bytes.length), u16(name.length), u16(0)];
    const shared = Buffer.concat([u16(20), u16(0), u16(8), u32(0), ...sizes]);
    files.push(Buffer.from("PK\x03\x04"), shared, Buffer.from(name), stored);
    directory.push(Buffer.from("PK\x01\x02"), u16(20), shared, Buffer.alloc(10), u32(offset), Buffer.from(name));
  }
  const [front, back] = [files, directory].map((parts) => Buffer.concat(parts));
  const counts = [u32(0), u16(members.length), u16(members.length)];
  return Buffer.concat([
    front,
    back,
    Buffer.from("PK\x05\x06"),
    ...counts,
    u32(back.length),
    u32(front.length),
    u16(0),
  ]);
}

test("a header that claims more than there is, or more than fits, allocates nothing", async () => {
  const { heapBytes } = memory();
  const huge = array("<f4", "500000000,", new Uint8Array(100));
  await refused(huge, /cut short/);
  await refused(zip(["a.npy", huge]), /cut short/);
  await refused(zip(["a.npy", huge], ["b.npy", huge], ["c.npy", huge]), /the tensors need 6.00 GB/, "memory");
  await refused(zip(["a.npy", array("|u1", "1,", new Uint8Array(2e7))]), /goes on after/);
  await refused(array("<f4", "99999999999999999999999, 2"), /over the limit of \d+ elements/);
  await refused(array("<f4", "1,".repeat(33), new Uint8Array(4)), /over the limit of 32 dims/);
  assert.ok(memory().heapBytes - heapBytes <= 2 ** 22);
});

for (const [name, tensors] of Object.entries(expected)) {
  test(`${name} reads as in NumPy, however it is cut into chunks`, async () => {
    for (const source of [fixture(name), streamOf(fixture(name), 7)]) {
      const weights = await loadWeights(source);
      assert.deepEqual([weights.format, [...weights.tensors.keys()]], [name.slice(-3), Object.keys(tensors)]);
      assert.deepEqual(describeAll(weights), tensors);
    }
  });
}

for (const name of ["version-2.npy", "zip64.npz"]) {
  test(`${name} is refused wherever it is cut short`, async () => {
    const bytes = fixture(name);
    for (let length = bytes.length - 1; length >= 6; length -= 1 + (length % 23))
      await refused(bytes.subarray(0, length), length < 30 && name.endsWith("z") ? /zip archive/ : /cut short/);
  });

  test(`${name} with a damaged byte loads or is a format error`, async () => {
    const bytes = fixture(name);
    const values = (tensors) => Object.values(tensors).map(({ sha256 }) => sha256);
    for (let position = 0; position < bytes.length; position += 5) {
      const damaged = bytes.with(position, bytes[position] ^ (1 << (position % 8)));
      const loaded = await loadWeights(damaged).then(describeAll, (error) =>
        assert.equal(error.code, "format", error.message),
      );
      // An archive has checksums.
      if (loaded && name.endsWith("z")) assert.deepEqual(values(loaded), values(expected[name]));
    }
  });
}

test("a changed value in an uncompressed archive is noticed", async () => {
  const bytes = Buffer.from(fixture("stored.npz"));
  bytes[bytes.indexOf("PK\x03\x04", 4) - 1] ^= 1;
  await refused(bytes, /"bool" in the \w+ is damaged/);
});

test("arrays that are not numbers are named, and can be skipped", async () => {
  const bytes = fixture("unsupported.npz");
  const kinds = ["pickled", "structured", "complex", "strings", "dates"];
  for (const kind of kinds) {
    const convert = ({ name }) => (name !== kind ? "skip" : undefined);
    await refused(bytes, new RegExp(`"${kind}" in .*the array (is|holds) ${kind}`), "format", { convert });
  }
  const weights = await loadWeights(bytes, { convert: ({ name }) => (kinds.includes(name) ? "skip" : undefined) });
  assert.deepEqual(
    [...weights.tensors].map(([name, t]) => [name, t.toArray()]),
    [["numbers", [0, 1, 2]]],
  );
  weights.dispose();
});

test("headers of other writers load, and what NumPy refuses is refused", async () => {
  const weights = await loadWeights(npy('{"shape":(2L,1L),"descr":"<u1","fortran_order":False}', [4, 5]));
  assert.deepEqual(weights.tensors.get("array").toArray(), [[4], [5]]);
  weights.dispose();
  for (const shape of ["-1,", ",", "1 2", "1.5,", "__import__('os'),"])
    await refused(array("|u1", shape, [1]), /damaged/);
  await refused(npy("{'descr': '|u1', 'shape': ()}", [1]), /damaged/);
  await refused(array("|u1", "", [1]).with(6, 4), /version 4.0/);
  await refused(array("|u1", "", [1, 2]), /goes on after/);
  const one = array("|u1", "", [1]);
  await refused(zip(["a.npy", one], ["a.npy", one]), /two tensors named "a"/);
  await refused(zip(["a.npy", one], ["b.npy", one, 0]), /damaged/);
  await refused(zip(["a.npy", one], ["notes.txt", one]), /"notes.txt" in the archive is not an array/);
  await refused(zip(["a.npy", floatFile("x", [1])]), /not a NumPy array/);
  await refused(zip(["a.npy", zip(["b.npy", one])]), /not a NumPy array/);
  await refused(zip(["archive/data.pkl", one]), /PyTorch checkpoint/);
});

test("convert is asked once, and takes large arrays in either order of bytes and of dims", async () => {
  const [rows, cols] = [600, 512];
  const values = Float32Array.from({ length: rows * cols }, (_, i) => i % 1009);
  const swapped = Buffer.from(values.slice().buffer).swap32();
  const file = zip(
    ["c.npy", array(">f4", [rows, cols], swapped)],
    ["f.npy", array(">f4", [cols, rows], swapped, "True")],
  );
  for (const dtype of ["int16", "q8_0"]) {
    const asked = [];
    const weights = await loadWeights(file, { convert: (stored) => asked.push(stored) && dtype });
    assert.deepEqual(asked, [
      { name: "c", dtype: "float32", shape: [rows, cols] },
      { name: "f", dtype: "float32", shape: [cols, rows] },
    ]);
    scope(() => {
      const x = tensor(values, { shape: [rows, cols] });
      for (const [name, view] of Object.entries({ c: x, f: x.transpose(0, 1) })) {
        assert.ok(weights.tensors.get(name).equal(dtype === "int16" ? view.to(dtype) : view.quantize(dtype)));
      }
    });
    weights.dispose();
  }
});

test("saveNpy writes the very bytes that NumPy writes", async () => {
  for (const name of ["version-1.npy", "scalar.npy", "vector.npy"]) {
    const weights = await loadWeights(fixture(name));
    assert.deepEqual(Buffer.from(saveNpy(weights.tensors.get("array"))), fixture(name));
    weights.dispose();
  }
});

test("saveNpy keeps the values of every dtype and layout", async () => {
  const weights = await loadWeights(fixture("stored.npz"));
  for (const [name, t] of weights.tensors) {
    assert.deepEqual(describeAll(await loadWeights(saveNpy(t))).array, expected["stored.npz"][name]);
  }
  weights.dispose();
  scope(() => {
    for (const t of [arange(40).to("bfloat16"), arange(40).quantize("q4s")]) {
      assert.deepEqual(saveNpy(t), saveNpy(tensor(t.data())));
    }
  });
  assert.throws(() => saveNpy([1, 2]), { ...failure("value", /must be a tensor/), op: "saveNpy" });
});
