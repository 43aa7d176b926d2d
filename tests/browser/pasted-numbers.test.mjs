import assert from "node:assert/strict";
import { test } from "node:test";
import { parseNumbers } from "../../www/numbers.js";

test("one table, as different programs and people write it", () => {
  const texts = [
    "1.5 -2 1200\n4 0.25 6",
    "\uFEFF1.5,-2,1200,\r\n\r\n4,.25,+6,\r\n,,,\r\n",
    '"1.5","-2","1,200"\n"4","0.25","6"',
    "1.5\t−2\t1,200.00\n4\t25%\t$6",
    "1,5;(2);1.200\n4;0,25;6",
    "1,5 -2,0 1200\n4,0 0,25 6",
    "1,5\t-2\t1\u00a0200\n4\t0,25\t6 €",
    "Report for 2024\n\nname,a,b,c\nfirst,1.5,-2,1.2E+03\nsecond,4,0.25,6",
    "| a | b | c |\n|---|---|--:|\n| 1.5 | -2 | 1200 |\n| 4 | 0.25 | 6 |",
    "```json\n// values\n[[1.5, -2, 1200],\n [4, 0.25, 6],]\n```",
    "[[ 1.5e+00 -2.0e+00  1.2e+03]\n [ 4.0e+00  2.5e-01  6.0e+00]]",
    "x = np.array([[1.5, -2., 1200.], [4., 0.25, 6.]], dtype=float32)",
    "tensor([[1.5, -2, 1200], [4, 0.25, 6]], grad_fn=<AddBackward0>)",
    "[1.5 -2 1200; 4 0.25 6];",
    "[1.5, -2, 1200]\n[4, 0.25, 6]",
  ];
  for (const text of texts) {
    const { shape, values } = parseNumbers(text);
    assert.deepEqual({ shape, values }, { shape: [2, 3], values: [1.5, -2, 1200, 4, 0.25, 6] }, text);
  }
});

test("special values, and what was assumed", () => {
  assert.deepEqual(parseNumbers("nan -inf True 9007199254740993").values, [NaN, -Infinity, 1, 9007199254740993n]);
  assert.deepEqual(parseNumbers("[[[1], [2]]]").shape, [1, 2, 1]);
  assert.match(parseNumbers("a b\n1 2").notes[0], /heading/);
  assert.match(parseNumbers("1,5\n2,5").notes[0], /two columns/);
  assert.deepEqual(parseNumbers("1,5\n2,5", ",").values, [1.5, 2.5]);
  assert.deepEqual(parseNumbers("1,234;5", ".").values, [1234, 5]);
});

test("what cannot be read is named", () => {
  const cases = [
    ["1,234;5", /“1,234” could mark decimals or thousands/],
    ["1 2 3\n4 5", /Line 2 has 2 values where another has 3/],
    ["1,,3\n4,5,6", /Line 1, column 2: the cell is empty/],
    ["a,b,c\nn/a,2,3\n4,5,6", /Line 2, column 1: “n\/a”/],
    ["1,2\n#N/A,3", /“#N\/A”/],
    ["[[1, 2], [3]]", /2 items and another has 1/],
    ["[1, [2]]", /brackets/],
    ["[1, 2", /without its ]/],
    ["[1, 2, ..., 9]", /leaves values out/],
    [" ", /Type or paste/],
  ];
  for (const [text, message] of cases) assert.throws(() => parseNumbers(text), message, text);
});
