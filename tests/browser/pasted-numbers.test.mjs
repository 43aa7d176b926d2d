import assert from "node:assert/strict";
import { test } from "node:test";
import { plainText, readList } from "../../www/numbers.js";
import { questionOf } from "../../www/questions.js";
import { readTable } from "../../www/table.js";

/** Reads a text as the page does, giving the answers whose labels match, in order. Gives rows of numbers, or a message. */
function read(pasted, ...answers) {
  const text = plainText(pasted);
  const choices = {};
  const question = () => questionOf(readTable(text, choices), choices);
  for (const answer of answers) {
    const [, chosen] = question()?.answers?.find(([label]) => answer.test(label)) ?? [];
    assert.ok(chosen, `${text} does not offer ${answer}`);
    Object.assign(choices, chosen);
  }
  const filled = (row) => row.map((value) => value ?? Number(choices.empty));
  return readList(text) ?? question()?.text ?? readTable(text, choices)[0].values.map(filled);
}

const rowsOf = (text) => text.split(" / ").map((row) => row.split(" ").map(Number));

test("one table, as different programs and people write it", () => {
  const texts = [
    "1.5 -2 1200\n4 0.25 6",
    "\uFEFF1.5,-2,1200,\r\n\r\n4,.25,+6,\r\n,,,\r\n",
    '"1.5","-2","1,200"\n"4","0.25","6"',
    '"1,5",-2,1200\n4,"0,25",6',
    "1.5\t−2\t1,200.00\n4\t25%\t$6",
    "1,5;(2);1.200\n4;0,25;6",
    "1,5\t-2\t1\u00a0200\n4\t0,25\t6 €",
    "Yearly report\n\nname,a,b,c\nfirst,1.5,-2,1.2E+03\nsecond,4,0.25,6",
    'name,a,b,c\n"Smith, J.\n2nd floor",1.5,-2,1200\nStore 12,4,0.25,6',
    "Preis [€];Menge;Wert\n1,5;-2;1200\n4;0,25;6",
    "day,a,b,c\n2024-01-05,1.5,-2,1200\n1/6/2024 10:30,4,0.25,6",
    "05.01.2024;1,5;-2;1200\n06.01.24;4;0,25;6",
    "sep=;\n# 2 rows\n1.5;-2;1200\n4;0.25;6",
    "| a | b | c |\n|---|---|--:|\n| 1.5 | -2 | 1200 |\n| 4 | 0.25 | 6 |",
    "```json\n// values\n[[1.5, -2, 1200],\n [4, 0.25, 6],]\n```",
    "[[ 1.5e+00 -2.0e+00  1.2e+03]\n [ 4.0e+00  2.5e-01  6.0e+00]]",
    "x = np.array([[1.5, -2., 1200.], [4., 0.25, 6.]], dtype=float32)",
    "tensor([[1.5, -2, 1200], [4, 0.25, 6]], grad_fn=<AddBackward0>)",
    "[1.5 -2 1200; 4 0.25 6];",
    "[1.5, -2, 1200]\n[4, 0.25, 6]",
  ];
  for (const text of texts) assert.deepEqual(read(text), rowsOf("1.5 -2 1200 / 4 0.25 6"), text);
});

test("plain tables raise no question", () => {
  assert.deepEqual(read('Sales\n"$1,234.50"\n"$2,500.25"'), [[1234.5], [2500.25]]);
  for (const text of ["1 2 3\n4 5 6", "1,2,3\n4,5,6", "1, 2, 3\n4, 5, 6"]) {
    assert.deepEqual(read(text), rowsOf("1 2 3 / 4 5 6"), text);
  }
  assert.deepEqual(read("1 0\n0 1"), rowsOf("1 0 / 0 1"));
  assert.deepEqual(read("Ulm;1,5\nBonn;2,5"), [[1.5], [2.5]]);
  assert.deepEqual(read("nan -inf True 9007199254740993"), [[NaN, -Infinity, 1, 9007199254740993n]]);
  assert.deepEqual(read("[[[1], [2]]]"), [[[1], [2]]]);
});

