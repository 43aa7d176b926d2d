// Fourier transforms, distances and cross products against plain loops.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { drawFloats, toleranceOf } from "./support/floats.mjs";
import { irfft, ones, scope, tensor } from "./support/library.mjs";
import { assertValues } from "./support/whole-numbers.mjs";

test("rfft matches the plain sums and irfft undoes it, for every kind of length", () => {
  const random = new Random(1);
  const lengths = [...Array.from({ length: 66 }, (_, n) => n + 1), 90, 225, 256, 257, 448, 480, 512, 1000, 1028];
  for (const n of lengths) {
    scope(() => {
      const [signals, bins, dtype] = [
        random.int(1, n > 100 ? 3 : 9),
        (n >> 1) + 1,
        random.pick(["float32", "float64"]),
      ];
      const x = drawFloats(random, [signals, n], dtype);
      const part = (wave) =>
        Array.from({ length: signals * bins }, (_, at) => {
          const signal = x.values.subarray(Math.floor(at / bins) * n).subarray(0, n);
          return signal.reduce((sum, value, t) => sum + value * wave((-2 * Math.PI * ((t * (at % bins)) % n)) / n), 0);
        });
      const dim = random.int(0, 1);
      const turned = (rows) => rows.transpose(dim, 1).contiguous();
      const spectrum = turned(x.tensor).rfft(dim);
      const [tolerance, label] = [toleranceOf(dtype), `${signals} of ${n} along ${dim}, ${dtype}`];
      assertValues(turned(spectrum.real), part(Math.cos), label, tolerance * Math.sqrt(n));
      assertValues(turned(spectrum.imag), part(Math.sin), label, tolerance * Math.sqrt(n));
      assertValues(turned(irfft(spectrum, dim, { n })), x.values, label, tolerance);
    });
  }
});

test("a NaN stays in its own signal", () => {
  scope(() => {
    const { real } = tensor([NaN, 1, 2, 1], { shape: [2, 2] }).rfft();
    assert.deepEqual([...real.data()], [NaN, NaN, 3, 1]);
  });
});

test("a transform whose plan cannot fit is a memory error", () => {
  scope(() => assert.throws(() => ones([4]).rfft(0, { n: 20_000_003 }), { code: "memory" }));
});

test("cdist matches a plain loop across its panels and blocks of rows", () => {
  const [random, rows, cols, size] = [new Random(2), 263, 21, 5];
  for (const dtype of ["float32", "float64"]) {
    for (const p of [1, 2, 3, Infinity]) {
      scope(() => {
        const [a, b] = [drawFloats(random, [2, rows, size], dtype), drawFloats(random, [cols, size], dtype)];
        const expected = Array.from({ length: 2 * rows * cols }, (_, at) => {
          const point = a.values.subarray(Math.floor(at / cols) * size).subarray(0, size);
          const gaps = point.map((value, i) => Math.abs(value - b.values[(at % cols) * size + i]));
          return p === Infinity ? Math.max(...gaps) : gaps.reduce((sum, gap) => sum + gap ** p, 0) ** (1 / p);
        });
        assertValues(a.tensor.cdist(b.tensor, { p }), expected, `p ${p}, ${dtype}`, toleranceOf(dtype));
      });
    }
  }
});

test("cross matches a plain loop along a dim that is not the last", () => {
  const [random, inner] = [new Random(3), 23];
  scope(() => {
    const [a, b] = [drawFloats(random, [4, 3, inner]), drawFloats(random, [4, 3, inner])];
    const expected = a.values.map((_, at) => {
      const [next, last] = [1, 2].map((step) => at - (at % (3 * inner)) + ((at + step * inner) % (3 * inner)));
      return a.values[next] * b.values[last] - a.values[last] * b.values[next];
    });
    assertValues(a.tensor.cross(b.tensor, 1), expected, "cross", 0);
  });
});
