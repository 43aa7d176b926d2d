// The rules that hold across operators. Those about values and dtypes are in the PyTorch cases too.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { assertFails, assertTensor } from "./oracle/expect.mjs";
import { DTYPES } from "./oracle/values.mjs";
import {
  arange,
  cat,
  fromBytes,
  fromPacked,
  memory,
  ones,
  scope,
  TensorError,
  tensor,
  zeros,
} from "./support/library.mjs";

const matrix = (dtype = "float32") => tensor([1, 2, 3, 4, 5, 6], { shape: [2, 3], dtype });
const MATRIX = [1, 2, 3, 4, 5, 6];

describe("arguments", () => {
  test("a missing dim is undefined or null", () => {
    for (const missing of [undefined, null]) {
      assert.deepEqual(matrix().sum(missing, { keepdim: true }).toArray(), [[21]]);
      assert.equal(matrix().argmax(missing).item(), 5);
    }
  });

  test("an option that is undefined is not given", () => {
    assertTensor(matrix().sum(0, { keepdim: undefined, dtype: undefined, out: undefined }), "float32", [5, 7, 9]);
  });

  test("an unknown option names the nearest known one", () => {
    assertFails(() => matrix().sum(0, { keepDims: true }), "value", /keepDims/, /keepdim\b/);
    assertFails(() => tensor([1], { dtpye: "int8" }), "value", /dtpye/, /dtype/);
    assertFails(() => matrix().quantize("q4s", { blocks: 2 }), "value", /\bblock\b/);
  });

  test("an unknown option that is near none gets no suggestion", () => {
    const packed = matrix().quantize("q4s").toPacked();
    const load = (key) => fromPacked({ ...packed, scheme: { ...packed.scheme, [key]: 1 } });
    for (const call of [(key) => matrix().quantize("q4s", { [key]: 1 }), load]) {
      for (const key of ["grammar", "axis", "s", ""])
        assert.doesNotMatch(assertFails(() => call(key), "value", /the options are block, /).message, /did you mean/);
      for (const key of ["scale_dtype", "SCALEDTYPE", "scale"])
        assertFails(() => call(key), "value", /did you mean "scaleDtype"/);
    }
  });

  test("an argument of the wrong type is never coerced", () => {
    for (const dim of [0.5, "1", true, Number.NaN, {}, [0.5], ["0"]])
      assert.throws(() => matrix().sum(dim), TensorError);
    for (const other of ["2", null, undefined, {}]) assert.throws(() => matrix().add(other), TensorError);
    assert.throws(() => matrix().sum(2 ** 32), TensorError);
    assert.throws(() => matrix().sum(0, true), TensorError);
    assert.throws(() => matrix().sum(0, { keepdim: "no" }), TensorError);
    assert.throws(() => zeros([2 ** 32 + 2]), TensorError);
  });

  test("a message says which argument is wrong, in the caller's terms", () => {
    const gone = matrix();
    gone.dispose();
    assertFails(() => gone.sum(), "disposed", /this tensor was disposed/);
    assertFails(() => cat([matrix(), gone]), "disposed", /an entry of tensors was disposed/);
    assertFails(() => matrix().assign([true], 1), "value", /an entry of indices must be one position/);
    assertFails(() => matrix().add([1, 2, 3]), "value", /tensor\(\) makes one/);
    assertFails(() => fromBytes(new Uint8Array(5), { dtype: "float32" }), "shape", /5 bytes are no whole number/);
    assert.doesNotMatch(assertFails(() => zeros([3e9]), "memory", /one dim/).message, /2147483647/);
  });

  test("a tensor becomes text, but never a number", () => {
    const total = matrix().sum();
    assertFails(() => total > 0, "value", /item\(\)/);
    assertFails(() => total * 2, "value", /item\(\)/);
    assert.equal(`${total}`, total.toString());
  });

  test("short dtype names work in any case, and dtype gives the long one", () => {
    for (const dtype of DTYPES) {
      const short = dtype.replace("bfloat", "bf").replace("float", "f").replace("uint", "u").replace("int", "i");
      for (const spelling of [dtype, short, short.toUpperCase()]) {
        assert.equal(zeros([1], { dtype: spelling }).dtype, dtype);
        assert.equal(matrix().to(spelling).dtype, dtype);
      }
    }
    assertFails(() => matrix().to("float8"), "dtype", /float8/, /float32/);
  });

  test("an index is a tensor, a TypedArray or an array of whole numbers", () => {
    const arrays = [Int8Array, Uint8Array, Int16Array, Uint16Array, Int32Array, Uint32Array, Float32Array].map((Type) =>
      Type.of(1, 0),
    );
    for (const index of [
      [1, 0],
      tensor([1n, 0n]),
      tensor([1, 0]),
      ...arrays,
      BigInt64Array.of(1n, 0n),
      BigUint64Array.of(1n, 0n),
    ]) {
      for (const rows of [matrix().indexSelect(0, index), matrix().embedding(index), matrix().index([index])]) {
        assertTensor(rows, "float32", [4, 5, 6, 1, 2, 3]);
      }
      assert.deepEqual(ones([2, 2]).rope(index).toArray()[1], [1, 1]);
    }
    for (const index of [Float32Array.of(0.5), [0.5], ["1"]])
      assert.throws(() => matrix().embedding(index), TensorError);
    assertTensor(matrix().index([tensor([true, false])]), "float32", [1, 2, 3]);
  });
});