test("where two readings give different numbers, each is an answer", () => {
  const cases = [
    ["Ulm;126.329;119", [/^126329/, "126329 119"], [/^126\.329/, "126.329 119"]],
    ["1,5 -2,0\n4,0 0,25", [/^1\.5/, "1.5 -2 / 4 0.25"]],
    ["Report for 2024\na,b,c\n1,5,3\n4,2,6", [/^1 \| 5/, "1 5 3 / 4 2 6"]],
    ["1,234;5", [/^1234/, "1234 5"], [/^1\.234/, "1.234 5"]],
    ["1,5\n2,5", [/^1 \| 5/, "1 5 / 2 5"], [/^1\.5/, "1.5 / 2.5"]],
    ["Sales\n$1,234.50\n$2,500.25", [/^1234\.5$/, "1234.5 / 2500.25"]],
    ["Route 66,5\nRoute 12,7", [/^5/, "5 / 7"], [/^66/, "66.5 / 12.7"]],
    ["Region\t2022\t2023\nNorth\t10\t20", [/^Yes/, "10 20"], [/^No/, "2022 2023 / 10 20"]],
    ["2022,2023\n10,20", [/\|/, /^Yes/, "10 20"]],
    [",0,1\n0,5,6\n1,7,8", [/^Yes/, /^Yes/, "5 6 / 7 8"]],
    [",a,b\n0,5,6\n3,7,8", [/^Yes/, "5 6 / 7 8"]],
    [",a,b\n0,5,6", [/^Yes/, "5 6"]],
    ["Shop,Date,Sales\nA,45296,1.5\nB,45333,2.5", [/^Yes/, "1.5 / 2.5"]],
    ["Month,1,2\nNorth,10,20", [/^Yes/, "10 20"]],
    ["Jan 5 2024,9\nFeb 6 2024,7", [/^9/, "9 / 7"]],
    ["   a  b\n0  5  6\n3  7  8", [/^Yes/, "5 6 / 7 8"], [/^No/, "0 5 6 / 3 7 8"]],
    ["   0  1\n0  5  6\n1  7  8", [/^Yes/, /^Yes/, "5 6 / 7 8"]],
    ["0    10\n1    20\n2    5", [/^Yes/, "10 / 20 / 5"]],
    ["Year,a,b\n2022,1,2\n2023,3,4", [/^Yes/, "1 2 / 3 4"]],
    ["a,5,1\nb,7,4\nTotal,12,5", [/^Yes/, "5 1 / 7 4"]],
    ["a,b,c\n,2,3\n4,5,6", [/0/, "0 2 3 / 4 5 6"], [/NaN/, "NaN 2 3 / 4 5 6"]],
    ["\t2\t7\n4\t-\t6", [/0/, "0 2 7 / 4 0 6"]],
  ];
  for (const [text, ...ways] of cases) {
    for (const way of ways) assert.deepEqual(read(text, ...way.slice(0, -1)), rowsOf(way.at(-1)), text);
  }
});

test("rows and columns can be ticked and unticked", () => {
  const choices = { rows: { 0: false }, columns: { 1: false } };
  assert.deepEqual(readTable("size,36,38\nmen,1,2\nwomen,n/a,4", choices)[0].values, [[2], [4]]);
});

test("what cannot be read is named", () => {
  const tables = [
    ["1 2 3\n4 5", /Row 2, column 3 is missing/],
    ["a,b,c\nn/a,2,3\n4,5,6", /Row 2, column 1: “n\/a”/],
    ["1;2\n#N/A;3", /“#N\/A”/],
    ["1.5;1\n2,5;2\n3,5;3", /“2,5” is not a number/],
    ["1;2\nSource: page 7", /Row 2, column 1: “Source: page 7”/],
    ["Region,Sales\nNorth,$1,234.50\nSouth,$2,500.25", /Row 2 is longer than its heading/],
    ["1, 2; 3, 4", /“2;.*” is not a number|more than one way/],
    ['1,2\n"3,4', /quotation marks/],
    ["Day\n2024-01-05\n2024-01-06", /dates do not count/],
    [" ", /Paste or tick/],
  ];
  for (const [text, message] of tables) assert.match(read(text), message, text);
  const lists = [
    ["[1, 2] + 3", /“\+” is not a number/],
    ["[1, 2", /without its ]/],
    ['["1,234"]', /is not a number/],
    ["[1, 2, ..., 9]", /“\.\.\.” is not a number/],
  ];
  for (const [text, message] of lists) assert.throws(() => read(text), message, text);
});
