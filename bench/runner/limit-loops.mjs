// The WebAssembly text of the bare loops that kernels are held against. It shares no code with the library.

const times = (n, line) => Array.from({ length: n }, (_, i) => line(i)).join("\n");
const get = (name) => `(local.get $${name})`;
const load = (pointer, offset, kind = "load") => `(v128.${kind} offset=${offset} ${get(pointer)})`;
const store = (pointer, offset, value) => `(v128.store offset=${offset} ${get(pointer)} ${value})`;
const set = (name, value) => `(local.set $${name} ${value})`;
const advance = (name, step) => set(name, `(i32.add ${get(name)} (i32.const ${step}))`);

/** A function of pointers and a count `n`, whose body runs until `step` at a time has used the count up. */
function loop(name, { pointers, step, sums = 0, body }) {
  const moving = Object.entries(pointers).filter(([, stride]) => stride > 0);
  return `(func (export "${name}") ${Object.keys(pointers)
    .map((pointer) => `(param $${pointer} i32)`)
    .join(" ")} (param $n i32)
    ${times(sums, (i) => `(local $sum${i} v128)`)} ${times(6, (i) => `(local $v${i} v128)`)}
    (loop $again
      ${body}
      ${moving.map(([pointer, stride]) => advance(pointer, stride)).join("\n")}
      ${advance("n", -step)}
      (br_if $again (i32.gt_s ${get("n")} (i32.const 0))))
    ${times(sums, (i) => store("out", 16 * i, get(`sum${i}`)))})`;
}

/** One step of a tile of `rows` x 8: two vectors of `b` against a splat of `a` for each row. */
const tile = (rows, accumulate) => `
  ${times(2, (j) => set(`v${j}`, load("b", 16 * j)))}
  ${times(
    rows,
    (i) => `${set("v2", load("a", 4 * i, "load32_splat"))}
    ${times(2, (j) => set(`sum${2 * i + j}`, accumulate(get("v2"), get(`v${j}`), get(`sum${2 * i + j}`))))}`,
  )}`;

export function limitLoops(relaxed) {
  // A separate multiplication needs a register of its own, and six rows would then spill.
  const floatRows = relaxed ? 6 : 4;
  const multiplyAdd = (a, b, sum) =>
    relaxed ? `(f32x4.relaxed_madd ${a} ${b} ${sum})` : `(f32x4.add ${sum} (f32x4.mul ${a} ${b}))`;
  const dot = (a, b, sum) =>
    relaxed
      ? `(i32x4.relaxed_dot_i8x16_i7x16_add_s ${a} ${b} ${sum})`
      : `(i32x4.add ${sum} (i32x4.dot_i16x8_s ${a} ${b}))`;

  // A vector of 4-bit codes holds two planes of bytes for the relaxed dot, or four of 16-bit lanes for the plain one.
  const planes = relaxed ? 2 : 4;
  const nibbles = (codes, plane) =>
    `(v128.and ${plane ? `(i16x8.shr_u ${codes} (i32.const ${4 * plane}))` : codes} ${get("v5")})`;
  const packedBlock = `
    ${set("v5", `(v128.const i16x8 ${(relaxed ? "0x0f0f " : "0x000f ").repeat(8)})`)}
    ${times(2, (j) => set(`v${3 + j}`, "(v128.const i32x4 0 0 0 0)"))}
    ${times(
      4,
      (k) => `${times(2, (j) => set(`v${j}`, load("weights", 32 * k + 16 * j)))}
      ${times(
        planes,
        (plane) => `${set("v2", load("row", 4 * (planes * k + plane), "load32_splat"))}
        ${times(2, (j) => set(`v${3 + j}`, dot(get("v2"), nibbles(get(`v${j}`), plane), get(`v${3 + j}`))))}`,
      )}`,
    )}
    ${times(2, (j) =>
      set(
        `sum${j}`,
        multiplyAdd(
          `(f32x4.convert_i32x4_s ${get(`v${3 + j}`)})`,
          `(f32x4.mul ${load("weights", 128 + 16 * j)} ${load("row", 64, "load32_splat")})`,
          get(`sum${j}`),
        ),
      ),
    )}`;

  const widenedMask = (i) =>
    `(i32x4.extend_${i % 2 ? "high" : "low"}_i16x8_s (i16x8.extend_${i < 2 ? "low" : "high"}_i8x16_s ${get("v0")}))`;

  return `(module (memory (export "memory") 1)
    (func (export "copy") (param $source i32) (param $out i32) (param $n i32) (memory.copy ${get("out")} ${get("source")} ${get("n")}))
    ${loop("read", {
      pointers: { source: 128, out: 0 },
      step: 128,
      sums: 8,
      body: times(8, (i) => set(`sum${i}`, `(i32x4.add ${get(`sum${i}`)} ${load("source", 16 * i)})`)),
    })}
    ${loop("add", {
      pointers: { a: 64, b: 64, out: 64 },
      step: 64,
      body: times(4, (i) => store("out", 16 * i, `(f32x4.add ${load("a", 16 * i)} ${load("b", 16 * i)})`)),
    })}
    ${loop("maskedFill", {
      pointers: { source: 64, mask: 16, out: 64 },
      step: 16,
      body: `${set("v0", `(i8x16.eq ${load("mask", 0)} ${get("v1")})`)}
        ${times(4, (i) => store("out", 16 * i, `(v128.bitselect ${load("source", 16 * i)} ${get("v1")} ${widenedMask(i)})`))}`,
    })}
    ${loop("multiplyAdd", { pointers: { a: 4 * floatRows, b: 32, out: 0 }, step: 1, sums: 2 * floatRows, body: tile(floatRows, multiplyAdd) })}
    ${loop("integerDot", { pointers: { a: 16, b: 32, out: 0 }, step: 1, sums: 8, body: tile(4, dot) })}
    ${loop("packedRow", { pointers: { weights: 160, row: 80, out: 0 }, step: 1, sums: 2, body: packedBlock })})`;
}