describe("tensors are values", () => {
  test("an operator that has nothing to do still gives a new handle", () => {
    const x = matrix();
    for (const same of [x.to("float32"), x.contiguous(), x.reshape([2, 3]), x.squeeze(), x.slice(0), x.clone()]) {
      assert.notEqual(same, x);
      same.dispose();
    }
    assertTensor(x, "float32", MATRIX);
  });

  test("a view outlives its disposed base", () => {
    const base = matrix();
    const column = base.select(1, 2);
    base.dispose();
    zeros([2, 3]);
    assertTensor(column, "float32", [3, 6]);
  });

  test("changing what went in or came out does not change the tensor", () => {
    const [data, shape] = [Float32Array.from(MATRIX), [2, 3]];
    const x = tensor(data, { shape });
    for (const array of [data, shape, x.data(), x.bytes(), x.toObject().data]) array.fill(0);
    Reflect.set(x.shape, 0, 9);
    assertTensor(x, "float32", MATRIX);
    assert.deepEqual(x.shape, [2, 3]);
  });
});

/** Each makes `t`, a float32 tensor of three elements, hold 5, 7 and 9. */
const WRITES = {
  set: (t) => t.set(Float32Array.of(5, 7, 9)),
  assign: (t) => t.assign([[0, 3]], tensor([5, 7, 9])),
  out: (t) => assert.equal(matrix().sum(0, { out: t }), t),
};

