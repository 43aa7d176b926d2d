// If, Loop, Scan and local functions, and what a graph's structure can get wrong.
import assert from "node:assert/strict";
import { test } from "node:test";
import { InferenceSession, runAll, Tensor } from "./graph/sessions.mjs";
import { memory } from "./support/library.mjs";
import { constant, float, graph, localFunction, model, node, reference, scalar } from "./support/onnx.mjs";

const floats = (values, dims = [values.length]) => new Tensor("float32", Float32Array.from(values), dims);
const int = (value) => new Tensor("int64", BigInt64Array.of(BigInt(value)), []);
const flag = (value) => new Tensor("bool", [value], []);

/** `cases` pairs feeds with the `[dims, values]` of each output. */
async function assertGives(parts, cases) {
  for (const level of ["disabled", "all"]) {
    const { results } = await runAll(
      model(parts),
      cases.map(([feeds]) => feeds),
      level,
    );
    const given = results.map((outputs) => Object.values(outputs).map(({ dims, data }) => [dims, [...data]]));
    assert.deepEqual(
      given,
      cases.map(([, expected]) => expected),
      level,
    );
  }
}

test("nested branches read the values around them, which stay as they were", async () => {
  const choose = (condition, output, first, second) =>
    node("If", [condition], [output], { then_branch: graph(first), else_branch: graph(second) });
  const inner = choose("q", "inner", { nodes: [node("Neg", ["twice"], ["n"])], outputs: ["n"] }, { outputs: ["x"] });
  const nodes = [
    node("Add", ["x", "x"], ["twice"]),
    choose(
      "p",
      "y",
      { nodes: [inner], outputs: ["inner"] },
      { nodes: [node("Concat", ["twice", "x"], ["c"], { axis: 0 })], outputs: ["c"] },
    ),
  ];
  const inputs = { x: ["float32", [1]], p: ["bool", []], q: ["bool", []] };
  const feeds = (p, q) => ({ x: floats([3]), p: flag(p), q: flag(q) });
  await assertGives({ nodes, inputs, outputs: ["y", "twice"] }, [
    [
      feeds(true, true),
      [
        [[1], [-6]],
        [[1], [6]],
      ],
    ],
    [
      feeds(true, false),
      [
        [[1], [3]],
        [[1], [6]],
      ],
    ],
    [
      feeds(false, true),
      [
        [[2], [6, 3]],
        [[1], [6]],
      ],
    ],
  ]);
});

test("a loop ends at its count or its condition, swaps its state, and gathers even nothing", async () => {
  const body = graph({
    inputs: ["turn", "go", "a", "b"],
    nodes: [node("Add", ["a", "b"], ["sum"]), node("Less", ["sum", "bound"], ["more"])],
    outputs: { more: ["bool"], b: ["float32"], sum: ["float32"], a: ["float32", [1]] },
  });
  const parts = {
    nodes: [node("Loop", ["count", "start", "one", "one"], ["before", "last", "all"], { body })],
    initializers: { one: constant("float32", [1]), bound: scalar("float32", 10) },
    inputs: { count: ["int64", []], start: ["bool", []] },
    outputs: ["last", "all"],
  };
  await assertGives(parts, [
    [
      { count: int(3), start: flag(true) },
      [
        [[1], [5]],
        [
          [3, 1],
          [1, 1, 2],
        ],
      ],
    ],
    [
      { count: int(99), start: flag(true) },
      [
        [[1], [13]],
        [
          [5, 1],
          [1, 1, 2, 3, 5],
        ],
      ],
    ],
    [
      { count: int(0), start: flag(true) },
      [
        [[1], [1]],
        [[0, 1], []],
      ],
    ],
    [
      { count: int(3), start: flag(false) },
      [
        [[1], [1]],
        [[0, 1], []],
      ],
    ],
  ]);
});

test("a scan walks any axis in either direction", async () => {
  const body = graph({
    inputs: ["total", "column"],
    nodes: [node("Add", ["total", "column"], ["next"])],
    outputs: ["next", "next", "next"],
  });
  const attributes = {
    body,
    num_scan_inputs: 1,
    scan_input_axes: [-1],
    scan_input_directions: [1],
    scan_output_axes: [0, 1],
    scan_output_directions: [0, 1],
  };
  const parts = {
    nodes: [node("Scan", ["zeros", "x"], ["sum", "rows", "columns"], attributes)],
    initializers: { zeros: constant("float32", [0, 0]) },
    inputs: { x: ["float32", [2, "t"]] },
    outputs: ["sum", "rows", "columns"],
  };
  const expected = [
    [[2], [6, 60]],
    [
      [3, 2],
      [3, 30, 5, 50, 6, 60],
    ],
    [
      [2, 3],
      [6, 5, 3, 60, 50, 30],
    ],
  ];
  await assertGives(parts, [[{ x: floats([1, 2, 3, 10, 20, 30], [2, 3]) }, expected]]);
});

