// matmul and linear against plain loops, at sizes on both sides of every tile, block and change of method.
import assert from "node:assert/strict";
import { test } from "node:test";
import { fromBytes, memory, randn, scope, tensor } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues, drawWhole, wholeNumbers } from "./support/whole-numbers.mjs";

/** `a[m, k]` times `weight[n, k]` transposed. */
function reference(a, weight, m, k, n, bias) {
  const out = new Float64Array(m * n);
  for (let i = 0; i < m; i++) {
    for (let j = 0; j < n; j++) {
      let sum = bias?.[j] ?? 0;
      for (let at = 0; at < k; at++) sum += a[i * k + at] * weight[j * k + at];
      out[i * n + j] = sum;
    }
  }
  return out;
}

function checkProduct(next, [m, k, n], dtype, weightDtype = dtype) {
  scope(() => {
    const [a, weight, bias] = [
      drawWhole(next, [m, k], dtype),
      drawWhole(next, [n, k], weightDtype),
      drawWhole(next, [n], dtype),
    ];
    const label = `${m} x ${k} x ${n} of ${dtype} and ${weightDtype}`;
    const expected = reference(a.values, weight.values, m, k, n);
    const names = Object.keys(LAYOUTS);
    const drawn = () => names[next(0, names.length - 1)];
    for (const [left, right] of [
      ["rows", "rows"],
      ["rows", "columns"],
      ["columns", drawn()],
      [drawn(), drawn()],
    ]) {
      const product = LAYOUTS[left](a.tensor).matmul(LAYOUTS[right](weight.tensor.transpose(0, 1)));
      assertValues(product, expected, `${label}, ${left} by ${right}`);
    }
    const biased = expected.map((sum, at) => sum + bias.values[at % n]);
    assertValues(a.tensor.linear(weight.tensor, bias.tensor), biased, `linear ${label}`);
    assertValues(a.tensor.matmul(weight.tensor.transpose(0, 1)), expected, `${label} after linear`);
    assertValues(weight.tensor.matmul(a.tensor.transpose(0, 1)).transpose(0, 1), expected, `${label}, weight first`);
    assertValues(weight.tensor, weight.values, `the weight of ${label}`);
  });
}

const PAIRS = [
  ["float32"],
  ["float64"],
  ["int16"],
  ["int16", "int8"],
  ["int32"],
  ["int64"],
  ["float32", "float16"],
  ["float32", "bfloat16"],
  ["float32", "int8"],
  ["float64", "float32"],
];

test("every small size", () => {
  const next = wholeNumbers(1);
  for (let m = 1; m <= 19; m++) {
    for (const n of [1, 2, 3, 4, 5, 7, 8, 9, 16, 23, 32, 41]) {
      checkProduct(next, [m, next(1, 40), n], "float32");
      checkProduct(next, [m, next(1, 40), n], ...PAIRS[next(1, PAIRS.length - 1)]);
    }
  }
});

test("sizes that cross the blocks", () => {
  const next = wholeNumbers(2);
  const sizes = [
    [1, 1031, 263],
    [2, 37, 2083],
    [3, 2055, 259],
    [7, 523, 301],
    [13, 514, 139],
    [17, 70, 1031],
    [127, 515, 131],
    [301, 1100, 3],
    [1, 5003, 1],
    [1201, 3, 3],
  ];
  for (const size of sizes) for (const pair of PAIRS) checkProduct(next, size, ...pair);
});

test("batches broadcast, fold and split", () => {
  const next = wholeNumbers(3);
  for (const [m, k, n] of [
    [1, 9, 12],
    [3, 3, 3],
    [4, 4, 4],
    [5, 33, 2],
    [31, 40, 67],
  ]) {
    for (const [left, right] of [
      [
        [3, 7],
        [3, 7],
      ],
      [
        [3, 1],
        [1, 7],
      ],
      [
        [3, 7],
        [1, 1],
      ],
      [
        [1, 1],
        [3, 7],
      ],
    ]) {
      scope(() => {
        const [a, b] = [drawWhole(next, [...left, m, k]), drawWhole(next, [...right, n, k])];
        const expected = [];
        for (let step = 0; step < 21; step++) {
          const at = ([outer, inner]) => (Math.floor(step / 7) % outer) * inner + (step % inner);
          expected.push(
            ...reference(a.values.subarray(at(left) * m * k), b.values.subarray(at(right) * n * k), m, k, n),
          );
        }
        for (const layout of Object.values(LAYOUTS)) {
          const product = layout(a.tensor).matmul(layout(b.tensor.transpose(-1, -2)));
          assert.deepEqual(product.shape, [3, 7, m, n]);
          assertValues(product, expected, `${left} by ${right} of ${[m, k, n]}`);
        }
      });
    }
  }
});

