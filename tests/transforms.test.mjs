// Fourier transforms, distances and cross products against plain loops.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { drawFloats, toleranceOf } from "./support/floats.mjs";
import { irfft, ones, scope, tensor } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues, count } from "./support/whole-numbers.mjs";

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

test("lone, long and many signals match the plain sums at drawn bins, and come back", () => {
  const random = new Random(4);
  const lone = [64, 67, 68, 70, 100, 127, 1024, 1028, 2187, 4099].flatMap((n) => [
    [1, n],
    [3, n],
  ]);
  const long = [
    [1, 65536],
    [5, 44100],
    [2, 32771],
    [4, 32772],
    [1, 59049],
    [5, 39366],
  ];
  for (const [signals, n] of [...lone, ...long, [2051, 2], [1027, 6], [37, 1400]]) {
    for (const dtype of ["float32", "float64"]) {
      scope(() => {
        const [x, bins, dim] = [drawFloats(random, [signals, n], dtype), (n >> 1) + 1, random.int(0, 1)];
        const spectrum = random.pick(Object.values(LAYOUTS))(x.tensor.transpose(dim, 1)).rfft(dim);
        const [real, imag] = [spectrum.real, spectrum.imag].map((part) => part.transpose(dim, 1).data());
        const [tolerance, label] = [toleranceOf(dtype), `${signals} of ${n} along ${dim}, ${dtype}`];
        for (const bin of [0, n >> 2, bins - 1, ...Array.from({ length: 12 }, () => random.int(0, bins - 1))]) {
          const signal = random.int(0, signals - 1);
          let [re, im] = [real[signal * bins + bin], imag[signal * bins + bin]];
          for (let t = 0; t < n; t++) {
            const angle = (-2 * Math.PI * ((t * bin) % n)) / n;
            re -= x.values[signal * n + t] * Math.cos(angle);
            im -= x.values[signal * n + t] * Math.sin(angle);
          }
          assert.ok(Math.hypot(re, im) <= tolerance * Math.sqrt(n), `${label}: bin ${bin} is off by ${[re, im]}`);
        }
        assertValues(irfft(spectrum, dim, { n }).transpose(dim, 1), x.values, label, tolerance);
      });
    }
  }
});

test("a lone signal is cut or padded, and the imaginary part of a real bin is ignored", () => {
  for (const n of [128, 134, 131]) {
    scope(() => {
      const bins = (n >> 1) + 1;
      const impulse = tensor([2], { dtype: "float16" }).rfft(0, { n });
      assertValues(impulse.real, Array(bins).fill(2), `real of ${n}`, 2e-3);
      assertValues(impulse.imag, Array(bins).fill(0), `imag of ${n}`, 2e-3);
      assertValues(ones([300]).rfft(0, { n }).real, [n, ...Array(bins - 1).fill(0)], `cut to ${n}`, 1e-4);
      const imag = tensor(Array.from({ length: bins }, (_, bin) => (bin === 0 || 2 * bin === n ? NaN : 0)));
      assertValues(irfft({ real: ones([bins]), imag }, 0, { n }), [1, ...Array(n - 1).fill(0)], `back to ${n}`, 1e-6);
    });
  }
});

test("a NaN stays in its own signal", () => {
  scope(() => {
    const { real } = tensor([NaN, 1, 2, 1], { shape: [2, 2] }).rfft();
    assert.deepEqual([...real.data()], [NaN, NaN, 3, 1]);
    const lone = tensor([...Array(67).fill(0), ...Array(67).fill(NaN)], { shape: [2, 67] }).rfft().real;
    assertValues(lone, [...Array(34).fill(0), ...Array(34).fill(NaN)], "one at a time");
  });
});

test("a transform whose plan cannot fit is a memory error", () => {
  scope(() => assert.throws(() => ones([4]).rfft(0, { n: 200_000_003 }), { code: "memory" }));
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

test("cross matches a plain loop in every width and layout, and across its blocks", () => {
  const random = new Random(3);
  const arrays = {
    int8: Int8Array,
    uint16: Uint16Array,
    int32: Int32Array,
    float32: Float32Array,
    float64: Float64Array,
  };
  for (const shape of [
    [4, 3, 23],
    [1031, 3],
    [6, 3],
    [2, 3, 2053],
    [701, 3, 2],
  ]) {
    for (const [dtype, Values] of Object.entries(arrays)) {
      scope(() => {
        const inner = shape[2] ?? 1;
        const [a, b] = [0, 1].map(() => Values.from({ length: count(shape) }, () => random.int(-100, 100)));
        const expected = a.map((_, at) => {
          const [next, last] = [1, 2].map((step) => at - (at % (3 * inner)) + ((at + step * inner) % (3 * inner)));
          return a[next] * b[last] - a[last] * b[next];
        });
        for (const [name, layout] of Object.entries(LAYOUTS))
          assertValues(
            layout(tensor(a, { shape })).cross(tensor(b, { shape }), 1),
            expected,
            `${name} ${dtype} ${shape}`,
          );
      });
    }
  }
  scope(() => assertValues(tensor([[0, 0, 2]]).cross(ones([9, 3])), Array(9).fill([-2, 2, 0]).flat(), "broadcast"));
});