test("functions pass attributes on, fall back on defaults, and keep their names to themselves", async () => {
  const functions = [
    localFunction("Leak", {
      inputs: ["x"],
      outputs: ["y"],
      defaults: { slope: float(0.5) },
      nodes: [node("LeakyRelu", ["x"], ["y"], { alpha: reference("slope") })],
    }),
    localFunction("Twice", {
      inputs: ["y"],
      outputs: ["x"],
      attributes: ["first"],
      nodes: [node("local.Leak", ["y"], ["z"], { slope: reference("first") }), node("local.Leak", ["z"], ["x"])],
    }),
  ];
  // They are listed out of order, as converters leave them.
  const nodes = [node("local.Twice", ["y"], ["z"]), node("local.Twice", ["x"], ["y"], { first: float(0.25) })];
  await assertGives({ functions, nodes, inputs: { x: ["float32"] }, outputs: ["y", "z"] }, [
    [
      { x: floats([-64, 1]) },
      [
        [[2], [-8, 1]],
        [[2], [-2, 1]],
      ],
    ],
  ]);
});

test("an endless loop gives the event loop its turns, and can be aborted", async () => {
  const body = graph({ inputs: ["turn", "go", "x"], outputs: ["go", "x"] });
  const nodes = [node("Loop", ["", "", "start"], ["y"], { body })];
  const before = memory().bytes;
  const session = await InferenceSession.create(model({ nodes, inputs: { start: ["float32"] }, outputs: ["y"] }));
  const controller = new AbortController();
  setTimeout(() => controller.abort(new Error("enough")), 1);
  await assert.rejects(session.run({ start: floats([1]) }, { signal: controller.signal }), /enough/);
  await session.release();
  assert.equal(memory().bytes, before);
});

test("a long loop takes time in proportion to what it gathers", async () => {
  const body = graph({ inputs: ["turn", "go"], outputs: ["go", "turn"] });
  const parts = {
    nodes: [node("Loop", ["count", ""], ["y"], { body })],
    inputs: { count: ["int64", []] },
    outputs: ["y"],
  };
  const { results } = await runAll(model(parts), [{ count: int(50000) }]);
  assert.ok(results[0].y.data.every((turn, at) => turn === BigInt(at)));
  assert.deepEqual(results[0].y.dims, [50000]);
});

test("one message lists all that is missing, in subgraphs too", async () => {
  const branch = graph({ nodes: [node("Hidden", ["x"], ["h"])], outputs: ["h"] });
  const nodes = [
    node("Imagined", ["x"], ["a"]),
    node("Relu", ["a"], ["b"], { colour: "red" }),
    node("Conv", ["b", "b"], ["c"], { auto_pad: "SIDEWAYS" }),
    node("Neg", ["c", "x"], ["d"]),
    node("If", ["d"], ["y"], { then_branch: branch, else_branch: branch }),
  ];
  const error = await InferenceSession.create(model({ nodes, inputs: ["x"], outputs: ["y"] })).catch(
    (thrown) => thrown,
  );
  assert.equal(error.code, "format");
  for (const part of ["Imagined", "Relu: the attribute colour", "SIDEWAYS", "Neg: input 1", "Hidden"]) {
    assert.equal(error.message.split(part).length, 2, `${part} in ${error.message}`);
  }
});

test("cycles, missing values, recursion and runaway expansion are refused", async () => {
  const call = (name, nodes) => localFunction(name, { inputs: ["x"], outputs: ["y"], nodes });
  const doubling = Array.from({ length: 30 }, (_, level) => {
    const next = level < 29 ? `local.F${level + 1}` : "Identity";
    return call(`F${level}`, [node(next, ["x"], ["z"]), node(next, ["z"], ["y"])]);
  });
  const cases = [
    [{ nodes: [node("Neg", ["z"], ["y"]), node("Neg", ["y"], ["z"])] }, /depends on its own output/],
    [{ nodes: [node("Neg", ["nowhere"], ["y"])] }, /"nowhere"/],
    [
      { nodes: [node("local.F", ["x"], ["y"])], functions: [call("F", [node("local.F", ["x"], ["y"])])] },
      /nested more than 32/,
    ],
    [{ nodes: [node("local.F0", ["x"], ["y"])], functions: doubling }, /more than 500000 nodes/],
    [{ nodes: [node("Neg", ["x"], ["y"])], opset: 99 }, /opset 99/],
  ];
  for (const [parts, message] of cases) {
    await assert.rejects(InferenceSession.create(model({ inputs: ["x"], outputs: ["y"], ...parts })), {
      code: "format",
      message,
    });
  }
});