test("narrow results wrap or round once, in every block and step of a batch", () => {
  const next = wholeNumbers(5);
  for (const [dtype, Wrapped] of [["int8", Int8Array], ["uint8", Uint8Array], ["uint16", Uint16Array], ["float16"]]) {
    for (const [steps, m, k, n] of [
      [1, 3, 419, 32],
      [1, 76, 1, 9],
      [2, 497, 3, 531],
      [1, 2, 5, 40001],
      [1, 30011, 3, 3],
      [1001, 9, 4, 11],
    ]) {
      scope(() => {
        const scale = Wrapped ? 41 : 1;
        const [a, b] = [drawWhole(next, [steps, m, k], "int32"), drawWhole(next, [steps, n, k], "int32")];
        const [left, right] = [a, b].map((side) => side.tensor.mul(scale).to(dtype));
        const expected = new (Wrapped ?? Float64Array)(steps * m * n);
        for (let step = 0; step < steps; step++) {
          const sums = reference(a.values.subarray(step * m * k), b.values.subarray(step * n * k), m, k, n);
          expected.set(
            sums.map((sum) => sum * scale * scale),
            step * m * n,
          );
        }
        for (const layout of [LAYOUTS.rows, LAYOUTS.columns])
          assertValues(left.matmul(layout(right.transpose(1, 2))), expected, `${[steps, m, k, n]} of ${dtype}`);
      });
    }
  }
});

test("linear keeps one copy of its weight, and every view of it", () => {
  scope(() => {
    const [weight, x] = [randn([96, 50], { seed: 1 }), randn([3, 50], { seed: 2 })];
    const [values, column, middle] = [weight.data(), weight.select(1, 7), weight.slice(0, 32, 64)];
    const [columnValues, before] = [column.data(), memory().bytes];
    const part = scope(() => x.linear(middle).data());
    assert.equal(memory().bytes, before);
    assert.deepEqual(part, x.linear(weight).slice(1, 32, 64).data());
    assertValues(x.linear(weight.slice(0, 3, 40)), x.linear(weight).slice(1, 3, 40).data(), "an unaligned slice", 1e-4);
    assert.deepEqual(weight.data(), values);
    assert.deepEqual(column.data(), columnValues);
  });
});

test("a weight can be written after linear, and can be its own input", () => {
  scope(() => {
    const { tensor: weight, values } = drawWhole(wholeNumbers(4), [9, 9]);
    assertValues(
      weight.linear(weight, weight.select(0, 2)),
      reference(values, values, 9, 9, 9, values.subarray(18)),
      "itself",
    );
    weight.set(values.reverse());
    assertValues(weight.linear(weight), reference(values, values, 9, 9, 9), "after a write");
  });
});

test("every half survives reordering and multiplies exactly", () => {
  for (const dtype of ["float16", "bfloat16"]) {
    // Small, large, every finite, and every value: each is stored differently.
    for (const limit of [0x5400, 0x6000, 0x7c00, 0x8000]) {
      scope(() => {
        const bits = new Uint16Array(4 * limit).map((_, at) =>
          at % 2 ? 0 : ((at >> 1) % limit) | (at >= 2 * limit ? 0x8000 : 0),
        );
        const weight = fromBytes(bits, { dtype, shape: [2 * limit, 2] });
        const expected = weight.select(1, 0).to("float32").data();
        for (const rows of [1, 49]) {
          const out = tensor([1, 1]).expand([rows, 2]).linear(weight);
          assertValues(out.select(0, rows - 1), expected, `${dtype} below ${limit}`);
        }
        assert.deepEqual(weight.bytes(), new Uint8Array(bits.buffer));
      });
    }
  }
});

test("a row of linear does not depend on the rows beside it", () => {
  for (const dtype of ["float32", "float16", "bfloat16"]) {
    for (const outputs of [3, 77]) {
      scope(() => {
        const [x, weight, bias] = [
          randn([67, 1100], { seed: 3 }),
          randn([outputs, 1100], { seed: 4, dtype }),
          randn([outputs], { seed: 5 }),
        ];
        const all = x.linear(weight, bias);
        for (const rows of [1, 2, 3, 5, 21, 49]) {
          assert.deepEqual(
            x
              .slice(0, 9, 9 + rows)
              .linear(weight, bias)
              .data(),
            all.slice(0, 9, 9 + rows).data(),
          );
        }
      });
    }
  }
});
