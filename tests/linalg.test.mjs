// Decompositions of the matrices that trouble them, against NumPy (scripts/oracle/hard_matrices.py) and against their
// definitions. The ordinary cases are PyTorch's, in tests/operators.test.mjs.
import assert from "node:assert/strict";
import { test } from "node:test";
import { seeded } from "../bench/page/values.mjs";
import { eye, full, loadWeights, memory, scope, stack, tensor } from "./support/library.mjs";
import { failure } from "./support/models.mjs";

const matrix = (rows, cols, entry) =>
  Array.from({ length: rows }, (_, i) => Array.from({ length: cols }, (_, j) => entry(i, j)));
const transposed = (a) => matrix(a[0].length, a.length, (i, j) => a[j][i]);
const product = (a, b) => matrix(a.length, b[0].length, (i, j) => a[i].reduce((sum, x, k) => sum + x * b[k][j], 0));
const scaledColumns = (a, factors) => a.map((row) => row.map((x, j) => x * factors[j]));
const identity = (size) => matrix(size, size, (i, j) => Number(i === j));
const peak = (a) => a.flat().reduce((most, x) => Math.max(most, Math.abs(x)), 0);
const exact = (a) => tensor(a, { dtype: "float64" });
const partsOf = (op, a) => scope(() => Object.values(exact(a)[op]()).map((part) => part.toArray()));

function assertNear(actual, expected, what, tolerance = 1e-13, scale = peak(expected)) {
  const wanted = expected.flat();
  assert.equal(actual.flat().length, wanted.length);
  const error = peak(actual.flat().map((x, i) => x - wanted[i]));
  assert.ok(error <= tolerance * scale, `${what} is off by ${error / scale}`);
}

const assertOrthonormal = (a, what) => assertNear(product(transposed(a), a), identity(a[0].length), what);

/** Checks all three decompositions by their definitions, and gives the singular values and the eigenvalues. */
function decomposed(a, name) {
  const [u, s, vh] = partsOf("svd", a);
  assertOrthonormal(u, `${name}: u`);
  assertOrthonormal(transposed(vh), `${name}: vh`);
  assertNear(product(scaledColumns(u, s), vh), a, `${name}: u s vh`);
  assert.ok(s.every((value, i) => value >= (s[i + 1] ?? 0)));

  const [q, r] = partsOf("qr", a);
  assertOrthonormal(q, `${name}: q`);
  const columns = transposed(product(q, r));
  for (const [j, column] of transposed(a).entries()) assertNear(columns[j], column, `${name}: column ${j} of q r`);
  assert.ok(r.every((row, i) => row[i] >= 0 && peak(row.slice(0, i)) === 0));

  const square = matrix(s.length, s.length, (i, j) => a[i][j]);
  const symmetric = matrix(s.length, s.length, (i, j) => a[Math.max(i, j)][Math.min(i, j)]);
  const [eigenvalues, vectors] = partsOf("eigh", square);
  assertOrthonormal(vectors, `${name}: the eigenvectors`);
  assertNear(product(scaledColumns(vectors, eigenvalues), transposed(vectors)), symmetric, `${name}: v w v.T`);
  return { s, eigenvalues };
}

const hard = await loadWeights(new URL("./fixtures/hard-matrices.npz", import.meta.url));
for (const name of new Set([...hard.tensors.keys()].map((key) => key.split("/")[0]))) {
  test(`${name}: NumPy's singular values, eigenvalues and pseudo-inverse`, () => {
    const numpy = (part) => hard.tensors.get(`${name}/${part}`).toArray();
    const found = decomposed(numpy("a"), name);
    for (const part of ["s", "eigenvalues"]) assertNear(found[part], numpy(part), part);
    // Its error grows with the condition number.
    const tolerance = 1e-14 * Math.max(1, found.s[0] * peak(numpy("pinv")));
    const [inverse] = scope(() => [exact(numpy("a")).pinv().toArray()]);
    assertNear(inverse, numpy("pinv"), "pinv", tolerance);
  });
}

const random = seeded(Number(process.env.SEED ?? 1));
const below = (count) => Math.floor(random() * count);
const drawn = (rows, cols) => matrix(rows, cols, () => random() - 0.5);
const whole = (rows, cols) => matrix(rows, cols, () => below(19) - 9);

const KINDS = {
  "low rank": (rows, cols, rank = 1 + below(3)) => product(whole(rows, rank), whole(rank, cols)),
  sparse: (rows, cols) => matrix(rows, cols, () => (random() < 0.15 ? below(5) - 2 : 0)),
  "nearly diagonal": (rows, cols) => matrix(rows, cols, (i, j) => (i === j ? below(4) : random() * 10 ** -below(20))),
  tridiagonal: (rows, cols) => matrix(rows, cols, (i, j) => (Math.abs(i - j) > 1 ? 0 : random() * 1e-9 ** below(5))),
  graded: (rows, cols, step = 10 ** (below(13) - 6)) =>
    matrix(rows, cols, (i, j) => (random() - 0.5) * step ** (i + j)),
  "entries of every scale": (rows, cols) => matrix(rows, cols, () => (random() - 0.5) * 10 ** (below(560) - 280)),
  "repeated columns": (rows, cols) =>
    drawn(rows, 2).map((pair) => matrix(1, cols, (_, j) => pair[j < cols - 2 ? 0 : 1])[0]),
};

