import assert from "node:assert/strict";
import { test } from "node:test";
import { product } from "./quant/reference.mjs";
import {
  assertSame,
  dice,
  fails,
  GGUF_WRITABLE,
  label,
  quantizeOrLoad,
  sampleQuantized,
  sampleScheme,
  wave,
} from "./quant/samples.mjs";
import { cat, fromPacked, memory, randn, scope, tensor } from "./support/library.mjs";

/** The name and arguments of a view that suits `shape`. */
function sampleView({ below, pick }, shape) {
  const [dim, numel] = [below(shape.length), product(shape)];
  const inner = pick([1, 2, 3, 8, 16, 32, 64, numel].filter((size) => numel % size === 0));
  const start = pick([0, 1, 16, 32, below(shape[dim])].filter((at) => at < shape[dim]));
  return pick([
    ["transpose", dim, below(shape.length)],
    ["slice", dim, start, start + pick([1, 5, 32, 64, 1000]), pick([1, 1, 1, 2, 3])],
    ["reshape", [-1, inner]],
    ["flip", [dim]],
    ["unsqueeze", dim],
    ["expand", [2, ...shape]],
    ["contiguous"],
    shape.length > 1 ? ["select", dim, start] : ["clone"],
    ["unfold", dim, Math.min(shape[dim], 4), pick([2, 4])],
  ]);
}

/** What `call` gives, or nothing if it is a packing error. */
function unlessCut(call) {
  try {
    return call();
  } catch (error) {
    if (error.code !== "packing") throw error;
  }
}

/** Calls `check` with a quantized view and the same view of the dequantized tensor. */
function forEachView(count, check) {
  for (let seed = 0; seed < count; seed++) {
    scope(() => {
      const random = dice(seed);
      let q = sampleQuantized(random);
      let [plain, what] = [q.dequantize(), `${seed}: ${label(q)}`];
      check(q, plain, what, random);
      for (let depth = 0; depth < 3; depth++) {
        const [name, ...args] = sampleView(random, q.shape);
        q = unlessCut(() => q[name](...args));
        if (!q) return;
        [plain, what] = [plain[name](...args), `${what}.${name}(${JSON.stringify(args)})`];
        check(q, plain, what, random);
      }
    });
  }
}

test("views change no value, and their packed form is exact or refused", () => {
  const counts = { packed: 0, refused: 0 };
  forEachView(1200, (q, plain, what) => {
    assert.notEqual(q.dtype, "float32", what);
    assertSame(q.data(), plain.data(), what);
    const packed = unlessCut(() => q.toPacked());
    counts[packed ? "packed" : "refused"]++;
    if (!packed) return;
    assert.equal(packed.bytes.length, q.nbytes, what);
    assertSame(fromPacked(packed).data(), plain.data(), what);
  });
  assert.ok(counts.packed > 3 * counts.refused && counts.refused > 0, JSON.stringify(counts));
});

test("a strict view of a whole tensor has the same bytes", () => {
  let accepted = 0;
  for (let seed = 0; seed < 1500; seed++) {
    scope(() => {
      const random = dice(seed);
      const q = sampleQuantized(random);
      const shape = [
        -1,
        random.pick([1, 4, 8, 16, 32, 64, q.shape.at(-1), q.numel].filter((size) => q.numel % size === 0)),
      ];
      assertSame(q.reshape(shape).data(), q.data(), label(q));
      const view = unlessCut(() => q.view(shape));
      if (!view) return;
      accepted++;
      assertSame(view.bytes(), q.bytes(), `${label(q)} as ${view.shape}`);
    });
  }
  assert.ok(accepted > 400, `${accepted}`);
});

test("view names what is not aligned", () => {
  scope(() => {
    const q = wave([7, 16]).quantize("q2s", { block: "tensor" });
    assert.throws(
      () => q.view([16, 7]),
      fails("packing", /^view: inner dimension 7 is not aligned with packing factor 16; use reshape\(\)$/),
    );
    assert.throws(() => wave([2, 3]).quantize("q4s").view([6]), fails("packing", /packing factor 8/));
    assert.throws(() => wave([2, 4]).quantize("q4s").view([8]), fails("packing", /dimension 4/));
    assert.throws(() => wave([2, 48]).quantize("q4s").view([96]), fails("packing", /blocks/));
    assert.throws(() => q.transpose(0, 1).view([112]), fails("packing"));
    assert.throws(() => q.view([5]), fails("shape"));
    assert.deepEqual(q.view([112]).shape, [112]);
  });
});