for (const [name, write] of Object.entries(WRITES)) {
  describe(`writing through ${name}`, () => {
    test("leaves tensors that share the storage as they were", () => {
      const x = tensor([1, 2, 3]);
      const sharers = [x.to("float32"), x.reshape([3, 1]), x.slice(0, 0, 3), x.clone()];
      write(x);
      assertTensor(x, "float32", [5, 7, 9]);
      for (const sharer of sharers) assertTensor(sharer, "float32", [1, 2, 3]);
      write(sharers[0]);
      assertTensor(sharers[0], "float32", [5, 7, 9]);
      assertTensor(sharers[1], "float32", [1, 2, 3]);
    });

    test("is refused on a slice or select of a live tensor, and allowed once that is disposed", () => {
      for (const part of [(t) => t.slice(0, 1, 4), (t) => t.reshape([2, 3]).select(0, 1)]) {
        const base = tensor(MATRIX);
        assertFails(() => write(part(base)), "value", /assign/);
        assertTensor(base, "float32", MATRIX);
      }
      const base = matrix();
      const row = base.select(0, 1);
      base.dispose();
      write(row);
      assertTensor(row, "float32", [5, 7, 9]);
    });

    test("is refused on every kind of view, whether or not it had to copy, and allowed on its clone", () => {
      const views = [
        () => zeros([1, 3]).reshape([3]),
        () => zeros([1, 3]).view([3]),
        () => zeros([1, 3]).flatten(),
        () => zeros([1, 3]).squeeze(),
        () => zeros([1, 3]).transpose(0, 1).transpose(0, 1).squeeze(),
        () => zeros([3]).transpose(0, 0),
        () => zeros([3]).permute([0]),
        () => zeros([3]).flip([0]),
        () => zeros([1]).expand([3]),
        () => zeros([3, 3]).diagonal(),
        () => zeros([6]).split(3)[1],
        () => zeros([6]).chunk(2)[1],
        () => zeros([2, 3]).unbind()[1],
        () => [...zeros([2, 3])][1],
      ];
      for (const view of views) {
        assertFails(() => write(view()), "value", /clone\(\)/);
        const copy = view().clone();
        write(copy);
        assertTensor(copy, "float32", [5, 7, 9]);
      }
      for (const view of [matrix().transpose(0, 1).flatten(), zeros([3]).unsqueeze(1), zeros([3]).unfold(0, 1, 1)]) {
        assertFails(() => write(view), "value", /clone\(\)/);
      }
    });

    test("is refused until every tensor that the view came through is disposed, in any order", () => {
      for (const order of ["012", "021", "102", "120", "201", "210"]) {
        const chain = [zeros([3, 1])];
        chain.push(chain[0].transpose(0, 1));
        chain.push(chain[1].flip([1]));
        const [view, cousin] = [chain[2].flatten(), chain[0].flatten()];
        for (const place of order) {
          assertFails(() => write(view), "value", /view of a live tensor/);
          chain[place].dispose();
        }
        write(view);
        assertTensor(view, "float32", [5, 7, 9]);
        assertTensor(cousin, "float32", [0, 0, 0]);
      }
    });

    test("gives each element of an expanded tensor its own value", () => {
      const one = tensor([0]);
      const expanded = one.expand([3]);
      one.dispose();
      write(expanded);
      assertTensor(expanded, "float32", [5, 7, 9]);
    });

    test("is a dtype error on a quantized tensor", () => {
      assertFails(() => write(tensor([1, 2, 3]).quantize("q8s")), "dtype");
    });
  });
}

describe("writes", () => {
  test("take no second buffer when nothing shares the storage", () => {
    const count = memory().heapBytes;
    const x = zeros([count], { dtype: "uint8" });
    const { heapBytes } = memory();
    x.assign([[0, 9]], 1);
    x.set(new Uint8Array(count).fill(2));
    assert.equal(memory().heapBytes, heapBytes);
    assert.equal(x.sum().item(), 2 * count);
    x.dispose();
  });

  test("reach a view that a scope returned, however long the chain of views that it freed", () => {
    const endOfChain = () => scope(() => Array.from({ length: 100_000 }).reduce((last) => last.flatten(), zeros([2])));
    assertTensor(endOfChain().assign([null], 1), "float32", [1, 1]);
    endOfChain().dispose();
  });

  test("stay refused on a view whose base the garbage collector has freed", async () => {
    setFlagsFromString("--expose-gc");
    const collect = runInNewContext("gc");
    const settle = async () => {
      for (let round = 0; round < 5; round++) {
        await setTimeout(1);
        collect();
      }
    };
    await settle();
    const before = memory().tensors;
    const view = zeros([6]).reshape([2, 3]);
    await settle();
    assert.ok(memory().tensors <= before + 1, "the base was not collected");
    assertFails(() => view.assign([null], 1), "value", /clone\(\)/);
  });

  test("read their source as it was, when it is the target or a view of it", () => {
    const x = arange(0, 6);
    x.assign([[1, 6]], x.slice(0, 0, 5));
    assertTensor(x, "float32", [0, 0, 1, 2, 3, 4]);
    x.assign([null], x.flip([0]));
    x.assign([null], x);
    assertTensor(x, "float32", [4, 3, 2, 1, 0, 0]);
    x.maskedFill(x.gt(2), 9, { out: x });
    assertTensor(x, "float32", [9, 9, 2, 1, 0, 0]);
    x.sum(0, { out: x });
    assert.deepEqual([x.shape, x.item()], [[], 21]);
  });

  test("resize out, whose properties follow", () => {
    const out = zeros([7], { dtype: "float64" });
    assert.deepEqual([out.shape, out.ndim, out.numel, out.nbytes], [[7], 1, 7, 56]);
    matrix().sum(1, { keepdim: true, out });
    assert.deepEqual([out.shape, out.ndim, out.numel, out.nbytes], [[2, 1], 2, 2, 16]);
    assertTensor(out, "float64", [6, 15]);
  });

  test("reach a weight that linear has already used", () => {
    const [x, weight] = [ones([8, 64]), ones([64, 64])];
    for (let call = 0; call < 3; call++) assert.equal(x.linear(weight).mean().item(), 64);
    weight.assign([null, [0, 32]], 0);
    assert.equal(x.linear(weight).mean().item(), 32);
    weight.set(new Float32Array(64 * 64).fill(2));
    assert.equal(x.linear(weight).mean().item(), 128);
  });
});