for (const [kind, make] of Object.entries(KINDS)) {
  test(`${kind}: the factors are orthonormal and give the matrix back`, () => {
    for (let round = 0; round < Number(process.env.ROUNDS ?? 25); round++) {
      decomposed(make(1 + below(20), 1 + below(20)), `round ${round}`);
    }
  });
}

test("systems and Cholesky factors of many blocks satisfy their equations", () => {
  for (const size of [7, 8, 17, 32, 48, 75]) {
    const [a, b] = [drawn(size, size), drawn(size, 1 + (size % 16))];
    const definite = product(a, transposed(a));
    scope(() => {
      const [solution, inverse] = [exact(a).solve(exact(b)).toArray(), exact(a).inv().toArray()];
      assertNear(product(a, solution), b, "a x", 1e-13, peak(solution));
      assertNear(product(a, inverse), identity(size), "a inv(a)", 1e-13, peak(inverse));
      const lower = exact(definite).cholesky().toArray();
      assertNear(product(lower, transposed(lower)), definite, "l l.T");
      assert.ok(lower.every((row, i) => peak(row.slice(i + 1)) === 0));
      const logOfRoot = lower.reduce((sum, row, i) => sum + Math.log(row[i]), 0);
      assertNear([exact(a).slogdet().logabsdet.item()], [logOfRoot], "slogdet", 1e-9);
    });
  }
});

test("a singular matrix is found although rounding leaves no pivot at 0", () => {
  const proportional = [
    [0.1, 0.3, 0],
    [0.7, 2.1, 0],
    [0.2, 0.5, 1],
  ];
  const singular = [
    proportional,
    matrix(3, 3, (i, j) => 3 * i + j + 1),
    matrix(40, 40, () => 49),
    matrix(3, 3, (i, j) => (i + j) / 10),
  ];
  for (let round = 0; round < Number(process.env.ROUNDS ?? 60); round++) {
    const size = 2 + below(round % 4 ? 6 : 40);
    singular.push(product(whole(size, size - 1), whole(size - 1, size)));
  }
  for (const a of singular) {
    scope(() => {
      assert.throws(() => exact(a).inv(), failure("value", /singular/), JSON.stringify(a));
      assert.equal(exact(a).det().item(), 0);
    });
  }
});

test("rows and columns of any scale are not singular", () => {
  const a = drawn(12, 12);
  const scales = a.map((_, i) => 2 ** (60 * ((i * 5) % 12) - 330));
  scope(() => {
    const [inverse, det] = [exact(a).inv().toArray(), exact(a).det().item()];
    for (const turn of [(m) => m, transposed]) {
      const scaled = exact(turn(scaledColumns(turn(a), scales)));
      const back = turn === transposed ? (m) => m : transposed;
      assertNear(back(scaledColumns(back(scaled.inv().toArray()), scales)), inverse, "inv", 1e-9);
      assertNear([scaled.det().item()], [det], "det", 1e-9);
    }
    const diagonal = (values) => exact(matrix(values.length, values.length, (i, j) => (i === j ? values[i] : 0)));
    assertNear([diagonal([1e300, 1e300, 1e-300, 1e-310]).det().item()], [1e-10], "det");
    assert.throws(() => diagonal([1, 1e-310]).inv(), failure("value", /too large/));
    assert.equal(exact(matrix(10, 10, (i, j) => 1 / (i + j + 1))).inv().shape.length, 2);
  });
});

test("a float32 line through many distant points keeps its intercept", () => {
  const years = Array.from({ length: 2000 }, (_, i) => 2000 + (i % 25));
  const fit = scope(() =>
    tensor(years.map((year) => [year, 1]))
      .lstsq(tensor(years.map((year) => 3 * year - 5000)))
      .toArray(),
  );
  assertNear(fit, [3, -5000], "the line", 1e-6);
});

test("an error says which matrix of the batch, and frees everything", () => {
  const batch = scope(() => stack([eye(2), eye(2), eye(2), full([2, 2], 3)]).reshape([2, 2, 2, 2]));
  const before = memory().bytes;
  assert.throws(() => batch.inv(), failure("value", /at \[1, 1\] of the batch, the matrix is singular/));
  assert.equal(memory().bytes, before);
  batch.dispose();
});

test("a line through a few points far from 0 keeps its intercept, in float32 and in integers", () => {
  for (const dtype of ["float32", "int32"]) {
    const steps = Array.from({ length: 20 }, (_, i) => i);
    const points = steps.map((step) => [10000 + step, 1]);
    assertNear(
      scope(() => tensor(points, { dtype }).lstsq(tensor(steps)).toArray()),
      [1, -10000],
      dtype,
      1e-6,
    );
  }
});

test("a singular matrix has no Cholesky factor, and values that overflow float64 are refused", () => {
  scope(() => {
    const exact = (rows) => tensor(rows, { dtype: "float64" });
    assert.throws(
      () =>
        exact([
          [2, 2],
          [2, 2],
        ]).cholesky(),
      failure("value", /not positive definite/),
    );
    assert.throws(
      () =>
        exact([
          [1e308, 1e308],
          [-1e308, 1e308],
        ]).inv(),
      failure("value", /too large/),
    );
    assert.throws(
      () =>
        exact([
          [1e308, 1e308],
          [1e308, 1e308],
        ]).pinv(),
      failure("value", /too large/),
    );
  });
});