function assertSums(q, plain, dims, what) {
  const kept = q.shape.map((size, dim) => (dims.includes(dim) || dims.length === 0 ? 1 : size));
  const [sums, sizes] = [new Float64Array(product(kept)), new Float64Array(product(kept))];
  const { shape } = q;
  plain.data().forEach((value, position) => {
    let at = 0;
    for (let [dim, rest, step] = [shape.length - 1, position, 1]; dim >= 0; step *= kept[dim--]) {
      at += ((rest % shape[dim]) % kept[dim]) * step;
      rest = Math.floor(rest / shape[dim]);
    }
    sums[at] += value;
    sizes[at] += Math.abs(value);
  });
  for (const [name, divisor] of [
    ["sum", 1],
    ["mean", q.numel / sums.length],
  ]) {
    const result = q[name](dims, { keepdim: true });
    assert.deepEqual(result.shape, kept, what);
    const wrong = result.data().findIndex((value, at) => !(Math.abs(value * divisor - sums[at]) <= 1e-6 * sizes[at]));
    assert.equal(wrong, -1, `${what}.${name}([${dims}])`);
  }
}

test("sums and means over any dims agree with a float64 loop", () => {
  forEachView(700, (q, plain, what, { below }) => {
    assertSums(
      q,
      plain,
      [...q.shape.keys()].filter(() => below(3) > 0),
      what,
    );
  });
});

test("so do those of long rows and of many rows", () => {
  const shapes = [
    [67, 1056],
    [5, 3001],
    [131, 100],
    [3, 70, 64],
    [2, 8480],
    [2100, 9],
  ];
  for (let seed = 0; seed < 90; seed++) {
    scope(() => {
      const [random, shape] = [dice(seed), shapes[seed % shapes.length]];
      const { dtype, options } = seed % 5 ? sampleScheme(random, shape) : { dtype: random.pick(GGUF_WRITABLE) };
      const q = quantizeOrLoad(wave(shape), dtype, options);
      for (const dims of [[], [0], [shape.length - 1]]) assertSums(q, q.dequantize(), dims, `${seed}: ${label(q)}`);
    });
  }
});

test("many short rows decode and sum like single ones, whatever their padding holds", () => {
  for (const dtype of ["q2s", "q4f", "e2m1", "q8s", "e4m3"]) {
    for (const len of [1, 3, 7, 13, 21, 31]) {
      scope(() => {
        const packed = wave([1100, len])
          .quantize(dtype, { scaleDtype: len % 3 ? "float32" : "float16" })
          .toPacked();
        // Any bytes without bit 6 are finite codes.
        packed.bytes.subarray(0, packed.bytes.length - 1100 * (len % 3 ? 4 : 2)).forEach((_, at, codes) => {
          codes[at] = (Math.imul(at, 0x9e3779b1) >>> 24) & 0xbf;
        });
        const q = fromPacked(packed);
        const plain = cat(q.split(4).map((rows) => rows.dequantize()));
        assertSame(q.data(), plain.data(), label(q));
        assertSame(q.flatten().slice(0, 5, -2).data(), plain.flatten().slice(0, 5, -2).data(), label(q));
        for (const dims of [[], [0], [1]]) assertSums(q, plain, dims, label(q));
      });
    }
  }
});

test("long sums stay accurate along both dims", () => {
  scope(() => {
    for (const [dtype, shape] of [
      ["q4s", [2 ** 17 + 1, 32]],
      ["q8_0", [2 ** 16, 33]],
      ["q2s", [2 ** 21, 2]],
    ]) {
      const q = tensor(0.1).expand(shape).quantize(dtype);
      const value = q.select(0, 0).data()[0];
      assert.ok(Math.abs(q.sum().item() / (value * q.numel) - 1) < 1e-6, dtype);
      assert.ok(
        q
          .sum(0)
          .data()
          .every((sum) => Math.abs(sum / (value * shape[0]) - 1) < 1e-6),
        dtype,
      );
    }
  });
});

test("a sum with an infinite scale is NaN where a code is zero", () => {
  scope(() => {
    const bytes = Uint8Array.of(0, 0x7c, 0, ...new Array(31).fill(1));
    assert.equal(
      fromPacked({ dtype: "q8_0", shape: [32], bytes })
        .sum()
        .item(),
      NaN,
    );
  });
});