describe("scalars", () => {
  test("a number turns narrow integers into float32, and a bigint keeps them", () => {
    const pixels = tensor(Uint8Array.of(200, 3));
    assertTensor(pixels.mul(2), "float32", [400, 6]);
    assertTensor(pixels.mul(2n), "uint8", [144, 6]);
    assertTensor(matrix("int32").sum(0).add(1), "int64", [6n, 8n, 10n]);
    assertTensor(pixels.lt(300), "bool", [1, 1]);
  });

  test("-0 keeps its sign in floats and is 0 in integers", () => {
    assertTensor(tensor([1]).div(-0), "float32", [Number.NEGATIVE_INFINITY]);
    assertTensor(tensor([1]).mul(-0), "float32", [-0]);
    assertTensor(tensor(Uint32Array.of(1)).add(-0), "uint32", [1]);
  });

  test("a half tensor meets a scalar in float32, as in PyTorch", () => {
    assertTensor(tensor([2 ** -10], { dtype: "float16" }).mul(2 ** 17), "float16", [128]);
    assertTensor(tensor([1024], { dtype: "float16" }).div(2 ** 17), "float16", [2 ** -7]);
  });

  test("a whole number past int64 is fine for a float tensor", () => {
    assertTensor(tensor([2], { dtype: "float64" }).mul(1e300), "float64", [2e300]);
    assertTensor(tensor([2]).maskedFill(tensor([true]), -1e30), "float32", [Math.fround(-1e30)]);
  });
});

describe("errors", () => {
  test("are TensorErrors with the operator and the actual shapes", () => {
    const error = assertFails(() => matrix().add(zeros([4, 5])), "shape", /\[2, 3\]/, /\[4, 5\]/);
    assert.ok(error instanceof TensorError && error instanceof Error);
    assert.equal(error.op, "add");
    assertFails(() => matrix().reshape([4]), "shape", /\[2, 3\]/, /\[4\]/);
    assertFails(() => matrix().indexSelect(0, [17]), "index", /17/);
  });

  test("name the dtype given and those that work", () => {
    assertFails(() => matrix().bitwiseAnd(1), "dtype", /float32/, /int/);
    assertFails(() => matrix().maskedFill(matrix("uint8"), 0), "dtype", /uint8/, /bool/);
  });

  test("show the caller in their stack", () => {
    function theCaller() {
      matrix().sum(9);
    }
    assert.throws(theCaller, ({ stack }) => stack.includes("theCaller"));
  });
});

test("gather and scatter take an empty index of any shape, as in PyTorch", () => {
  const x = tensor([[1, 2]]);
  const nowhere = tensor([], { dtype: "int64" });
  assert.deepEqual(x.gather(1, nowhere).shape, [0]);
  assert.deepEqual(x.scatter(1, nowhere, x).toArray(), [[1, 2]]);
});
