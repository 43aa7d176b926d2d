"""Writes tests/fixtures/hard-matrices.npz: matrices that trouble decompositions, with NumPy's answers.

usage: python scripts/oracle/hard_matrices.py     (needs numpy)
"""

from pathlib import Path

import numpy as np

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape)


def with_values(values, rows, cols):
    left, right = (np.linalg.qr(normal(size, len(values))).Q for size in (rows, cols))
    return left * values @ right.T


steps = np.arange(12)
matrices = {
    "tall": normal(60, 3),
    "wide": normal(3, 60),
    "rank 2, tall": normal(20, 2) @ normal(2, 7),
    "rank 3, wide": normal(8, 3) @ normal(3, 15),
    "constant": np.full((40, 40), 49.0),
    "zeros": np.zeros((4, 3)),
    "counting": np.arange(1.0, 101).reshape(10, 10),
    "repeated values": with_values(np.array([2.0, 2, 2, 1, 1, 0, 0]), 9, 7),
    "a nearly diagonal pair": np.array([[1, 1e-12], [0, 2]]),
    "a zero on the diagonal": np.diag([1.0, 0, 3, 0, 2]) + np.eye(5, k=1),
    "huge": normal(6, 5) * 1e300,
    "tiny": normal(5, 6) * 1e-300,
    "columns of every scale": normal(9, 5) * 10.0 ** np.array([-170, 0, 100, -30, 95]),
    "rows of every scale": normal(5, 9) * 10.0 ** np.array([[-170], [0], [100], [-30], [95]]),
    "Hilbert": 1 / (steps + steps[:, None] + 1),
    "Wilkinson": np.diag(abs(np.arange(21.0) - 10)) + np.eye(21, k=1) + np.eye(21, k=-1),
    "Vandermonde": np.vander(np.linspace(0, 1, 20), 8),
}
arrays = {}
for name, a in matrices.items():
    square = a[: min(a.shape), : min(a.shape)]
    answers = {"a": a, "s": np.linalg.svd(a).S, "eigenvalues": np.linalg.eigvalsh(square)}
    answers["pinv"] = np.linalg.pinv(a, rtol=None)
    arrays |= {f"{name}/{key}": value for key, value in answers.items()}
np.savez_compressed(Path(__file__).parents[2] / "tests/fixtures/hard-matrices.npz", **arrays)