test("packed cat and indexSelect are exact or refused", () => {
  let packed = 0;
  forEachView(400, (q, plain, what, { below }) => {
    const dim = below(q.ndim);
    const index = Array.from({ length: below(5) }, () => below(q.shape[dim]));
    for (const [actual, expected] of [
      [unlessCut(() => cat([q, q], dim)), cat([plain, plain], dim)],
      [unlessCut(() => q.indexSelect(dim, index, { packed: true })), plain.indexSelect(dim, index)],
    ]) {
      if (!actual) continue;
      packed++;
      assert.deepEqual([actual.dtype, actual.shape], [q.dtype, expected.shape], what);
      assertSame(fromPacked(actual.toPacked()).data(), expected.data(), `${what} along ${dim} at [${index}]`);
    }
  });
  assert.ok(packed > 1200, `${packed}`);
});

test("a table grows and shrinks with the bytes that quantizing it would give", () => {
  scope(() => {
    const [first, second] = [wave([5, 100]), wave([3, 100], 1)];
    for (const [dtype, options] of [
      ["q4s"],
      ["q2f", { packedDim: 0 }],
      ["e2m1", { store: "packedNative", block: 16 }],
      ["q5_1"],
    ]) {
      const pack = (x) => x.quantize(dtype, options);
      const table = cat([pack(wave([0, 100])), pack(first), pack(second)]);
      assertSame(table.bytes(), pack(cat([first, second])).bytes(), dtype);
      const rows = [7, 0, 1, 2, 7];
      assertSame(
        table.indexSelect(0, rows, { packed: true }).bytes(),
        pack(cat([first, second]).indexSelect(0, rows)).bytes(),
        dtype,
      );
    }
  });
});

test("cutting a block is a packing error, and mixing schemes gives floats", () => {
  scope(() => {
    const [x, y] = [wave([4, 40]), wave([4, 40], 1).slice(0, 1, 2)];
    const q = x.quantize("q4s");
    assert.throws(() => cat([q, q], 1), fails("packing", /block of 32/));
    assert.throws(() => q.indexSelect(1, [0, 1], { packed: true }), fails("packing", /blocks of 32/));
    assert.throws(
      () => cat([x, y].map((part) => part.quantize("q4s", { block: "tensor" }))),
      fails("packing", /scales/),
    );
    assert.throws(() => x.indexSelect(0, [0], { packed: true }), fails("dtype"));
    assert.throws(() => q.slice(1, 3).toPacked(), fails("packing", /cuts across blocks/));
    assert.equal(q.indexSelect(1, [...Array(32).keys()], { packed: true }).dtype, "q4s");
    assert.deepEqual([cat([q, x.quantize("q8s")]).dtype, cat([q, x]).dtype], ["float32", "float32"]);
  });
});

test("views copy nothing, and a clone lets go of the rest of its table", () => {
  const before = memory().bytes;
  const row = scope(() => {
    const q = scope(() => wave([64, 64]).quantize("q4s"));
    q.reshape([-1, 2]).transpose(0, 1).slice(1, 3);
    assert.equal(memory().bytes - before, q.nbytes);
    return q.select(0, 9).clone();
  });
  assert.deepEqual([row.dtype, memory().bytes - before], ["q4s", 40]);
  row.dispose();
});

test("views with short or spaced lines read the same elements as those of the dequantized tensor", () => {
  const views = [
    (t) => t.slice(1, 0, 2),
    (t) => t.slice(1, 1, null, 2).flip([0]),
    (t) => t.flip([0, 1]).slice(0, 0, null, 3),
    (t) => t.transpose(0, 1).slice(0, 1),
    (t) => t.select(1, 1).unsqueeze(1).expand([-1, 5]),
    (t) => t.select(0, 2).flip([0]).expand([70, -1]),
    (t) => t.flatten().unfold(0, 7, 3),
    (t) => t.flatten().slice(0, 5, null, 65),
  ];
  for (const cols of [3, 20, 64, 65, 2100]) {
    scope(() => {
      const packed = randn([Math.ceil(9000 / cols), cols], { seed: cols }).quantize("q4s");
      const plain = packed.dequantize();
      for (const view of views) assert.deepEqual(view(packed).data(), view(plain).data(), `${cols} columns: ${view}`);
    });
  }
});