test("a failure names the node and its shapes, and one in a branch that is not taken is none", async () => {
  const broken = graph({ nodes: [node("Add", ["two", "three"], ["sum"], {}, "the sum")], outputs: ["sum"] });
  const session = await InferenceSession.create(
    model({
      nodes: [node("If", ["p"], ["y"], { then_branch: broken, else_branch: graph({ outputs: ["two"] }) })],
      initializers: { two: constant("float32", [1, 2]), three: constant("float32", [1, 2, 3]) },
      inputs: { p: ["bool", []] },
      outputs: ["y"],
    }),
  );
  await assert.rejects(session.run({ p: flag(true) }), {
    code: "shape",
    message: /"the sum" \(Add\).*float32 \[2\], float32 \[3\]/,
  });
  assert.deepEqual([...(await session.run({ p: flag(false) })).y.data], [1, 2]);
  await session.release();
});

test("shape arithmetic is right through floats, with a size of 0, and before a size is first asked for", async () => {
  const axis = { axis: 0 };
  const joined = [node("Concat", ["a", "a"], ["both"], axis), node("Cast", ["both"], ["y"], { to: 7 })];
  await assertGives({ nodes: joined, inputs: { a: ["float32", [1]] }, outputs: ["y"] }, [
    [{ a: floats([2.5]) }, [[[2], [2n, 2n]]]],
  ]);

  const reshaped = [node("Shape", ["e"], ["s"]), node("Reshape", ["x", "s"], ["r"]), node("Shape", ["r"], ["y"])];
  const matrices = { x: ["float32", ["n", 3]], e: ["float32", ["m", 3]] };
  const feeds = { x: floats([1, 2, 3, 4, 5, 6], [2, 3]), e: floats([], [0, 3]) };
  await assertGives({ nodes: reshaped, inputs: matrices, outputs: ["y"] }, [[feeds, [[[2], [2n, 3n]]]]]);

  const fixed = { ...matrices, x: ["float32", [2, 3]] };
  await assertGives({ nodes: reshaped, inputs: fixed, outputs: ["y"] }, [[feeds, [[[2], [2n, 3n]]]]]);

  const branch = graph({ nodes: [node("Neg", ["p"], ["n"]), node("Shape", ["n"], ["s"])], outputs: ["s"] });
  const nodes = [
    node("Add", ["a", "b"], ["p"]),
    node("If", ["c"], ["first"], { then_branch: branch, else_branch: branch }),
    node("Abs", ["p"], ["q"]),
    node("Shape", ["q"], ["second"]),
    node("Relu", ["w"], ["r"]),
    node("Gather", ["r", "zero"], ["row"]),
  ];
  const inputs = { a: ["float32", ["n"]], b: ["float32", ["m"]], c: ["bool", []], w: ["float32", [2, 1]] };
  await assertGives(
    { nodes, inputs, initializers: { zero: scalar("int64", 0) }, outputs: ["first", "second", "row"] },
    [
      [
        { a: floats([1]), b: floats([1, 2]), c: flag(true), w: floats([4, 5], [2, 1]) },
        [
          [[1], [2n]],
          [[1], [2n]],
          [[1], [4]],
        ],
      ],
    ],
  );
});

test("ranges and slices at the ends of int64", async () => {
  const big = 2n ** 60n;
  const [start, end, one] = [big, big + 2n, 1n].map((value) => scalar("int64", value));
  const initializers = { start, end, one, back: constant("int64", [-1]), most: constant("int64", [2n ** 63n - 1n]) };
  const nodes = [
    node("Range", ["start", "end", "one"], ["r"]),
    node("Slice", ["r", "back", "most", "back", "back"], ["y"]),
  ];
  await assertGives({ nodes, initializers, outputs: ["y"] }, [[{}, [[[2], [big + 1n, big]]]]]);
});

test("a large constant that only a run may need is not made by create", async () => {
  const nodes = [node("ConstantOfShape", ["shape"], ["zeros"]), node("Exp", ["zeros"], ["y"])];
  const before = memory().bytes;
  const session = await InferenceSession.create(
    model({ nodes, initializers: { shape: constant("int64", [4096, 4096]) }, outputs: ["y"] }),
  );
  assert.ok(memory().bytes - before < 1000);
  await session.release();
});
